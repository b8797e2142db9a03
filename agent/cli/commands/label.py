"""label."""

from pathlib import Path
from typing import Annotated

import typer

from agent.cli.context import HomeOption, actor, open_site
from vendor_kit.cli.terminal import JsonOption, print_json

app = typer.Typer()
label = typer.Typer(help="Correct verdicts.", no_args_is_help=True)
app.add_typer(label, name="label")


@label.command()
def benign(
    targets: Annotated[list[str], typer.Argument(metavar="PATH_OR_HASH...")],
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say that these scanned files are benign."""
    import hashlib

    from agent.labels.corrections import record

    names = [hashlib.sha256(Path(t).read_bytes()).hexdigest() if "/" in t else t for t in targets]
    with open_site(home) as site, site.database.writing() as connection:
        print_json({"accepted": record(connection, [(n, 0) for n in names], actor(), "", "cli")})
