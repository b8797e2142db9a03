"""files."""

import sys
from dataclasses import astuple, fields
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.context import HomeOption, open_site
from agent.cli.file_output import print_files, print_record
from vendor_kit.cli.terminal import JsonOption, note, print_json, say
from vendor_kit.common.errors import InsituError

if TYPE_CHECKING:
    from agent.triage.files import FileList

app = typer.Typer()
_TIME = "An age such as 12h, 3d or 2w, or a date or time in UTC."


@app.command()
def files(
    query: Annotated[
        str, typer.Argument(metavar="[QUERY]", help="A hash, its start, or part of a name or path.")
    ] = "",
    verdict: Annotated[
        str | None,
        typer.Option(metavar="WORD", help="malicious, benign, error, skipped or unscanned."),
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(
            metavar="WORD",
            help="What gave the verdict: model or correction."
            " Or how the file came: cli, clamd, api, watch, table or label.",
        ),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help=f"Last seen then or later. {_TIME}")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Last seen then or earlier.")
    ] = None,
    unlabelled: Annotated[
        bool, typer.Option("--unlabelled", "--unlabeled", help="Only files without a correction.")
    ] = False,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit",
            "-n",
            min=1,
            max=1_000_000,
            metavar="N",
            help="The most files. Default: 50 in a table, 1,000 in JSON or CSV.",
        ),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print only CSV on stdout.")] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find past verdicts. One match is shown with every sighting, and how its verdict changed."""
    from agent.triage.files import file_record, find_files, parse_search

    if as_csv and as_json:
        raise InsituError("--csv and --json were both given.", "Give one of them.")
    search = parse_search(
        query, verdict=verdict, source=source, since=since, until=until, unlabelled=unlabelled
    )
    limit = limit or (1000 if as_csv or as_json else 50)
    with open_site(home) as site, site.database.reading() as connection:
        found = find_files(connection, search, limit)
        if as_json:
            records = [file_record(connection, file) for file in found.files]
            print_json({"files": records, "more": found.more})
        elif as_csv:
            _print_csv(found)
        elif query and len(found.files) == 1 and not found.more:
            print_record(file_record(connection, found.files[0]))
        elif found.files:
            print_files(found.files)
        else:
            say("No file matches.")
    if found.more:
        note(f"These are the first {limit:,}. --limit N gives more.")


def _print_csv(found: FileList) -> None:
    from agent.triage.files import FileSummary
    from vendor_kit.tables.write import write_csv

    def cell(value: object) -> object:
        return f"{value:%FT%TZ}" if isinstance(value, datetime) else value

    header = [field.name for field in fields(FileSummary)]
    write_csv(sys.stdout, header, (list(map(cell, astuple(file))) for file in found.files))
