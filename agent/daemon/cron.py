"""Crontab times, as cron reads them.

APScheduler's own reader counts days from Monday, and wants both day fields to match.
"""

from datetime import UTC, datetime

from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger

from vendor_kit.errors import InsituError

_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_SHORT = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}


class Cron:
    def __init__(self, trigger: OrTrigger) -> None:
        self._trigger = trigger

    def after(self, moment: float) -> float:
        """The first time that is later than `moment`."""
        start = datetime.fromtimestamp(int(moment) + 1, UTC)
        found: datetime | None = self._trigger.get_next_fire_time(None, start)
        return found.timestamp() if found else float("inf")


def parse_cron(text: str) -> Cron:
    """An empty text never fires."""
    if not (words := text.strip().lower()):
        return Cron(OrTrigger([]))
    try:
        minute, hour, day, month, weekday = _SHORT.get(words, words).split()
        days = {"day": day, "day_of_week": _weekdays(weekday)}
        both = day.startswith("*") or weekday.startswith("*")
        choices = [days] if both else [{key: value} for key, value in days.items()]
        return Cron(
            OrTrigger([CronTrigger(minute=minute, hour=hour, month=month, **c) for c in choices])
        )
    except ValueError as error:
        raise InsituError(
            f"schedule.cron is not a crontab time: {text!r} ({error}).",
            'Give minute, hour, day, month and weekday, such as "0 3 * * sun".',
        ) from error


def _weekdays(field: str) -> str:
    chosen: set[int] = set()
    for part in field.split(","):
        span, _, step = part.partition("/")
        ends = [
            _DAYS.index(d) if d in _DAYS else int(d) for d in span.replace("*", "0-6").split("-")
        ]
        first, last = ends[0], ends[-1] or (7 if ends[0] else 0)
        if len(ends) > 2 or not first <= last <= 7:
            raise ValueError(f"{part} names no days of the week")
        chosen.update(range(first, last + 1, int(step or 1)))
    return ",".join(sorted({_DAYS[day % 7] for day in chosen}))
