"""The drift of a model on this site's scans."""

import time
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np

from agent.store import models, scans
from agent.store.database import Connection
from agent.store.site import Site
from vendor_kit.common.arrays import Floats
from vendor_kit.monitoring.alarm import (
    BASELINE_FILES,
    BASELINE_WEEKS,
    LEAST_FILES,
    Drift,
    DriftState,
    Verdicts,
    assess_drift,
)

_DAY = 86400
_WEEK = 7 * _DAY
_FIRST_MONDAY = 4 * _DAY
_SAMPLED_SCANS = 10_000  # of a busy week; enough to see the least change that counts


def site_drift(site: Site, model: int | None = None) -> Drift:
    """Of the active model, unless another is named. Weeks begin on Monday, in UTC."""
    with site.database.reading() as connection:
        number = models.active_number(connection) if model is None else model
        models.entry(connection, number)
        weeks = {start: _week(connection, number, start) for start in _mondays(connection, number)}
    return _assess(number, weeks)


def drift_state(connection: Connection) -> DriftState:
    """The state that `site_drift` gives the active model, from the few weeks that decide it."""
    number = models.active_number(connection)
    mondays = deque(_mondays(connection, number))
    weeks: dict[int, Floats] = {}
    while mondays and (
        len(weeks) < BASELINE_WEEKS or sum(map(len, weeks.values())) < BASELINE_FILES
    ):
        start = mondays.popleft()
        weeks[start] = _week(connection, number, start)
    judged = 0
    while mondays and judged < 2:
        start = mondays.pop()
        weeks[start] = _week(connection, number, start)
        judged += len(weeks[start]) >= LEAST_FILES and start + _WEEK <= time.time()
    return _assess(number, weeks).state


def _assess(model: int, weeks: dict[int, Floats]) -> Drift:
    days = np.repeat(np.array(list(weeks), "M8[s]"), [len(rows) for rows in weeks.values()])
    margins, flagged, reliable = np.concatenate([np.empty((0, 3)), *weeks.values()]).T
    # A kit without rows gives no reliability.
    known = None if np.isnan(reliable).any() else reliable == 1
    today = datetime.now(UTC).date()
    return assess_drift(model, Verdicts(days, margins, flagged == 1, known), today)


def _mondays(connection: Connection, model: int) -> Iterator[int]:
    """The start of each week in which the model scanned anything."""
    start = -(2**62)
    while (at := scans.first_since(connection, model, start + _WEEK)) is not None:
        start = int(at - _FIRST_MONDAY) // _WEEK * _WEEK + _FIRST_MONDAY
        yield start


def _week(connection: Connection, model: int, start: int) -> Floats:
    """A row for each distinct file, or in a busy week for every nth: margin, flagged, reliable."""
    nth = scans.count_between(connection, start, start + _WEEK) // _SAMPLED_SCANS
    while True:
        rows = scans.opinions_between(connection, model, start, start + _WEEK, nth)
        # The week may have been busy with the same few files.
        if nth <= 1 or len(rows) >= _SAMPLED_SCANS // 4:
            return np.array(rows, float).reshape(-1, 3)
        nth = min(nth // 2, nth * len(rows) // (_SAMPLED_SCANS // 2))
