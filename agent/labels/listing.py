"""Corrections as people look them up."""

import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from agent.store import corrections, files
from agent.store.corrections import LIVE, Correction, State
from agent.store.database import Connection
from vendor_kit.common.errors import InsituError
from vendor_kit.tables.sheet import shown
from vendor_kit.tables.words import LABEL_NAMES

# A standing correction is shown as what it does now.
_STATES = ("applied", "disputed", *(state.value for state in State if state != State.STANDING))


class Listed(NamedTuple):
    """A correction as `insitu label list` shows it."""

    id: int
    hash: str
    sha256: str | None
    label: str
    state: str
    author: str
    note: str
    source: str
    created: str
    path: str | None


def listed(
    connection: Connection,
    digests: Sequence[str] | None = None,
    state: str | None = None,
    author: str | None = None,
    source: str | None = None,
    *,
    ended: bool = False,
) -> list[Listed]:
    """Give the corrections that match all that is given, oldest first."""
    if state not in (None, *_STATES):
        raise InsituError(f"{shown(state)} is not a state.", f"Use one of {', '.join(_STATES)}.")
    states = tuple(State) if ended or state else LIVE
    names = None if digests is None else files.with_aliases(connection, digests)
    found = corrections.matching(connection, states, author, source, names)
    return described(connection, found, state)


def described(
    connection: Connection, found: Sequence[Correction], state: str | None = None
) -> list[Listed]:
    """Give each correction its file's path and what it does now; with `state`, only such ones."""
    paths = files.last_paths(connection, {c.sha256 for c in found if c.sha256})
    disputed = corrections.disputed(connection, {c.sha256 or c.digest for c in found})
    rows = []
    for c in found:
        now: str = c.state
        if c.state in (State.STANDING, State.WAITING):
            now = "applied" if c.sha256 in paths else "waiting"
            now = "disputed" if (c.sha256 or c.digest) in disputed else now
        if state in (None, now):
            created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(c.created_at))
            path = os.fsdecode(place) if (place := paths.get(c.sha256 or "")) else None
            label = LABEL_NAMES[c.label]
            rows.append(
                Listed(
                    c.id, c.digest, c.sha256, label, now, c.author, c.note, c.source, created, path
                )
            )
    return rows
