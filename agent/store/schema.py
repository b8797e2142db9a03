"""The site's tables. Times are Unix seconds, digests are lower-case hex."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    column,
    false,
    text,
    true,
)

REVISION = "0004"
metadata = MetaData()


def _required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _key(name: str = "id") -> Column[int]:
    return Column(name, Integer, primary_key=True)


def _partial_index(name: str, columns: tuple[str, ...], where: Any) -> Index:
    return Index(name, *columns, sqlite_where=where, postgresql_where=where)


kits = Table(
    "kits",
    metadata,
    _key(),
    _required("digest", Text, unique=True),
    _required("lineage", Text),
    _required("version", Integer),
    _required("signer", LargeBinary),
    Column("extractor_version", Integer),  # NULL in a kit for vectors only
    _required("installed_at", Float),
)

models = Table(
    "models",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    _required("kit_id", ForeignKey("kits.id")),
    _required("digest", Text),
    _required("threshold", Float),
    _required("created_at", Float),
    _required("created_by", Text),
    _required("rejected", Boolean),
    # The next four are NULL for a base.
    Column("gated_against", ForeignKey("models.number")),
    Column("passed", Boolean),
    Column("provenance", Text),
    Column("assessment", Text),
    Column("conformal", LargeBinary),  # NULL if the kit has no rows
)

# The last row names the active model.
activations = Table(
    "activations",
    metadata,
    _key(),
    _required("model", ForeignKey("models.number")),
    Column("returns_to", ForeignKey("activations.id")),  # where a rollback goes
    _required("at", Float),
    _required("actor", Text),
)

# The columns of vectors that came from a table.
layouts = Table(
    "layouts",
    metadata,
    _key(),
    _required("columns", Text),
    UniqueConstraint("columns").ddl_if(dialect="sqlite"),
)

# Never changed, so that a model can be replayed. Each has a layout or an extractor version.
vectors = Table(
    "vectors",
    metadata,
    _key(),
    Column("layout_id", ForeignKey("layouts.id")),
    Column("extractor_version", Integer),
    _required("data", LargeBinary),
)

files = Table(
    "files",
    metadata,
    _key(),
    _required("sha256", Text, unique=True),
    Column("sha1", Text, index=True),
    Column("md5", Text, index=True),
    Column("size", Integer, index=True),
    Column("vector_id", ForeignKey("vectors.id"), index=True),  # NULL if it could not be parsed
    _required("cut", Boolean),
    Column("path", LargeBinary),  # where it was last seen
    _required("first_seen", Float),
    _required("last_seen", Float, index=True),
    # Why it could not be parsed, and the extractor's version and limits at the time.
    Column("cause", Text),
    Column("reason", Text),
    Column("parsed_under", Text),
    Column("is_plain", Boolean),  # true of a program that was searched, and embeds no archive
    Column("unpacked_under", Text),  # as `parsed_under`, if unpacking it used up its time
    # The last scan's verdict before corrections, and its model and margin.
    _required("verdict", Text, server_default="unscanned"),
    Column("model", Integer),
    Column("margin", Float),
    _required("corrected", Integer, server_default="0"),  # a `corrections.Corrected`
    Column("cluster_id", Integer),  # of a file that has alerted or been corrected
    Column("clustered_at", Float),
    _required("awaits_clustering", Boolean, server_default=false()),  # or its cluster's recount
    Index("ix_files_verdict", "corrected", "verdict", "last_seen", "id"),
    _partial_index(
        "ix_files_cluster",
        ("cluster_id", "corrected", "verdict", "last_seen"),
        column("cluster_id").is_not(None),
    ),
    _partial_index(
        "ix_files_awaiting", ("cluster_id", "id"), column("awaits_clustering") == true()
    ),
    sqlite_autoincrement=True,  # a scan can outlive its file, so no id is used twice
)

# What each outermost container held. `Finding` describes the columns from `parent` on.
members = Table(
    "members",
    metadata,
    Column("file_id", ForeignKey("files.id", ondelete="CASCADE"), primary_key=True),
    Column("number", Integer, primary_key=True),
    _required("parent", Text),
    _required("name", Text),
    _required("kind", Text),
    _required("fragment", Boolean),
    Column("sha256", Text, index=True),
    Column("size", Integer),
    Column("cause", Text),
    Column("reason", Text),
)

# The model's own verdicts, whatever a correction said.
scans = Table(
    "scans",
    metadata,
    _key(),
    _required("at", Float, index=True),
    _required("file_id", Integer, index=True),
    _required("model", ForeignKey("models.number")),
    _required("margin", Float),
    _required("malicious", Boolean),
    Column("reliable", Boolean),
)

# Each path and channel by which a file has come.
sightings = Table(
    "sightings",
    metadata,
    _key(),
    _required("file_id", ForeignKey("files.id", ondelete="CASCADE")),
    _required("digest", BigInteger),  # of the channel and the path, which is too long for an index
    _required("channel", Text),
    Column("path", LargeBinary),
    _required("folded", Text),  # the path as it is searched
    _required("first_seen", Float),
    _required("last_seen", Float, index=True),
    _required("scans", Integer),
    Index("ix_sightings_file", "file_id", "digest"),
    Index("ix_sightings_channel", "channel", "id"),
    sqlite_autoincrement=True,
)

# The index of paths, which `path_index` describes.
path_blocks = Table(
    "path_blocks",
    metadata,
    Column("block", Integer, primary_key=True, autoincrement=False),
    _required("sightings", Integer),
)
path_trigrams = Table(
    "path_trigrams",
    metadata,
    Column("block", ForeignKey("path_blocks.block", ondelete="CASCADE"), primary_key=True),
    Column("trigram", Integer, primary_key=True),
    _required("bitmap", LargeBinary),
)

# Days count from 1970, in UTC. Two hosts may each add a row for a day.
daily_counts = Table(
    "daily_counts",
    metadata,
    _key(),
    _required("day", Integer, index=True),
    _required("scans", BigInteger),
    _required("alerts", BigInteger),
)

# Look-alike files. The counts are of members: open alerts, and those labelled either way.
clusters = Table(
    "clusters",
    metadata,
    _key(),
    Column("centre", LargeBinary),  # NULL if its one file lacks the model's columns
    _required("alerts", Integer),
    _required("benign", Integer),
    _required("malicious", Integer),
    _required("resembles_benign", Boolean),  # it has both open alerts and benign members
    _required("last_seen", Float, index=True),
    Index("ix_clusters_order", "resembles_benign", "alerts", "id"),
    sqlite_autoincrement=True,
)

sketches = Table(
    "sketches",
    metadata,
    Column("file_id", ForeignKey("files.id", ondelete="CASCADE"), primary_key=True),
    _required("data", LargeBinary),
)

# One row: the space of the sketches and centres, and what it was made from.
similarity_space = Table(
    "similarity_space",
    metadata,
    Column("basis", Text, primary_key=True),
    _required("data", LargeBinary),
)

# One row: the sums over `clusters`.
alert_totals = Table(
    "alert_totals", metadata, _key(), _required("alerts", Integer), _required("clusters", Integer)
)

# The corrections that one command, request or click made, so that it can be undone.
label_steps = Table(
    "label_steps",
    metadata,
    _key(),
    _required("actor", Text, index=True),
    _required("first_correction", Integer),
    _required("last_correction", Integer),
)

_NEXT_REVISION = text(
    "(SELECT coalesce(max(revision), 0) + 1 FROM corrections WHERE revision IS NOT NULL)"
)
corrections = Table(
    "corrections",
    metadata,
    _key(),
    _required("digest", Text, index=True),  # as the analyst gave it
    Column("sha256", Text, index=True),  # NULL until a weaker digest is bound to a file
    _required("label", Integer),
    _required("state", Text),
    _required("author", Text),
    _required("note", Text),
    _required("source", Text),
    _required("created_at", Float),
    Column("ended_at", Float),
    Column("ended_by", Text),
    # Rises with every change to a row, so that a host can fetch just what has changed.
    Column("revision", Integer, onupdate=_NEXT_REVISION),
    _partial_index("ix_corrections_revision", ("revision",), column("revision").is_not(None)),
)

model_rows = Table(
    "model_rows",
    metadata,
    Column("model", ForeignKey("models.number"), primary_key=True),
    Column("sha256", Text, primary_key=True, index=True),
    _required("vector_id", ForeignKey("vectors.id"), index=True),
    _required("label", Integer),
    _required("held_out", Boolean),
)

retrains = Table(
    "retrains",
    metadata,
    _key(),
    _required("actor", Text),
    _required("started_at", Float),
    Column("ended_at", Float),
    _required("state", Text),
    Column("error", Text),
    Column("model", ForeignKey("models.number")),
)

audit_log = Table(
    "audit_log",
    metadata,
    _key("number"),
    _required("at", Float),
    _required("actor", Text),
    _required("action", Text),
    _required("detail", Text),  # JSON
    _required("digest", Text),  # covers this entry and the digest before it
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    _required("role", Text),
    _required("digest", Text, unique=True),
    _required("created_at", Float),
    Column("revoked_at", Float),
)

# Files in watched folders that have had their verdict.
watched = Table(
    "watched",
    metadata,
    Column("path", LargeBinary, primary_key=True),
    _required("stamp", Text),  # changes whenever the file does
    _required("outcome", Text),  # its SHA-256, or why it was not judged
)

# Single values that must outlive the daemon, as JSON.
state = Table("state", metadata, Column("key", Text, primary_key=True), _required("value", Text))

# The hosts of a site in PostgreSQL. The owner's release is the site's.
hosts = Table(
    "hosts",
    metadata,
    Column("name", Text, primary_key=True),
    _required("role", Text),  # a `HostRole`
    _required("database_role", Text, unique=True),
    _required("schedules", Boolean),  # true of the one that runs the scheduled jobs
    Column("release", Text),  # NULL until it has joined
    Column("model", Integer),
    Column("last_contact", Float),  # of its daemon, by the server's clock
    Column("problem", Text),
    Column("last_batch", Text),  # the mark of the last row of its backlog that was recorded
)

# Kits, models and encrypted secrets, by which a site in PostgreSQL hands them to its hosts.
shared_files = Table(
    "shared_files",
    metadata,
    Column("name", Text, primary_key=True),  # the path in a host's folder
    Column("piece", Integer, primary_key=True),
    _required("data", LargeBinary),
)

# In a host's replica: batches of scans that the site's database has yet to get.
backlog = Table(
    "backlog",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    _required("mark", Text),  # unlike the id, it is never used again
    _required("scans", Integer),
    _required("data", LargeBinary),  # JSON
)
