"""report."""

from pathlib import Path
from typing import Annotated

import typer

from agent import Site
from agent.cli.context import HomeOption, site_home
from vendor_kit.cli.terminal import JsonOption, print_json, say, waiting
from vendor_kit.common.errors import InsituError

app = typer.Typer()


@app.command()
def report(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The sealed report.")
    ] = None,
    with_overlap: Annotated[
        bool,
        typer.Option(
            "--with-overlap",
            help="Add which of the vendor's holdout rows the model gets wrong, so that the vendor"
            " can compare sites.",
        ),
    ] = False,
    preview: Annotated[
        bool, typer.Option("--preview", help="Show what would leave, and write nothing.")
    ] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a sealed report for the vendor, and show all that it holds. Nothing is sent."""
    from agent.reports.site_report_text import report_lines

    if not (output or preview):
        raise InsituError("The report needs a file.", "Give -o FILE, or --preview to read it.")
    output = None if preview else output
    with Site.open(site_home(home)) as site, waiting("Measuring the active model"):
        outgoing = site.report(output, with_overlap=with_overlap)
    if as_json:
        keys = {"signed_by": outgoing.signed_by, "sealed_to": outgoing.sealed_to}
        print_json({"output": output, **keys, "report": outgoing.report})
        return
    say("This is all that the report holds:")
    for line in report_lines(outgoing.report):
        say(line)
    say()
    say(f"Signed by this site's key     {outgoing.signed_by}")
    say(f"Sealed to the vendor's key    {outgoing.sealed_to}")
    if output:
        say(f"Wrote {output}. It leaves only if you carry it.")
    else:
        say("Nothing was written. Writing it will move the time and the log's head on.")
