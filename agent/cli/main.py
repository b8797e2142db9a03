"""Entry point of `insitu`."""

import os

from agent.cli import commands
from agent.cli.context import HomeOption
from vendor_kit.cli.application import VersionOption, application, run

app = application(commands, "Retrain a vendor's malware classifier on this site's corrections.")


@app.callback()
def options(home: HomeOption = None, version: VersionOption = False) -> None:
    # So that --home may stand before the command as well as after it.
    if home:
        os.environ["INSITU_HOME"] = str(home)


def main() -> None:
    run(app)
