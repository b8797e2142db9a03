"""From claims to corrections: read and parse everything first, then store all of it or none."""

import hashlib
import os
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from agent.labels.corrections import step_of, submit
from agent.labels.decisions import ACCEPTED, Statement, StatementOutcome, StatementResult
from agent.labels.formats import (
    Claim,
    ExportWarning,
    FileClaim,
    HashClaim,
    PassedOver,
    VectorClaims,
)
from agent.labels.formats.claims import NOT_PE
from agent.scanning.workers import extractor_pool
from agent.store import files, kits, models
from agent.store.database import Connection
from agent.store.dialects import large_import
from agent.store.site import Site
from vendor_kit.common.errors import InsituError
from vendor_kit.common.progress import Progress, silent
from vendor_kit.features.pool import ExtractorPool
from vendor_kit.features.result import Extraction
from vendor_kit.features.samples import NotPE, UnreadableSample, read_sample
from vendor_kit.tables.table import Table
from vendor_kit.tables.words import LABEL_NAMES


@dataclass(frozen=True)
class ImportOptions:
    """`author` and `note` serve the rows that have none. For `afresh`, see `decisions.plan`."""

    actor: str
    author: str
    source: str
    note: str = ""
    afresh: bool = False
    dry_run: bool = False
    one_author: bool = False  # every row is `author`'s, who may not speak for others


class RowResult(NamedTuple):
    """What became of one row. `where` names the row, the member or the file."""

    where: str
    result: StatementResult
    hash: str | None
    label: str | None
    reason: str


@dataclass(frozen=True)
class Imported:
    """A result for each row, and `warnings` about the export as a whole."""

    rows: list[RowResult]
    warnings: list[str] = field(default_factory=list)
    step: int | None = None  # by which it can be undone, if it recorded anything

    def counts(self) -> dict[str, int]:
        """`accepted` is the rows that became corrections: applied, waiting or disputed."""
        counts = Counter(row.result for row in self.rows)
        accepted = sum(counts[result] for result in ACCEPTED)
        return {"accepted": accepted} | {result.value: counts[result] for result in StatementResult}


@dataclass(frozen=True)
class _Sample:
    where: str
    label: int
    digests: files.Digests
    size: int
    path: bytes | None
    extraction: Extraction | None  # None if the site has it already
    caveat: str


@dataclass
class _Gathered:
    # Where each row is, and its statement with a caveat, or else the reason why it has none.
    rows: list[tuple[str, Statement | None, str]] = field(default_factory=list)
    samples: list[_Sample] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


_Ready = HashClaim | VectorClaims | PassedOver | ExportWarning


def kit_columns(site: Site) -> tuple[str, ...]:
    """The features that the next retrain will need."""
    with site.database.reading() as connection:
        kit = kits.current(connection)
        base = next(m for m in models.entries(connection) if m.kit_id == kit.id)
    return models.load(site, base).columns


def import_claims(
    site: Site, claims: Iterable[Claim], order: ImportOptions, progress: Progress = silent
) -> Imported:
    """Store what the claims say in one transaction, or in a dry run only say what would happen."""
    gathered = _gather(site, claims, order, progress)
    statements = [statement for _, statement, _ in gathered.rows if statement]
    with site.database.writing() as connection, large_import(connection, keep=not order.dry_run):
        _remember(connection, gathered)
        outcomes = submit(
            connection,
            statements,
            order.actor,
            order.source,
            afresh=order.afresh,
            logged=not order.dry_run,
        )
        step = None if order.dry_run else step_of(connection, outcomes, order.actor)
    return Imported(list(_results(gathered, iter(outcomes))), gathered.warnings, step)


def _results(gathered: _Gathered, outcomes: Iterator[StatementOutcome]) -> Iterator[RowResult]:
    for where, statement, remark in gathered.rows:
        if statement is None:
            yield RowResult(where, StatementResult.PASSED_OVER, None, None, remark)
        else:
            result, sha256, reason = next(outcomes)
            reason = f"{reason}; {remark}" if reason and remark else reason or remark
            label = LABEL_NAMES[statement.label]
            yield RowResult(where, result, sha256 or statement.digest, label, reason)


