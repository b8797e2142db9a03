"""What several hosts need to share a site."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    """Add what several hosts need to share a site."""
    op.add_column("corrections", sa.Column("revision", sa.Integer))
    changed = sa.column("revision").is_not(None)
    op.create_index(
        "ix_corrections_revision",
        "corrections",
        ["revision"],
        sqlite_where=changed,
        postgresql_where=changed,
    )
    op.create_table(
        "hosts",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("database_role", sa.Text, nullable=False, unique=True),
        sa.Column("schedules", sa.Boolean, nullable=False),
        sa.Column("release", sa.Text),
        sa.Column("model", sa.Integer),
        sa.Column("last_contact", sa.Float),
        sa.Column("problem", sa.Text),
        sa.Column("last_batch", sa.Text),
    )
    op.create_table(
        "shared_files",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("piece", sa.Integer, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "backlog",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("mark", sa.Text, nullable=False),
        sa.Column("scans", sa.Integer, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
