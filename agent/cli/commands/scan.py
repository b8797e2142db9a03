"""scan and score."""

import gc
import os
import signal
import sys
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from agent import Site, Verdict
from agent.cli.context import HomeOption, open_site, site_home
from vendor_kit.cli.terminal import JsonOption, note, print_json, progress_bar, say

app = typer.Typer()


def _line(verdict: Verdict, indent: str = "") -> str:
    details = []
    if verdict.source == "correction":
        details.append("by correction")
    if verdict.score is not None:
        details.append(f"score {verdict.score:.6f}, threshold {verdict.threshold:.6f}")
    if verdict.certified and verdict.verdict == "malicious":
        details.append("certified")
    if verdict.reliable is False and verdict.source == "model":
        details.append("unreliable")
    if verdict.reason:
        details.append(verdict.reason)
    return f"{indent}{verdict.verdict:<9}  {verdict.path}  ({'; '.join(details)})"


def _say(verdict: Verdict) -> None:
    """Below a container, each member that is not clean, with the hash to correct it by."""
    say(_line(verdict))
    for member in verdict.members:
        if member.verdict != "benign" and (member.sha256 or len(verdict.members) > 1):
            name = "  ".join(filter(None, (member.sha256, member.path))) or "the file itself"
            say(_line(replace(member, path=name), indent="  "))


def _print(verdict: Verdict, as_json: bool) -> None:
    try:
        print_json(verdict.as_dict()) if as_json else _say(verdict)
        sys.stdout.flush()  # a pipeline acts on each verdict as it comes
    except BrokenPipeError:
        # Typer would exit 1, which says that malware was found.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(128 + signal.SIGPIPE) from None


@app.command()
def scan(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files or folders.")],
    jobs: Annotated[int | None, typer.Option(min=1, max=256, help="Parallel parsers.")] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Judge files, and the programs inside mail and archives.

    Exits 1 if any is malicious, else 2 if any could not be judged.
    """
    gc.set_threshold(100_000)  # searching the libraries as they load would find no garbage
    counts: Counter[str] = Counter()
    with (
        Site(site_home(home), jobs=jobs) as site,
        progress_bar() as progress,
        closing(site.scan_all(paths)) as verdicts,
    ):
        for verdict in verdicts:
            _print(verdict, as_json)
            counts[verdict.verdict] += 1
            progress("Scanning", counts.total(), None)
    if counts.total() != 1:
        note(", ".join(f"{count} {word}" for word, count in sorted(counts.items())) or "No files.")
    raise typer.Exit(1 if counts["malicious"] else 2 if counts["error"] else 0)


@app.command()
def score(
    table: Annotated[Path, typer.Argument(metavar="TABLE")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="TABLE", help="The copy.")],
    model: Annotated[int | None, typer.Option(min=0, help="Default: the active model.")] = None,
    record: Annotated[
        bool,
        typer.Option("--record", help="Keep the rows as traffic for review, drift and the gate."),
    ] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy a table, adding the model's own `score`, `malicious` and `certified` to each row."""
    from agent.scanning.table_scores import score_table

    with open_site(home) as site, progress_bar() as progress:
        done = score_table(site, table, output, model, record, progress)
    if as_json:
        print_json(done)
    else:
        say(f"Model {done.model} flags {done.malicious} of {done.rows} rows. Wrote {output}.")