def _remember(connection: Connection, gathered: _Gathered) -> None:
    now = time.time()
    for sample in gathered.samples:
        if sample.extraction:
            new = files.NewFile(sample.digests, sample.size, sample.extraction)
            files.add(connection, [(new, now)])
            files.touch(connection, sample.digests.sha256, sample.path, now)
    while gathered.tables:
        files.add_table(connection, gathered.tables.pop(0), now)


def _gather(
    site: Site, claims: Iterable[Claim], order: ImportOptions, progress: Progress
) -> _Gathered:
    gathered = _Gathered()

    def state(where: str, digest: str, label: int, author: str, note: str, caveat: str) -> None:
        author, note = author or order.author, note or order.note
        if order.one_author and author != order.author:
            author, note = order.author, f"According to {author}. {note}"
        statement = Statement(digest, label, author, note)
        gathered.rows.append((where, statement, caveat))

    for count, item in enumerate(_with_files_read(site, claims)):
        if isinstance(item, HashClaim):
            state(item.where, item.digest, item.label, item.author, item.note, "")
        elif isinstance(item, PassedOver):
            gathered.rows.append((item.where, None, item.reason))
        elif isinstance(item, ExportWarning):
            gathered.warnings.append(item.message)
        elif isinstance(item, _Sample):
            gathered.samples.append(item)
            state(item.where, item.digests.sha256, item.label, "", "", item.caveat)
        else:
            table = files.named(item.table, item.kit_columns)
            gathered.tables.append(table)
            labels = table.labels.tolist()
            for row in zip(item.where, table.sha256, labels, item.authors, item.notes, strict=True):
                state(*row, "")
        if count % 1000 == 0 or not isinstance(item, HashClaim | PassedOver):
            progress("Reading", len(gathered.rows), None)
    return gathered


def _with_files_read(site: Site, claims: Iterable[Claim]) -> Iterator[_Ready | _Sample]:
    """Keep the claims' order, while a few files at a time are hashed and parsed."""
    pending: deque[_Ready | Future[_Sample | PassedOver]] = deque()
    with extractor_pool(site.settings.scan) as pool, ThreadPoolExecutor(pool.jobs) as threads:

        def oldest() -> _Ready | _Sample:
            item = pending.popleft()
            return item.result() if isinstance(item, Future) else item

        for claim in claims:
            pending.append(
                threads.submit(_sample, site, pool, claim)
                if isinstance(claim, FileClaim)
                else claim
            )
            if len(pending) > 4 * pool.jobs:
                yield oldest()
        while pending:
            yield oldest()


def _oversized(claim: FileClaim, path: Path, reason: str) -> _Sample:
    """Too large to parse, but its hash can still be corrected."""
    with path.open("rb") as stream:
        digests = files.Digests.of_pieces(iter(partial(stream.read, 1 << 20), b""))
        size = stream.tell()
    place, unparsed = os.fsencode(path.absolute()), Extraction(None, error=reason)
    caveat = f"not trained on: {reason}"
    return _Sample(claim.where, claim.label, digests, size, place, unparsed, caveat)


def _sample(site: Site, pool: ExtractorPool, claim: FileClaim) -> _Sample | PassedOver:
    data, path = claim.content, None
    if isinstance(data, Path):
        file = data
        path = os.fsencode(data.absolute())
        try:
            data = read_sample(data, pool.limits.max_file_bytes)
        except NotPE:
            return PassedOver(claim.where, NOT_PE)
        except UnreadableSample as fault:
            with suppress(OSError, ValueError):
                if file.is_file() and file.stat().st_size > pool.limits.max_file_bytes:
                    return _oversized(claim, file, fault.reason)
            return PassedOver(claim.where, fault.reason)
    digests = files.Digests.of(data, hashlib.sha256(data).hexdigest())
    with site.database.reading() as connection:
        if kits.current(connection).extractor_version is None:
            raise InsituError(
                "This site's kit is for vectors only, so it cannot learn from files.",
                "Import a table with the kit's features.",
            )
        known = files.extracted(connection, digests.sha256)
    extraction = known or pool.extract(data)
    caveat = ""
    if extraction.cut or extraction.vector is None:
        caveat = f"not trained on: {'it is cut short' if extraction.cut else extraction.error}"
    new = None if known else extraction
    return _Sample(claim.where, claim.label, digests, len(data), path, new, caveat)
