"""Entry point of `insitu-vendor`."""

from typing import Annotated

import typer

from vendor_kit.cli import commands
from vendor_kit.cli.application import application, print_version, run

app = application(commands, "Build, sign and audit the kits that insitu sites retrain from.")


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    run(app)
