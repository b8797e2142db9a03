"""report."""

from pathlib import Path
from typing import Annotated

import typer

from agent.cli.context import HomeOption, actor, open_site
from vendor_kit.cli.terminal import JsonOption, print_json, say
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
    from agent.reports.site_report import draft_report, write_report
    from agent.reports.site_report_text import report_lines
    from vendor_kit.cli.outputs import check_output

    if not (output or preview):
        raise InsituError("The report needs a file.", "Give -o FILE, or --preview to read it.")
    output = None if preview else output
    with open_site(home) as site:
        if output:
            check_output(output, [site.home])
        outgoing = draft_report(site, with_overlap)
        if output:
            outgoing = write_report(site, outgoing, output, actor())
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
