"""The `seen` column, however its dates are spelled. A time without a zone is UTC."""

import re
import warnings
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

_DAY_AND_MONTH = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2(\d{4}|\d\d)\b")
_YEAR = re.compile(r"(?<![\d:])\d{4}(?![\d:])|\d[ -][A-Za-z]{3,}[ -]\d\d\b")
_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:[eE]\+?\d+)?")
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)


def day_comes_first(texts: Iterable[str]) -> bool | None:
    """Tell 31/01/2024 from 01/31/2024 by the first date that shows which it is."""
    for match in filter(None, map(_DAY_AND_MONTH.match, texts)):
        if int(match[3]) > 12:
            return False
        if int(match[1]) > 12 or match[2] == ".":
            return True
    return None


def unix_seconds(text: str, day_first: bool | None) -> int:
    """Raise ValueError with the reason if `text` is not one certain date."""
    moment = _moment(text, day_first)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _UNIX_EPOCH) // timedelta(seconds=1)


def _moment(text: str, day_first: bool | None) -> datetime:
    if _NUMBER.fullmatch(text):
        return _from_number(float(text))
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        pass
    if match := _DAY_AND_MONTH.match(text):
        if day_first is None and int(match[1]) != int(match[3]):
            raise ValueError("could have the day or the month first")
        if match[2] == "-" and len(match[4]) == 2:
            raise ValueError("could have the year first or last")
        moment = _spelled(text, bool(day_first))
        if moment.day != int(match[1 if day_first else 3]):
            raise ValueError("has its day and month in another order than the other rows")
        return moment
    if not _YEAR.search(text):
        raise ValueError("is not a date")
    return _spelled(text, False)


def _spelled(text: str, day_first: bool) -> datetime:
    from dateutil import parser

    try:
        with warnings.catch_warnings(action="error"):  # An unknown time zone only warns.
            return parser.parse(text[:100], dayfirst=day_first, default=_UNIX_EPOCH)
    except ValueError, OverflowError, Warning:
        raise ValueError("is not a date") from None


def _from_number(number: float) -> datetime:
    """Each unit has its own range of plausible values, and they do not overlap."""
    if 25_569 <= number < 73_051:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    if 19_700_101 <= number < 21_000_000:
        return _spelled(str(int(number)), False)
    for per_second in (1, 1e3, 1e6, 1e9):
        if 1e8 <= number / per_second < 4.2e9:
            return _UNIX_EPOCH + timedelta(seconds=number / per_second)
    raise ValueError("is not a date")
