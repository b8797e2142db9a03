"""Find files. Each query follows an index in its answer's order, and stops when it has enough.

Without a name or a channel, the file that was seen last comes first. With one, the file that
most lately appeared under it does. Files whose hash begins with the text come before all others.
"""

import heapq
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, product
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, exists, or_, select, true

from agent.store import path_index
from agent.store.corrections import Corrected
from agent.store.dialects import among
from agent.store.schema import files, sightings
from vendor_kit.common.arrays import Flags

VERDICTS = ("malicious", "benign", "error", "skipped", "unscanned")
_HASH_PREFIX = re.compile("[0-9a-f]{4,64}")
_FEW_FILES = 500
_MOST_ALLOWED = 200_000
_SIGHTINGS_AT_ONCE = 256


@dataclass(frozen=True)
class Search:
    """`since` and `until` bound when a file was last seen, and `verdict` is after corrections."""

    text: str = ""
    verdict: str | None = None
    corrected: tuple[Corrected, ...] = tuple(Corrected)
    channel: str | None = None
    since: float | None = None
    until: float | None = None
    cluster: int | None = None
    clustered_by: float | None = None  # only files that were in a cluster by this time


def final_verdict(verdict: str, corrected: int) -> str:
    """A correction decides, and a disputed file alerts."""
    if corrected == Corrected.NO:
        return verdict
    return "benign" if corrected == Corrected.BENIGN else "malicious"


def find(connection: Connection, search: Search, most: int, skip: int = 0) -> list[Any]:
    """Whole rows of `files`."""
    ids = list(islice(_distinct(_ids(connection, search, skip + most)), skip, skip + most))
    rows = {row.id: row for row in connection.execute(select(files).where(among(files.c.id, ids)))}
    return [rows[id_] for id_ in ids]


def with_sha256(connection: Connection, names: Iterable[str]) -> Sequence[Any]:
    """Whole rows, the latest first."""
    named = select(files).where(among(files.c.sha256, names))
    return connection.execute(named.order_by((files.c.last_seen + 0).desc())).all()


def with_name(connection: Connection, name: str, most: int) -> list[Any]:
    """Files that were seen under this very name, in any folder or container."""
    text = path_index.folded(name)
    ends = (sightings.c.folded == text) | or_(
        *(sightings.c.folded.endswith(mark + text, autoescape=True) for mark in "/\\!")
    )
    ids = _sighted(connection, path_index.candidates(connection, text), ends)
    chosen = among(files.c.id, islice(_distinct(ids), most))
    return list(connection.execute(select(files).where(chosen)))


def _distinct(ids: Iterator[int]) -> Iterator[int]:
    met = set()
    for id_ in ids:
        if id_ not in met:
            met.add(id_)
            yield id_


def _states(search: Search) -> list[tuple[Corrected, str]] | None:
    """The pairs of `corrected` and `verdict` that match, or None if all do."""
    pairs = [
        (corrected, verdict)
        for corrected, verdict in product(search.corrected, VERDICTS)
        if search.verdict in (None, final_verdict(verdict, corrected))
    ]
    return None if len(pairs) == len(Corrected) * len(VERDICTS) else pairs


def _bounds(search: Search) -> list[ColumnElement[bool]]:
    bounds = []
    if search.since is not None:
        bounds.append(files.c.last_seen >= search.since)
    if search.until is not None:
        bounds.append(files.c.last_seen < search.until)
    if search.cluster is not None:
        bounds.append(files.c.cluster_id == search.cluster)
    if search.clustered_by is not None:
        bounds.append(files.c.clustered_at <= search.clustered_by)
    return bounds


def _file_matches(search: Search) -> list[ColumnElement[bool]]:
    """For files that were reached by another index. The sum keeps SQLite off that of verdicts."""
    conditions, corrected = _bounds(search), files.c.corrected + 0
    if (states := _states(search)) is not None:
        decided = {c.value for c, _ in states if c != Corrected.NO}
        own = [verdict for c, verdict in states if c == Corrected.NO]
        uncorrected = (corrected == Corrected.NO.value) & files.c.verdict.in_(own)
        conditions.append(corrected.in_(decided) | uncorrected)
    return conditions


