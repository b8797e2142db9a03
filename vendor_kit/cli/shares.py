"""Shares that may be unknown, in words."""


def percent(share: float | None, places: int = 0) -> str:
    """A share as a percentage, or n/a."""
    return "n/a" if share is None else f"{share:.{places}%}"
