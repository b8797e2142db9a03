"""Numbers and times, as people are shown them."""

from datetime import UTC, datetime


def moment(seconds: float) -> datetime:
    """A stored time, to the second and in UTC."""
    return datetime.fromtimestamp(int(seconds), UTC)


def counted(count: int, noun: str) -> str:
    """Such as "1 file" or "1,200 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
