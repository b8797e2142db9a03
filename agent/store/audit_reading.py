"""List the audit log, and check its chain."""

import json
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, select

from agent.store import audit
from agent.store.schema import audit_log
from agent.store.system_log import Head
from vendor_kit.common.errors import InsituError

_IN_ORDER = select(audit_log).order_by(audit_log.c.number)
MOST_FAULTS = 100


@dataclass(frozen=True)
class Entry:
    """One entry of the audit log."""

    number: int
    at: datetime
    actor: str
    action: str
    detail: dict[str, Any]
    digest: str


@dataclass(frozen=True)
class Fault:
    """Something wrong with the audit log."""

    entry: int | None  # None if no entry is concerned
    reason: str


@dataclass(frozen=True)
class Verification:
    """What `insitu log verify` found."""

    intact: bool
    entries: int
    head: str
    heads_checked: int
    vouched_up_to: int  # the last entry that a given head agrees with
    faults: list[Fault]  # the first hundred


def entries(
    connection: Connection, action: str | None, actor: str | None, last: int | None
) -> Iterator[Entry]:
    """Oldest first."""
    query = select(audit_log)
    if action:
        query = query.where(audit_log.c.action == action.lower())
    if actor:
        query = query.where(audit_log.c.actor == actor)
    if last:
        query = select(query.order_by(audit_log.c.number.desc()).limit(last).subquery())
    for row in connection.execute(query.order_by("number")):
        try:
            at, detail = datetime.fromtimestamp(int(row.at), UTC), dict(json.loads(row.detail))
        except (ValueError, TypeError, OverflowError, OSError) as error:
            raise InsituError(
                f"Entry {row.number} of the log cannot be read.", "Run `insitu log verify`."
            ) from error
        yield Entry(row.number, at, row.actor, row.action, detail, row.digest)


def actions(connection: Connection) -> list[str]:
    """Each kind of action that the log holds."""
    return list(connection.scalars(select(audit_log.c.action).distinct().order_by("action")))


def verify(connection: Connection, witnessed: Iterable[Head] = ()) -> Verification:
    """`witnessed` are heads that were kept where the site's holder cannot change them."""
    awaited = deque(sorted(set(witnessed)))
    checked, count = len(awaited), 0
    faults: list[Fault] = []
    last, agreed, restored, diverged = Head(0, ""), 0, None, False
    for row in connection.execute(_IN_ORDER):
        found = list(_broken_link(last, row))
        last, count = Head(row.number, row.digest), count + 1
        restored = row.number if row.action == "restore" and not restored else restored
        while awaited and awaited[0].number <= row.number:
            if (head := awaited.popleft()) == last:
                agreed = row.number
                restored = restored if row.action == "restore" else None
            elif head.number == row.number and not diverged:
                # Every later head of that history differs too, and would say no more.
                diverged = True
                found.append(_divergence(head, agreed, restored))
        faults += found[: MOST_FAULTS - len(faults)]
    if awaited:
        span = _span(last.number + 1, awaited[-1].number)
        faults.append(Fault(last.number + 1, f"{span} removed from the end."))
    elif not count:
        faults.append(Fault(1, "Every entry was removed."))
    return Verification(not faults, count, str(last), checked, agreed, faults)


def _broken_link(before: Head, row: Row[Any]) -> Iterator[Fault]:
    if row.number > before.number + 1:
        yield Fault(before.number + 1, f"{_span(before.number + 1, row.number - 1)} removed.")
    elif row.digest != audit.digest_of(
        before.digest, row.number, row.at, row.actor, row.action, row.detail
    ):
        yield Fault(
            row.number, f"Entry {row.number} was changed or moved, or follows one that was."
        )


def _divergence(head: Head, agreed: int, restored: int | None) -> Fault:
    reason = f"Entry {head.number} is not the one whose head was given"
    if restored:
        return Fault(head.number, f"{reason}; entry {restored} says that a backup was restored.")
    since = f" after entry {agreed}" if 0 < agreed < head.number else ""
    return Fault(head.number, f"{reason}: the log was rewritten{since}.")


def _span(first: int, last: int) -> str:
    return f"Entry {first} was" if first == last else f"Entries {first} to {last} were"
