"""The drift of a model on this site's scans."""

import time
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np
from sqlalchemy import Connection, func, select

from agent.store import models
from agent.store.schema import scans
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
    earliest, start = (
        select(scans.c.at).where(scans.c.model == model).order_by(scans.c.at),
        -(2**62),
    )
    while (
        at := connection.scalar(earliest.where(scans.c.at >= start + _WEEK).limit(1))
    ) is not None:
        start = int(at - _FIRST_MONDAY) // _WEEK * _WEEK + _FIRST_MONDAY
        yield start


def _week(connection: Connection, model: int, start: int) -> Floats:
    """A row for each distinct file, or in a busy week for every nth: margin, flagged, reliable."""
    during = scans.c.at >= start, scans.c.at < start + _WEEK
    nth = connection.execute(select(func.count()).where(*during)).scalar_one() // _SAMPLED_SCANS
    verdicts = (
        select(scans.c.margin, scans.c.malicious, scans.c.reliable)
        .where(*during, scans.c.model == model)
        .group_by(scans.c.file_id + 0)  # the sum keeps SQLite on the index of times
    )
    while True:
        # Hashed, since ids follow the order of scanning, which can have a rhythm.
        sampled = scans.c.file_id * 2654435761 % 2**32 < 2**32 // max(nth, 1)
        rows = connection.execute(verdicts.where(sampled)).all()
        # The week may have been busy with the same few files.
        if nth <= 1 or len(rows) >= _SAMPLED_SCANS // 4:
            return np.array(list(map(tuple, rows)), float).reshape(-1, 3)
        nth = min(nth // 2, nth * len(rows) // (_SAMPLED_SCANS // 2))
