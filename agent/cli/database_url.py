"""The option that names a database. Its password is kept out of process listings."""

import os
import sys
from contextlib import suppress
from getpass import getpass
from typing import Annotated

import typer

_VARIABLE = "INSITU_DATABASE"


def _complete(url: str | None) -> str | None:
    """Other users can read a command line, and child processes inherit the environment."""
    os.environ.pop(_VARIABLE, None)
    if not url or url.startswith("sqlite"):
        return url
    with suppress(ImportError):  # it comes with psycopg, whose absence is told next
        from setproctitle import setproctitle

        setproctitle("insitu")
    from agent.store.membership import lacks_password, with_password

    # The password is kept in the URL, since the daemon has neither this terminal nor this variable.
    password = os.environ.pop("PGPASSWORD", "")
    if not lacks_password(url):
        return url
    if not password and sys.stdin.isatty():
        password = getpass("The database's password (Enter for none): ")
    return with_password(url, password) if password else url


DatabaseOption = Annotated[
    str | None,
    typer.Option(
        "--database",
        metavar="URL",
        envvar=_VARIABLE,
        callback=_complete,
        help="An empty PostgreSQL database, such as postgresql://insitu@db/insitu."
        " Its password is asked for, or taken from PGPASSWORD.",
    ),
]
