"""What is inside containers, and why a file could not be parsed."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Add what containers hold, and why a file could not be judged."""
    for name in ("cause", "reason", "parsed_under", "unpacked_under"):
        op.add_column("files", sa.Column(name, sa.Text(), nullable=True))
    op.add_column("files", sa.Column("is_plain", sa.Boolean(), nullable=True))
    op.create_index("ix_files_size", "files", ["size"])
    op.create_table(
        "members",
        sa.Column("file_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("parent", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("fragment", sa.Boolean(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=True),
        sa.Column("size", sa.Integer(), nullable=True),
        sa.Column("cause", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["file_id"], ["files.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("file_id", "number"),
    )
    op.create_index("ix_members_sha256", "members", ["sha256"])
