"""How long work tells its caller where it is."""

from collections.abc import Callable

# The step's name, units done, and units in all (None if unknown).
Progress = Callable[[str, int, int | None], None]


def silent(step: str, done: int, total: int | None) -> None:
    """Report nothing."""
