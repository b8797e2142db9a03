"""Refuse a bad output path before the work, not after it."""

from collections.abc import Iterable
from pathlib import Path

from vendor_kit.common.errors import InsituError
from vendor_kit.kit.kit_file import is_kit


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


def check_kit_output(output: Path, inputs: Iterable[Path]) -> None:
    """A kit may replace only another kit."""
    check_output(output, inputs)
    if output.exists() and output.stat().st_size and not is_kit(output):
        raise InsituError(f"{output} exists and is not a kit.", "Give the kit another name.")
