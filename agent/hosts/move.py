"""Move a site from SQLite to PostgreSQL."""

from dataclasses import dataclass
from pathlib import Path

from agent.backup.integrity import stored_files
from agent.backup.restore import DATABASE_FILES, set_aside, unused
from agent.store import audit, moving
from agent.store.membership import server_name, server_url
from agent.store.site import Site
from vendor_kit.common.errors import InsituError
from vendor_kit.common.progress import Progress, silent


@dataclass(frozen=True)
class Moved:
    """`rows` were copied, read back and found equal."""

    database: str
    host: str
    rows: int
    log_head: str
    old_database: str  # the folder that now holds it


def move_site(home: Path, url: str, actor: str, progress: Progress = silent) -> Moved:
    """The site stays in SQLite, unchanged, unless all of the copy is proved."""
    owner, name = moving.as_owner(url), server_name(server_url(url))
    with Site.open(home) as site:
        if site.link:
            raise InsituError(
                f"This site is in PostgreSQL already, in {site.database.name}.",
                "To change servers, run `insitu backup`, then `insitu restore --database`.",
            )
    with unused(home), Site.open(home) as site:
        with site.database.reading() as connection:
            site.database.check(connection, references=True)
            for file in stored_files(site, connection):
                if file.fault and file.in_use:
                    raise file.fault
        # Held until the folder is a host's, so that no change can land in the old database.
        with site.database.writing():
            rows = moving.move(site, owner, progress)
    aside = set_aside(home, DATABASE_FILES)
    with Site.open(home) as site, site.database.writing() as connection:
        audit.append(connection, actor, "move", database=name, host=owner.host)
        return Moved(name, owner.host, rows, str(audit.head(connection)), str(aside))
