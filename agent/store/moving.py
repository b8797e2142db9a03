"""Put a site that is in SQLite on a server."""

import os
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from agent.store import audit, copying, hosts, schema
from agent.store.database import Connection
from agent.store.membership import MEMBERSHIP, HostRole, Membership
from agent.store.postgres import PostgresDatabase
from agent.store.site import REPLICA, Site
from agent.store.sqlite import new_copy
from vendor_kit.common.errors import InsituError
from vendor_kit.common.progress import Progress, silent


def as_owner(url: str) -> Membership:
    """This host, under its own name, as the first of a site at this URL."""
    name = re.sub("[^a-z0-9._-]", "-", socket.gethostname().lower())[:63].strip("._-")
    return Membership(host=name or "first", role=HostRole.OWNER, url=url.strip())


@contextmanager
def _server(owner: Membership, home: Path) -> Iterator[tuple[Connection, str, bool]]:
    """A `writing` transaction, the database's name, and whether it holds a site."""
    with closing(PostgresDatabase(owner, home)) as server, server.writing() as connection:
        server.check(connection)
        yield connection, server.name, hosts.holds_site(connection, server.name)


def _taken(name: str) -> InsituError:
    return InsituError(
        f"The database {name} already holds a site.",
        "Give an empty database. To add a host to that site, see `insitu hosts add --help`.",
    )


def require_empty(owner: Membership, home: Path) -> None:
    """Refuse a database that cannot be reached, or is not fit for a new site."""
    with _server(owner, home) as (_, name, is_taken):
        if is_taken:
            raise _taken(name)


def _fill(site: Site, server: Connection, owner: Membership, progress: Progress = silent) -> int:
    """Give a server's database this site's rows and files. Returns the number of rows."""
    hosts.take_ownership(server, owner.host, "The database")
    with site.database.reading() as source:
        rows = copying.copy_site(source, server, progress)
    for pattern in ("kits/*.kit", "models/*.model", "keys/secret-*"):
        for path in sorted(site.home.glob(pattern)):
            progress(f"Copying {path.parent.name}", 0, None)
            site.upload(server, path)
    return rows


def _become_host(site: Site, owner: Membership) -> None:
    """From here on this folder is a host's. It keeps its marks of watched files."""
    for leftover in site.home.glob(f"{REPLICA}*"):
        leftover.unlink()
    with Site(site.home, membership=owner) as host:
        host.prepare()
        with site.local.reading() as source, host.local.writing() as target:
            copying.copy_table(source, target, schema.watched)
    site.write(site.home / MEMBERSHIP, owner.to_toml())


def move(site: Site, owner: Membership, progress: Progress = silent) -> int:
    """Make this folder the first host of its site. Returns the number of rows that were copied."""
    with _server(owner, site.home) as (server, name, is_taken):
        if is_taken:
            raise _taken(name)
        rows = _fill(site, server, owner, progress)
    _become_host(site, owner)
    return rows


def put_back(
    backup: Site, owner: Membership, set_aside: Callable[[], Path] | None, progress: Progress
) -> None:
    """Give a server the site as a backup has it. The site's other hosts stay its hosts.

    If the database holds a later state of that site, this goes to the file that `set_aside` makes.
    """
    with _server(owner, backup.home) as (server, name, is_taken):
        if is_taken:
            with backup.database.reading() as source:
                is_same_site = audit.first_digest(source) == audit.first_digest(server)
            if not (set_aside and is_same_site):
                raise InsituError(
                    f"The database {name} holds {'this' if is_same_site else 'another'} site.",
                    "Give an empty database"
                    + ", or a new --home and --replace" * is_same_site
                    + ".",
                )
            hosts.take_ownership(server, owner.host, name)
            with new_copy(path := set_aside()) as copy:
                copying.export(server, copy)
            with path.open("rb") as written:
                os.fsync(written.fileno())
        _fill(backup, server, owner, progress)
    backup.write(backup.home / MEMBERSHIP, owner.to_toml())
