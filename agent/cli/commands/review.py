"""review."""

import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.context import HomeOption, actor, open_site
from vendor_kit.cli.terminal import JsonOption, note, print_json, print_table, say, waiting
from vendor_kit.common.errors import InsituError

if TYPE_CHECKING:
    from agent.store.site import Site
    from agent.triage.review import ReviewItem

app = typer.Typer()
_KEYS = "[b]enign  [m]alicious  [s]kip  [u]ndo  [q]uit"
_LABELS = {"b": 0, "m": 1}
_SAID = {"b": "labelled benign", "m": "labelled malicious", "s": "skipped", "u": "back one"}


@app.command()
def review(
    count: Annotated[int, typer.Option("--count", "-n", min=1, max=2000, help="Files.")] = 20,
    days: Annotated[int, typer.Option(min=1, max=36500, help="How far back to look.")] = 30,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="CSV", help="Write a sheet for `label import`."),
    ] = None,
    only_list: Annotated[bool, typer.Option("--list", help="Do not ask for labels.")] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the files most worth an analyst's label; in a terminal, label them."""
    from agent.triage.review import review_list

    if output and output.exists():
        raise InsituError(
            f"{output} exists, and may hold labels not yet imported.",
            "Remove it, or give a new name.",
        )
    with open_site(home) as site:
        with waiting("Scoring recent files"):
            items = review_list(site, count, days)
        if output:
            _write_sheet(output, items)
            note(f"Wrote {output}. Fill in its label column, then: insitu label import {output}")
        if as_json:
            print_json({"files": items})
        elif not items:
            say(f"Nothing scanned in the last {days} days needs a label.")
        elif output or only_list or not (sys.stdin.isatty() and sys.stdout.isatty()):
            print_table(
                ("sha256", "verdict", "score", "threshold", "why", "path"),
                (
                    (
                        i.sha256,
                        i.verdict,
                        f"{i.score:.3f}",
                        f"{i.threshold:.3f}",
                        i.reason,
                        i.path or "",
                    )
                    for i in items
                ),
            )
        else:
            _ask(site, items)


def _write_sheet(path: Path, items: Sequence[ReviewItem]) -> None:
    from vendor_kit.common.files import write_atomically
    from vendor_kit.tables.write import write_csv

    shown = ("path", "verdict", "score", "threshold", "model", "cluster_size", "reason")
    rows = ((item.sha256, "", "", *(getattr(item, key) for key in shown)) for item in items)
    text = io.StringIO()
    write_csv(text, ("sha256", "label", "note", *shown), rows)
    # The mark tells Excel that paths are UTF-8.
    write_atomically(path, text.getvalue().encode("utf-8-sig"))


def _ask(site: Site, items: Sequence[ReviewItem]) -> None:
    """Each label is stored as its key is pressed, and binds to that one file."""
    from agent.labels.corrections import submit, withdraw
    from agent.labels.decisions import Statement

    answers: list[str] = []
    while True:
        if len(answers) < len(items):
            _show(items[len(answers)], len(answers) + 1, len(items))
            key = _key(_KEYS if answers else _KEYS.replace("[u]ndo  ", ""))
        else:
            say()
            key = _key("That was the last.  [u]ndo  [q]uit")
        if key == "q":
            break
        with site.database.writing() as connection:
            if key in _LABELS:
                said = Statement(items[len(answers)].sha256, _LABELS[key], actor())
                submit(connection, [said], actor(), "review")
            if key != "u":
                answers.append(key)
            elif answers.pop() in _LABELS:
                withdraw(connection, [items[len(answers)].sha256], actor(), author=actor())
        say(f"  {_SAID[key]}")
    labelled = sum(key in _LABELS for key in answers)
    say(f"Labelled {labelled}." + (" `insitu retrain` learns from them." if labelled else ""))


def _show(item: ReviewItem, number: int, total: int) -> None:
    say()
    say(f"{number}/{total}  {item.path or '(no path)'}")
    say(f"  sha256   {item.sha256}")
    say(f"  verdict  {item.verdict}, score {item.score:.3f} (threshold {item.threshold:.3f})")
    say(f"  why      {item.reason}")


def _key(prompt: str) -> str:
    """One of the keys that `prompt` offers. Earlier typing is dropped, so none labels blindly."""
    say(f"  {prompt}")
    while True:
        try:
            key = typer.getchar().lower()
        except EOFError, KeyboardInterrupt:
            return "q"
        if not key:
            return "q"
        # Pasted text and arrow keys arrive as several characters at once, and match nothing.
        if f"[{key}]" in prompt:
            return key
