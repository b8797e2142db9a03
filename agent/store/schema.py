"""The site's tables. Times are Unix seconds, digests are lower-case hex."""

from typing import Any

from sqlalchemy import (
    Boolean,
    Column,
    Float,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

REVISION = "0002"
metadata = MetaData()


def _required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _key(name: str = "id") -> Column[int]:
    return Column(name, Integer, primary_key=True)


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
layouts = Table("layouts", metadata, _key(), _required("columns", Text, unique=True))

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
