"""Score the rows of a table."""

import time
from dataclasses import dataclass
from pathlib import Path

from agent.scanning.classifier import Classifier, Scored
from agent.store import files, scans
from agent.store.database import Connection
from agent.store.scans import ScanRecord
from agent.store.site import Site
from vendor_kit.common.progress import Progress
from vendor_kit.tables.read import read_batches, select_columns
from vendor_kit.tables.table import Table
from vendor_kit.tables.words import LABEL_NAMES
from vendor_kit.tables.write import TableWriter


@dataclass(frozen=True)
class ScoredTable:
    """How many rows a model scored and flagged."""

    rows: int
    malicious: int
    model: int
    threshold: float


def score_table(
    site: Site, source: Path, output: Path, number: int | None, record: bool, progress: Progress
) -> ScoredTable:
    """Copy a table with the model's opinion added. With `record`, the rows count as scans."""
    with site.database.reading() as connection:
        classifier = Classifier.load(site, connection, number)
    rows = malicious = 0
    with TableWriter(output) as writer:
        for table in read_batches([source], labelled=False):
            scored = classifier.score(select_columns(table, classifier.model.columns))
            verdicts = {"malicious": scored.malicious, "certified": scored.certified}
            writer.write(table, {"score": scored.scores, **verdicts})
            if record:
                with site.database.writing(durable=False) as connection:
                    named = files.named(table, classifier.model.columns)
                    _record(connection, named, scored, classifier.number)
            rows += len(table)
            malicious += int(scored.malicious.sum())
            progress("Scoring", rows, None)
    return ScoredTable(rows, malicious, classifier.number, classifier.model.threshold)


def _record(connection: Connection, table: Table, scored: Scored, model: int) -> None:
    """As if each row had been scanned, on the day it was `seen` or else now."""
    now = time.time()
    seen = table.seen.astype("datetime64[s]")
    times = [now if date != date else float(date.astype(int)) for date in seen]
    names = files.add_table(connection, table, now)
    reliable = scored.trust.reliable.tolist() if scored.trust else [None] * len(names)
    opinions = zip(scored.margins.tolist(), scored.malicious.tolist(), reliable, strict=True)
    paths = (path.encode(errors="backslashreplace") or None for path in table.path)
    records = [
        ScanRecord(name, at, path, model, *own, LABEL_NAMES[own[1]], "table")
        for name, at, path, own in zip(names, times, paths, opinions, strict=True)
    ]
    scans.record(connection, records, now)