def _ids(connection: Connection, search: Search, most: int) -> Iterator[int]:
    text = path_index.folded(search.text.strip())
    if not text and not search.channel:
        return _latest(connection, search, most)
    wanted: list[ColumnElement[bool]] = []
    if search.channel:
        wanted.append(sightings.c.channel == search.channel)
    of_file = _file_matches(search)
    by_hash = _by_hash(connection, text, of_file, wanted, most)
    if text:
        wanted.append(sightings.c.folded.contains(text, autoescape=True))
    # A common name with a rare verdict is best found from the verdict.
    if of_file and len(few := list(_latest(connection, search, _FEW_FILES))) < _FEW_FILES:
        its = select(sightings.c.id).where(among(sightings.c.file_id, few))
        return chain(by_hash, _sighted(connection, iter([sightings.c.id.in_(its)]), *wanted))
    if of_file:
        wanted.append(exists().where(files.c.id == sightings.c.file_id, *of_file))
    stretches = path_index.candidates(
        connection, text, lambda: _sightings_allowed(connection, search) if of_file else None
    )
    if search.channel and _is_rare(connection, search.channel):
        stretches = iter([true()])  # the index of channels leads to its few sightings
    return chain(by_hash, _sighted(connection, stretches, *wanted))


def _sightings_allowed(connection: Connection, search: Search) -> Flags | None:
    """Marks the ids whose file matches, and ends with an unmarked one. None if too many do."""
    theirs = select(sightings.c.id).join_from(files, sightings).where(*_bounds(search))
    ids: list[int] = []
    for stretch in _state_stretches(search):
        ids += connection.scalars(theirs.where(stretch).limit(_MOST_ALLOWED - len(ids))).all()
    if len(ids) == _MOST_ALLOWED:
        return None
    marks = np.zeros(max(ids, default=0) + 2, bool)
    marks[ids] = True
    return marks


def _state_stretches(search: Search) -> list[ColumnElement[bool]]:
    """Each state has its own stretch of the index."""
    states = _states(search)
    if states is None and search.cluster is None:
        return [true()]
    return [
        (files.c.corrected == corrected.value) & (files.c.verdict == verdict)
        for corrected, verdict in (product(Corrected, VERDICTS) if states is None else states)
    ]


def _is_rare(connection: Connection, channel: str) -> bool:
    its = select(sightings.c.id).where(sightings.c.channel == channel)
    return connection.scalar(its.limit(1).offset(_FEW_FILES)) is None


def _latest(connection: Connection, search: Search, most: int) -> Iterator[int]:
    """Heeds neither text nor channel."""
    newest = select(files.c.last_seen, files.c.id).where(*_bounds(search))
    newest = newest.order_by(files.c.last_seen.desc(), files.c.id.desc()).limit(most)
    runs = [
        list(map(tuple, connection.execute(newest.where(stretch))))
        for stretch in _state_stretches(search)
    ]
    return (id_ for _, id_ in islice(heapq.merge(*runs, reverse=True), most))


def _by_hash(
    connection: Connection,
    text: str,
    of_file: Sequence[ColumnElement[bool]],
    of_sighting: Sequence[ColumnElement[bool]],
    most: int,
) -> list[int]:
    if not _HASH_PREFIX.fullmatch(text):
        return []
    rest = select(files.c.id).where(*of_file)
    if of_sighting:
        rest = rest.where(exists().where(sightings.c.file_id == files.c.id, *of_sighting))
    return [
        id_
        for column in (files.c.sha256, files.c.sha1, files.c.md5)
        for id_ in connection.scalars(
            rest.where(column >= text, column < f"{text}g").order_by(column).limit(most)
        )
    ]


def _sighted(
    connection: Connection, stretches: Iterator[ColumnElement[bool]], *wanted: ColumnElement[bool]
) -> Iterator[int]:
    """The file of each sighting that is wanted, the newest sighting first."""
    newest = select(sightings.c.id, sightings.c.file_id).where(*wanted)
    newest = newest.order_by(sightings.c.id.desc()).limit(_SIGHTINGS_AT_ONCE)
    for stretch in stretches:
        query = newest.where(stretch)
        while rows := connection.execute(query).all():
            yield from (row.file_id for row in rows)
            if len(rows) < _SIGHTINGS_AT_ONCE:
                break
            query = newest.where(stretch, sightings.c.id < rows[-1].id)
