"""Refuse a bad output path before the work, not after it."""

from collections.abc import Iterable
from pathlib import Path

from vendor_kit.errors import InsituError


def check_output(output: Path, inputs: Iterable[Path]) -> None:
    """An input that is a folder keeps all that lies under it from being replaced."""
    if not output.parent.is_dir() or (output.exists() and not output.is_file()):
        raise InsituError(f"Cannot write {output}.", "Name a file in a folder that exists.")
    target = output.resolve()
    for path in inputs:
        if target == path.resolve():
            raise InsituError(f"{output} is also an input.", "Give the output another name.")
        if path.resolve() in target.parents and target.exists():
            raise InsituError(f"{output} belongs to {path}.", "Write it to another folder.")
