"""Assemble a command from its modules, and turn its failures into advice."""

import atexit
import gc
import os
import pkgutil
import signal
import sys
from importlib import import_module
from types import ModuleType
from typing import Annotated, NoReturn

import typer

from vendor_kit.cli.terminal import note
from vendor_kit.common.errors import InsituError

_REMEDIES: dict[type[OSError], str] = {
    FileNotFoundError: "Check the path.",
    FileExistsError: "Choose another name.",
    IsADirectoryError: "Name a file, not a folder.",
    NotADirectoryError: "Name a folder, not a file.",
    PermissionError: "Run this as a user who may use it, or correct its permissions.",
}


def application(commands: ModuleType, summary: str) -> typer.Typer:
    """A command with the subcommands of every module in the package `commands`."""
    app = typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
        app.add_typer(import_module(module.name).app)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"insitu {version('insitu')}")
        raise typer.Exit


VersionOption = Annotated[
    bool, typer.Option("--version", callback=_print_version, help="Print the version.")
]


def run(app: typer.Typer) -> None:
    """Run a command. A failure prints its cause and remedy, and exits 2."""
    # By default OpenMP's idle threads spin so long that training crawls on a busy host.
    os.environ.setdefault("GOMP_SPINCOUNT", "20000")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin too, and gain little
    atexit.register(gc.freeze)  # or Python would search all the libraries for garbage as it ends
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except Exception as error:
        if os.environ.get("INSITU_TRACEBACK"):
            raise
        _fail(_explained(error))


def _explained(error: Exception) -> InsituError:
    if isinstance(error, InsituError):
        return error
    if isinstance(error, OSError) and "libgomp" in str(error):
        return InsituError("LightGBM needs libgomp.so.1.", "Install the package libgomp1.")
    if isinstance(error, OSError) and error.strerror:
        where = f"{error.filename2 or error.filename}: " if error.filename else ""
        remedy = _REMEDIES.get(type(error), "Check the path, and the disk's health and free space.")
        return InsituError(f"{where}{error.strerror}.", remedy)
    if isinstance(error, MemoryError):
        return InsituError("Out of memory.", "Free some, or use a smaller input.")
    return InsituError(
        f"Unexpected {type(error).__name__}: {error}",
        "This is a fault in insitu. Run again with INSITU_TRACEBACK=1 and report the output.",
    )


def _fail(error: InsituError) -> NoReturn:
    note(f"Error: {error.cause}")
    note(error.remedy)
    sys.exit(2)
