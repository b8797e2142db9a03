"""The hosts of a site in PostgreSQL, their release, and which of them runs the schedule."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version

from sqlalchemy import Connection, Float, case, cast, exists, func, inspect, select

from agent.store import roles
from agent.store.database import StorageError, migrate
from agent.store.membership import HostRole, Membership, url_for_role
from agent.store.schema import REVISION, hosts
from vendor_kit.common.errors import InsituError

SILENT_SECONDS = 10  # a daemon that has not been in contact for this long counts as down
_NOW = cast(func.extract("epoch", func.clock_timestamp()), Float)
_IN_CONTACT = func.coalesce(hosts.c.last_contact > _NOW - SILENT_SECONDS, False)
SITE_RELEASE = select(hosts.c.release).where(hosts.c.role == HostRole.OWNER)


class HostRefusedError(StorageError):
    """This host may not work on the site until an admin has mended it."""


@dataclass(frozen=True)
class Host:
    """One host of the site. `model`, `last_contact` and `problem` are as its daemon last told."""

    name: str
    role: HostRole
    state: str  # invited, up or down
    runs_schedule: bool
    version: str | None
    model: int | None
    last_contact: datetime | None
    problem: str | None


@cache
def own_release() -> str:
    """The version of insitu, and after a plus that of its tables."""
    return f"{version('insitu')}+{REVISION}"


def site_release(connection: Connection) -> str:
    """That of the owner."""
    return str(connection.execute(SITE_RELEASE).scalar_one())


def require_release(release: str) -> None:
    """Refuse this host unless it has the site's release."""
    if release != own_release():
        raise HostRefusedError(
            f"This host is refused: it has insitu {own_release()}, and the site has {release}.",
            "Install the same version on every host, beginning with the site's first host.",
        )


def listed(connection: Connection) -> list[Host]:
    """By name. A site in SQLite has none."""
    if connection.dialect.name == "sqlite":
        return []
    rows = connection.execute(select(hosts, _IN_CONTACT.label("is_up")).order_by(hosts.c.name))
    return [
        Host(
            name=row.name,
            role=HostRole(row.role),
            state="up" if row.is_up else "down" if row.release else "invited",
            runs_schedule=row.schedules and row.is_up,
            version=row.release,
            model=row.model,
            last_contact=row.last_contact and datetime.fromtimestamp(int(row.last_contact), UTC),
            problem=row.problem,
        )
        for row in rows
    ]


def holds_site(connection: Connection, name: str) -> bool:
    """False of an empty database. One with another program's tables is refused."""
    tables = inspect(connection).get_table_names()
    if tables and not {"alembic_version", "activations", "hosts"} <= set(tables):
        raise InsituError(f"The database {name} holds other tables.", "Give an empty database.")
    return bool(tables)


def take_ownership(connection: Connection, host: str, name: str) -> None:
    """Bring the tables and the rights up to this release, with this host as the site's owner."""
    migrate(connection, name)
    if connection.scalar(select(hosts.c.role).where(hosts.c.name == host)) not in (
        None,
        HostRole.OWNER,
    ):
        remove(connection, host)  # it takes the place of a first host that was lost
    own = {"name": host, "database_role": func.current_user(), "release": own_release()}
    if not connection.execute(
        hosts.update().where(hosts.c.role == HostRole.OWNER).values(own)
    ).rowcount:
        connection.execute(hosts.insert().values(role=HostRole.OWNER, schedules=False, **own))
    roles.enforce(connection)


def add(
    connection: Connection, owner: Membership, name: str, role: HostRole, server: str | None
) -> Membership:
    """Give a new host a role in the database. For `server`, see `url_for_role`."""
    if connection.scalar(select(exists().where(hosts.c.name == name))):
        raise InsituError(
            f"The site has a host {name}.",
            f"Run `insitu hosts remove {name}` first, to replace it.",
        )
    database_role, password = roles.create(connection, name, role)
    row = {"name": name, "role": role, "database_role": database_role, "schedules": False}
    connection.execute(hosts.insert(), row)
    database = connection.execute(select(func.current_database())).scalar_one()
    url = url_for_role(owner.url, database_role, password, database, server)
    return Membership(host=name, role=role, url=url)


def remove(connection: Connection, name: str) -> HostRole:
    """Shut a host out, and give the role that it had."""
    others = hosts.delete().where(hosts.c.name == name, hosts.c.role != HostRole.OWNER)
    if not (row := connection.execute(others.returning(hosts)).first()):
        raise InsituError(f"The site has no other host {name}.", "`insitu hosts` lists them.")
    roles.drop(connection, row.database_role)
    return HostRole(row.role)


def note_joined(connection: Connection, name: str) -> bool:
    """False if this host has joined before."""
    invited = hosts.update().where(hosts.c.name == name, hosts.c.release.is_(None))
    return bool(connection.execute(invited.values(release=own_release())).rowcount)


def note_contact(connection: Connection, name: str, model: int, problem: str | None) -> bool:
    """Record that a host's daemon runs, and tell whether the schedule is that host's."""
    own = hosts.update().where(hosts.c.name == name)
    release = case((hosts.c.role == HostRole.OWNER, hosts.c.release), else_=own_release())
    own = own.values(last_contact=_NOW, model=model, problem=problem, release=release)
    return bool(connection.scalar(own.returning(hosts.c.schedules)))


def schedule_is_free(connection: Connection) -> bool:
    """Whether no host that is in contact runs the schedule."""
    return not connection.scalar(select(exists().where(hosts.c.schedules, _IN_CONTACT)))


def take_schedule(connection: Connection, name: str) -> bool:
    """In a `writing` transaction. False if another host has it after all."""
    connection.execute(
        hosts.update().where(hosts.c.schedules, ~_IN_CONTACT).values(schedules=False)
    )
    taken = exists().where(hosts.alias().c.schedules)
    taking = hosts.update().where(hosts.c.name == name, ~taken).values(schedules=True)
    return bool(connection.execute(taking).rowcount)


def give_up_schedule(connection: Connection, name: str) -> None:
    """So that another host need not wait to take it."""
    connection.execute(hosts.update().where(hosts.c.name == name).values(schedules=False))
