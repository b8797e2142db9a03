"""The option that names a database. Its password is kept out of process listings."""

import os
from contextlib import suppress
from typing import Annotated

import typer

_VARIABLE = "INSITU_DATABASE"


def _hide(url: str | None) -> str | None:
    """Other users can read a command line, and child processes inherit the environment."""
    os.environ.pop(_VARIABLE, None)
    if url and not url.startswith("sqlite"):
        with suppress(ImportError):  # it comes with psycopg, whose absence is told next
            from setproctitle import setproctitle

            setproctitle("insitu")
    return url


DatabaseOption = Annotated[
    str | None,
    typer.Option(
        "--database",
        metavar="URL",
        envvar=_VARIABLE,
        callback=_hide,
        help="An empty PostgreSQL database, such as postgresql://insitu@db/insitu."
        " Give a URL with a password in the variable.",
    ),
]
