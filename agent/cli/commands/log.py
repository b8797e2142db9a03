"""log and log verify."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.context import HomeOption, open_site, pass_on_home, site_home
from vendor_kit.cli.terminal import JsonOption, note, print_json, say, waiting
from vendor_kit.common.errors import InsituError

if TYPE_CHECKING:
    from agent.store.system_log import Head

MAX_HEADS = 1_000_000
MAX_HEADS_CHARACTERS = 1 << 30
_LONGEST_LINE = 1 << 20
_DIGEST = re.compile(":[0-9a-fA-F]{64}")
_FEWER = "Give only insitu's lines, such as those of `journalctl -t insitu --since DATE`."

app = typer.Typer()
log = typer.Typer()
app.add_typer(log, name="log")


@log.callback(invoke_without_command=True)
def list_entries(
    context: typer.Context,
    last: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=2**62, help="Only the last N.")
    ] = None,
    action: Annotated[str | None, typer.Option(help="Only this action, such as approve.")] = None,
    actor: Annotated[str | None, typer.Option(metavar="NAME", help="Only by NAME.")] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """List every change made to the site, oldest first."""
    if context.invoked_subcommand:
        pass_on_home(home)
        context.obj = as_json
        return
    from agent.store.audit_reading import actions, entries

    with open_site(home) as site, site.database.reading() as connection:
        if action and action.lower() not in (known := actions(connection)):
            note(f"No entry has the action {action}. The log holds: {', '.join(known)}.")
        for entry in entries(connection, action, actor, last):
            if as_json:
                print_json({**vars(entry), "at": f"{entry.at:%FT%TZ}"})
                continue
            detail = " ".join(
                f"{key}={json.dumps(value, ensure_ascii=False)}"
                for key, value in entry.detail.items()
                if value not in ("", None)
            )
            say(f"{entry.number:>4}  {entry.at:%FT%TZ}  {entry.actor}  {entry.action}  {detail}")


@log.command()
def verify(
    context: typer.Context,
    head: Annotated[
        list[str] | None,
        typer.Option(metavar="N:DIGEST", help="A head from the system log or a report."),
    ] = None,
    heads: Annotated[
        typer.FileText | None,
        typer.Option(
            metavar="FILE",
            errors="replace",
            help="Text with heads in it, such as `journalctl -t insitu`; - is standard input.",
        ),
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check that no entry was changed, removed or moved, and nothing done unlogged. Else exit 1."""
    from agent.backup.ledger import verify_log

    as_json = context.obj or as_json
    witnessed = _witnessed(head or [], heads, site_home(home))
    with open_site(home) as site, site.database.reading() as connection, waiting("Verifying"):
        result = verify_log(connection, witnessed)
    if as_json:
        print_json(result)
    elif result.intact:
        say(f"The log is intact up to its head, {result.head}")
        if result.heads_checked:
            say(f"Every head given agrees. They vouch for entries 1 to {result.vouched_up_to}.")
        else:
            note("A removed tail or a rewritten log shows only against --head or --heads.")
    else:
        for fault in result.faults:
            say(fault.reason)
        say("Verification failed. Keep a copy of the site, and compare it with a backup.")
    raise typer.Exit(0 if result.intact else 1)


def _witnessed(given: list[str], text: typer.FileText | None, home: Path) -> set[Head]:
    from agent.store.system_log import heads_in

    witnessed: set[Head] = set()
    for one in given:
        if not (found := set(heads_in([one], home))):
            raise InsituError(f"{one} is not a head.", "Give a number, a colon and 64 hex digits.")
        witnessed |= found
    if text:
        heads = heads_in(_lines_with_heads(text), home)
        found = set(islice(heads, MAX_HEADS))
        if next(heads, None):
            raise InsituError(f"{text.name} holds more than {MAX_HEADS:,} heads.", _FEWER)
        if not found:
            raise InsituError(
                f"{text.name} holds no head of the site in {home.resolve()}.",
                "Give the output of `journalctl -t insitu` as UTF-8, or one head with --head.",
            )
        witnessed |= found
    return witnessed


def _lines_with_heads(text: typer.FileText) -> Iterator[str]:
    total = 0
    while block := text.read(_LONGEST_LINE):
        block += (rest := text.readline(_LONGEST_LINE))
        if len(rest) == _LONGEST_LINE:
            raise InsituError(f"{text.name} has a line of more than 1 MiB.", _FEWER)
        if (total := total + len(block)) > MAX_HEADS_CHARACTERS:
            raise InsituError(f"{text.name} is more than 1 GiB of text.", _FEWER)
        if _DIGEST.search(block):
            yield from filter(_DIGEST.search, block.split("\n"))
