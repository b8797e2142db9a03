"""Score the rows of a table."""

import time
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection

from agent.scanning.classifier import Classifier, Scored
from agent.store import files
from agent.store.schema import scans
from agent.store.site import Site
from vendor_kit.common.progress import Progress
from vendor_kit.tables.read import read_batches, select_columns
from vendor_kit.tables.table import Table
from vendor_kit.tables.write import TableWriter


@dataclass(frozen=True)
class ScoredTable:
    rows: int
    malicious: int
    model: int
    threshold: float


def score_table(
    site: Site, source: Path, output: Path, number: int | None, record: bool, progress: Progress
) -> ScoredTable:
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
    records = [
        {
            "at": times[row],
            "file_id": files.touch(connection, name, None, now),
            "model": model,
            "margin": scored.margins[row],
            "malicious": scored.malicious[row],
            "reliable": scored.trust.reliable[row] if scored.trust else None,
        }
        for row, name in enumerate(files.add_table(connection, table, now))
    ]
    connection.execute(scans.insert(), records)
