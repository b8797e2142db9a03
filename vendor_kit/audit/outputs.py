"""Refuse a bad output path before the work, not after it."""

from collections.abc import Iterable
from pathlib import Path

from vendor_kit.errors import InsituError


def check_output(output: Path, inputs: Iterable[Path]) -> None:
    if output.is_dir() or not output.parent.is_dir():
        raise InsituError(f"Cannot write {output}.", "Name a file in a folder that exists.")
    target = output.resolve()
    if any(target == path.resolve() for path in inputs):
        raise InsituError(f"{output} is also an input.", "Give the output another name.")
