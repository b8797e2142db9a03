"""Which site a command works on, and for whom."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.api import current_user as actor

if TYPE_CHECKING:
    from agent.store.site import Site

__all__ = ["HomeOption", "actor", "open_site", "pass_on_home", "site_home"]

SERVICE_HOME = Path("/var/lib/insitu")
HomeOption = Annotated[
    Path | None,
    typer.Option(
        "--home",
        envvar="INSITU_HOME",
        metavar="DIR",
        help="The site. Default: /var/lib/insitu if it exists, else ~/.local/share/insitu.",
    ),
]


def pass_on_home(given: Path | None) -> None:
    """Let --home stand before a command as well as after it. The last one wins."""
    if given:
        os.environ["INSITU_HOME"] = str(given)


def site_home(given: Path | None) -> Path:
    """The site's folder: the one given, the service's, or this user's own."""
    if given:
        return given
    return SERVICE_HOME if SERVICE_HOME.is_dir() else Path.home() / ".local/share/insitu"


def open_site(given: Path | None) -> Site:
    """The site's store, for commands that the Python API does not cover."""
    from agent.store.site import Site

    return Site.open(site_home(given))
