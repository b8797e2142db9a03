"""Entry point of `insitu-vendor`."""

from vendor_kit.cli import commands
from vendor_kit.cli.application import VersionOption, application, run

app = application(commands, "Build, sign and audit the kits that insitu sites retrain from.")


@app.callback()
def options(version: VersionOption = False) -> None:
    """Take the options that stand before the command."""


def main() -> None:
    """Run `insitu-vendor`."""
    run(app)
