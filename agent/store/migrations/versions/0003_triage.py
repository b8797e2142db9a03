"""What finding files and grouping alerts need, filled from the scans and corrections on record."""

import unicodedata
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_BATCH = 5000


def upgrade() -> None:
    """Add sightings, verdicts and clusters, and fill them from the scans on record."""
    _add_columns()
    _add_tables()
    _fill_verdicts()
    _fill_sightings()
    op.create_index("ix_files_verdict", "files", ["corrected", "verdict", "last_seen", "id"])
    for name, columns, where in (
        (
            "ix_files_cluster",
            ["cluster_id", "corrected", "verdict", "last_seen"],
            sa.column("cluster_id").is_not(None),
        ),
        ("ix_files_awaiting", ["cluster_id", "id"], sa.column("awaits_clustering") == sa.true()),
    ):
        op.create_index(name, "files", columns, sqlite_where=where, postgresql_where=where)


def _required(name: str, *kind: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *kind, nullable=False, **options)


def _key() -> sa.Column[int]:
    return sa.Column("id", sa.Integer, primary_key=True)


def _of_file(**options: Any) -> sa.Column[Any]:
    link = sa.ForeignKey("files.id", ondelete="CASCADE")
    return _required("file_id", sa.Integer, link, **options)


def _table(name: str, columns: str) -> sa.TableClause:
    return sa.table(name, *map(sa.column, columns.split()))


def _add_columns() -> None:
    for column in (
        _required("verdict", sa.Text, server_default="unscanned"),
        sa.Column("model", sa.Integer),
        sa.Column("margin", sa.Float),
        _required("corrected", sa.Integer, server_default="0"),
        sa.Column("cluster_id", sa.Integer),
        sa.Column("clustered_at", sa.Float),
        _required("awaits_clustering", sa.Boolean, server_default=sa.false()),
    ):
        op.add_column("files", column)


def _add_tables() -> None:
    op.create_table(
        "sightings",
        _key(),
        _of_file(),
        _required("digest", sa.BigInteger),
        _required("channel", sa.Text),
        sa.Column("path", sa.LargeBinary),
        _required("folded", sa.Text),
        _required("first_seen", sa.Float),
        _required("last_seen", sa.Float, index=True),
        _required("scans", sa.Integer),
        sa.Index("ix_sightings_file", "file_id", "digest"),
        sa.Index("ix_sightings_channel", "channel", "id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "path_blocks",
        sa.Column("block", sa.Integer, primary_key=True, autoincrement=False),
        _required("sightings", sa.Integer),
    )
    block = sa.ForeignKey("path_blocks.block", ondelete="CASCADE")
    op.create_table(
        "path_trigrams",
        sa.Column("block", sa.Integer, block, primary_key=True),
        sa.Column("trigram", sa.Integer, primary_key=True),
        _required("bitmap", sa.LargeBinary),
    )
    op.create_table(
        "daily_counts",
        _key(),
        _required("day", sa.Integer, index=True),
        _required("scans", sa.BigInteger),
        _required("alerts", sa.BigInteger),
    )
    op.create_table(
        "clusters",
        _key(),
        sa.Column("centre", sa.LargeBinary),
        _required("alerts", sa.Integer),
        _required("benign", sa.Integer),
        _required("malicious", sa.Integer),
        _required("resembles_benign", sa.Boolean),
        _required("last_seen", sa.Float, index=True),
        sa.Index("ix_clusters_order", "resembles_benign", "alerts", "id"),
        sqlite_autoincrement=True,
    )
    op.create_table("sketches", _of_file(primary_key=True), _required("data", sa.LargeBinary))
    op.create_table(
        "similarity_space",
        sa.Column("basis", sa.Text, primary_key=True),
        _required("data", sa.LargeBinary),
    )
    totals = op.create_table(
        "alert_totals", _key(), _required("alerts", sa.Integer), _required("clusters", sa.Integer)
    )
    op.bulk_insert(totals, [{"id": 1, "alerts": 0, "clusters": 0}])
    op.create_table(
        "label_steps",
        _key(),
        _required("actor", sa.Text, index=True),
        _required("first_correction", sa.Integer),
        _required("last_correction", sa.Integer),
    )


_FILES = _table(
    "files",
    "id sha256 vector_id cut path first_seen last_seen verdict model margin corrected"
    " awaits_clustering",
)
_SCANS = _table("scans", "id at file_id model margin malicious")


def _fill_verdicts() -> None:
    file, scan = _FILES.c, _SCANS.c

    def latest(value: Any) -> Any:
        of_file = sa.select(value).where(scan.file_id == file.id)
        return of_file.order_by(scan.id.desc()).limit(1).scalar_subquery()

    said = _table("corrections", "sha256 label state").c
    labels = sa.select(sa.func.sum(sa.distinct(said.label + 1))).where(
        said.sha256 == file.sha256, said.state == "standing"
    )
    word = sa.case((scan.malicious, "malicious"), (file.cut, "error"), else_="benign")
    unscored = sa.case((file.vector_id.is_(None), "error"), else_="unscanned")
    op.execute(
        _FILES.update().values(
            verdict=sa.func.coalesce(latest(word), unscored),
            model=latest(scan.model),
            margin=latest(scan.margin),
            corrected=sa.func.coalesce(labels.scalar_subquery(), 0),
        )
    )
    notable = (file.verdict == "malicious") | (file.corrected != 0)
    op.execute(_FILES.update().where(notable).values(awaits_clustering=sa.true()))
    days = sa.select(
        (sa.cast(scan.at, sa.BigInteger) // 86400).label("day"),
        sa.case((scan.malicious, 1), else_=0).label("alert"),
    ).subquery()
    op.execute(
        _table("daily_counts", "day scans alerts")
        .insert()
        .from_select(
            ["day", "scans", "alerts"],
            sa.select(days.c.day, sa.func.count(), sa.func.sum(days.c.alert)).group_by(days.c.day),
        )
    )


def _fill_sightings() -> None:
    """Only each file's last path was kept, and not its channel."""
    connection, file = op.get_bind(), _FILES.c
    sightings = _table("sightings", "file_id digest channel path folded first_seen last_seen scans")
    scans = sa.select(sa.func.count()).where(_SCANS.c.file_id == file.id).scalar_subquery()
    known = sa.select(
        file.id.label("file_id"), file.path, file.first_seen, file.last_seen, scans.label("scans")
    )
    known, after = known.order_by(file.id).limit(_BATCH), 0
    while rows := connection.execute(known.where(file.id > after)).all():
        added = [
            row._asdict() | {"digest": 0, "channel": "unknown", "folded": _folded(row.path)}
            for row in rows
        ]
        connection.execute(sightings.insert(), added)
        after = rows[-1].file_id


def _folded(path: bytes | None) -> str:
    text = bytes(path or b"").decode(errors="backslashreplace").replace("\0", "")
    return unicodedata.normalize("NFC", text.casefold())
