"""daemon."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from agent.cli.context import HomeOption, site_home
from vendor_kit.cli.terminal import printable

app = typer.Typer()


class _Printable(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(f"{record.levelname}: {record.message}")


@app.command()
def daemon(
    clamd_socket: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Default: clamd.sock in the home.")
    ] = None,
    api_socket: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Default: api.sock in the home.")
    ] = None,
    watch: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Scan what appears here. Repeatable.")
    ] = None,
    verdict_log: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Default: verdicts.jsonl in the home. - is stdout."),
    ] = None,
    console: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Serve the web console, as on 127.0.0.1:8320."),
    ] = None,
    home: HomeOption = None,
) -> None:
    """Serve verdicts, watch folders and retrain on schedule, until SIGTERM."""
    from agent.daemon.paths import PathOptions
    from agent.daemon.start import start_daemon

    handler = logging.StreamHandler()
    handler.setFormatter(_Printable())
    logging.basicConfig(handlers=[handler])
    options = PathOptions(clamd_socket, api_socket, watch or (), verdict_log, console)
    raise typer.Exit(0 if start_daemon(site_home(home), options) else 1)
