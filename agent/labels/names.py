"""The one file that an analyst means by the start of a hash, or by part of a name."""

from agent.store import file_search
from agent.store.database import Connection
from agent.store.file_search import Search
from vendor_kit.common.errors import InsituError
from vendor_kit.tables.sheet import shown


def sha256_named(connection: Connection, name: str) -> str:
    """A file's whole name counts before a part of another's. Any doubt is an error."""
    found = file_search.find(connection, Search(name), 2) if name.strip() else []
    if len(found) > 1:
        found = file_search.with_name(connection, name.strip(), 2) or found
    if not found:
        raise InsituError(
            f"{shown(name)} is not a file, a folder or a whole hash, and names no file on record.",
            "Check the path. `insitu files` finds past scans by part of a name or hash.",
        )
    if len(found) > 1:
        raise InsituError(
            f"{shown(name)} names more than one file.",
            "`insitu files` lists them; give more of the name, or the start of the SHA-256.",
        )
    return str(found[0].sha256)
