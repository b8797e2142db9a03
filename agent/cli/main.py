"""Entry point of `insitu`."""

from agent.cli import commands
from agent.cli.context import HomeOption, pass_on_home
from vendor_kit.cli.application import VersionOption, application, run

app = application(commands, "Retrain a vendor's malware classifier on this site's corrections.")


@app.callback()
def options(home: HomeOption = None, version: VersionOption = False) -> None:
    """Take the options that stand before the command."""
    pass_on_home(home)


def main() -> None:
    """Run `insitu`."""
    run(app)
