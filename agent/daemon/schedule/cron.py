"""Crontab times, as Debian's cron reads them, in the host's time zone."""

import math
import re
from dataclasses import dataclass
from datetime import datetime

from cronsim import CronSim, CronSimError
from tzlocal import get_localzone

from vendor_kit.common.errors import InsituError

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Cron:
    """Five crontab fields, or none for never."""

    expression: str

    def after(self, moment: float) -> float:
        """The first time that is later than `moment`."""
        if not self.expression:
            return math.inf
        times = CronSim(self.expression, datetime.fromtimestamp(moment, get_localzone()))
        # In the hour that autumn repeats, the next time on the clock can be one already past.
        return next((due for time in times if (due := time.timestamp()) > moment), math.inf)


def parse_cron(text: str) -> Cron:
    """An empty text never fires."""
    words = text.strip().lower()
    # A range of days may end on Sunday, which is then the seventh.
    cron = Cron(re.sub(r"(?<!sun)(?<!0)-(?:sun|0)\b(?=\S*$)", "-7", _NICKNAMES.get(words, words)))
    try:
        if len(cron.expression.split()) not in (0, 5):  # a sixth would be read as seconds
            raise CronSimError("Wrong number of fields")
        cron.after(0)
    except CronSimError as error:
        raise InsituError(
            f"schedule.cron is not a crontab time: {text!r} ({str(error).lower()}).",
            'Give minute, hour, day, month and weekday, such as "0 3 * * sun", or "@weekly".',
        ) from error
    return cron
