"""What commands print: results on stdout; progress and notes on stderr."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer

from vendor_kit.common.progress import Progress, silent

JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")]


def share(value: float | None) -> float | None:
    """An option's callback."""
    if value is not None and not 0 < value < 1:
        raise typer.BadParameter("give a number between 0 and 1, such as 0.01 for 1%.")
    return value


def printable(text: object) -> str:
    """Spell out control characters and stray bytes, so a file's name cannot drive a terminal."""
    plain = str(text)
    if plain.isprintable():
        return plain
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in plain)


def say(line: object = "") -> None:
    """Print a line of the result."""
    print(printable(line))


def note(line: object) -> None:
    """Print a remark on stderr, apart from the result."""
    print(printable(line), file=sys.stderr)


def print_json(value: object) -> None:
    """Print one line. Records and dates may stand anywhere in `value`."""
    print(json.dumps(value, default=_jsonable, allow_nan=False))


def _jsonable(value: object) -> object:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, inf_nan_mode="null")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Align columns without wrapping or cutting, so hashes and paths can be copied."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Show one bar for the current step, if someone is watching."""
    if not sys.stderr.isatty():
        yield silent
        return
    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[count]}"),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        tasks: dict[str, progress.TaskID] = {}

        def report(step: str, done: int, total: int | None) -> None:
            if step not in tasks:
                while tasks:
                    bar.remove_task(tasks.popitem()[1])
                tasks[step] = bar.add_task(printable(step), total=total, count="")
            count = f"{done:,} of {total:,}" if total else f"{done:,}" if done else ""
            bar.update(tasks[step], completed=done, total=total, count=count)

        yield report


@contextmanager
def waiting(step: str) -> Iterator[None]:
    """Show that a step is under way, where its length is not known."""
    with progress_bar() as progress:
        progress(step, 0, None)
        yield
