"""How a host belongs to a site in PostgreSQL. The file holds a password, and is in no backup."""

import json
import re
from enum import StrEnum
from pathlib import Path

from pydantic import Field
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from vendor_kit.common.configuration import read_settings
from vendor_kit.common.errors import InsituError
from vendor_kit.common.records import Record

MEMBERSHIP = "database.toml"
HOST_NAME = r"^[a-z0-9][a-z0-9._-]{0,62}$"
_SERVER_SCHEMES = ("postgresql", "postgres", "postgresql+psycopg")
_OWN_CREDENTIALS = ("user", "password", "passfile", "sslcert", "sslkey", "sslpassword")
_EXAMPLE = "Give one such as postgresql://insitu@db.example.org/insitu."


class HostRole(StrEnum):
    """What a host may do."""

    OWNER = "owner"  # the first: an admin host that also adds hosts and upgrades the database
    ADMIN = "admin"  # holds the site's keys
    SCANNER = "scanner"  # records scans, and corrections under its own name


class Membership(Record):
    """This host's name and role, and where the site's database is."""

    host: str = Field(pattern=HOST_NAME)
    role: HostRole
    url: str = Field(repr=False)

    def to_toml(self) -> bytes:
        """The content of the file."""
        lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in self)
        return "".join(lines).encode()


def read_membership(home: Path) -> Membership | None:
    """None at a site in SQLite."""
    if not (path := home / MEMBERSHIP).exists():
        return None
    try:
        return read_settings(path, Membership)
    except InsituError as error:  # its remedy may quote the line with the password
        raise InsituError(
            error.cause, "It needs `host`, `role` and `url`, each in quotes."
        ) from None


def _parsed(text: str) -> URL:
    """No error repeats the text."""
    if text.count("@") > 1:  # or a part of the password would pass for the server's name
        raise InsituError("The database's URL has a second @.", "In a password, write it as %40.")
    try:
        return make_url(text.strip())
    except ArgumentError, ValueError:
        raise InsituError("The database's URL cannot be read.", _EXAMPLE) from None


def sqlite_file(text: str) -> Path | None:
    """The file that a URL names, if it is one of SQLite."""
    url = _parsed(text)
    if url.get_backend_name() != "sqlite":
        return None
    if url.database in (None, "", ":memory:"):
        raise InsituError("The database's URL names no file.", "Leave it out, to use SQLite.")
    return Path(str(url.database)).absolute()


def server_url(text: str) -> URL:
    """Refuse what is not a URL of PostgreSQL."""
    if (url := _parsed(text)).drivername not in _SERVER_SCHEMES:
        raise InsituError(f"A site cannot be kept in {url.drivername}.", _EXAMPLE)
    return url


def lacks_password(text: str) -> bool:
    """Whether this is a URL of PostgreSQL that has no password of its own."""
    url = _parsed(text)
    return url.drivername in _SERVER_SCHEMES and not (url.password or "password" in url.query)


def with_password(text: str, password: str) -> str:
    """The URL with this password, whatever characters that has."""
    return server_url(text).set(password=password).render_as_string(hide_password=False)


def server_name(url: URL) -> str:
    """The server and the database, without any credential."""
    host, port = (url.query.get(key) or getattr(url, key) for key in ("host", "port"))
    return f"{host or 'localhost'}{f':{port}' if port else ''}/{url.database or url.username or ''}"


def url_for_role(text: str, role: str, password: str, database: str, server: str | None) -> str:
    """The same database for another host. `server` is HOST[:PORT] as that host reaches it."""
    url = server_url(text).difference_update_query(_OWN_CREDENTIALS)
    if server:
        if not re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?", server):
            raise InsituError("That is not a server's address.", "Give HOST or HOST:PORT.")
        address = make_url(f"postgresql://{server}")
        url = url.set(host=address.host, port=address.port)
        url = url.difference_update_query(["host", "hostaddr", *["port"] * bool(address.port)])
    url = url.set(username=role, password=password, database=database)
    return url.render_as_string(hide_password=False)
