"""A sample of the test weeks, saved a week at a time so that a later run can go on from it."""

import hashlib
import heapq
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from vendor_kit.common.progress import Progress
from vendor_kit.features.columns import EXTRACTOR_VERSION
from vendor_kit.starter.published import FIRST_TEST_DAY
from vendor_kit.starter.weeks import WeekFile, training_weeks
from vendor_kit.tables.ember2024 import numbered_lines, parse_line
from vendor_kit.tables.table import UNLABELLED, as_table
from vendor_kit.tables.write import TableWriter

_SHA256 = re.compile(rb'"sha256"\s*:\s*"([0-9a-fA-F]{64})"')
_MOST_THREADS = 4
_STEP = "Sampling the weeks"


def sample_weeks(
    weeks: Sequence[WeekFile],
    rows: int,
    folder: Path,
    threads: int,
    note: Callable[[str], None],
    progress: Progress,
) -> list[Path]:
    """Tables in `folder` with about `rows` files in all, in the data set's own proportions."""
    whole = sum(week.kind.files_a_week for week in weeks)
    plan = {}
    for week in weeks:
        count = max(1, round(rows * week.kind.files_a_week / whole))
        key = hashlib.sha256(f"{week.version} {count} {EXTRACTOR_VERSION}".encode()).hexdigest()
        plan[folder / f"{week.kind.name}-{key[:16]}.parquet"] = week, count
    folder.mkdir(exist_ok=True)
    for stale in set(folder.iterdir()) - set(plan):
        stale.unlink()
    waiting = [path for path in plan if not path.exists()]
    if done := len(plan) - len(waiting):
        note(f"Keeping the samples of {done} of the {len(plan)} weekly files from an earlier run.")
    progress(_STEP, done, len(plan))
    # Threads are enough: most of the work is inflating, which runs without the GIL.
    with ThreadPoolExecutor(min(threads, _MOST_THREADS)) as pool:
        for remark in pool.map(lambda path: _save_sample(*plan[path], path), waiting):
            if remark:
                note(remark)
            progress(_STEP, done := done + 1, len(plan))
    return [path for path in plan if path.exists()]


def _save_sample(week: WeekFile, count: int, path: Path) -> str | None:
    """Gives a remark if some of the records drawn cannot be used."""
    with week.open() as stream:
        drawn = draw(numbered_lines(str(week), stream), count)
    parsed = [parse_line(str(week), number, line) for number, line in drawn]
    if not (rows := [row for row in parsed if row]):
        return f"Left out {week}: it has no PE records."
    table = as_table(rows)
    unseen = table.seen >= np.datetime64(FIRST_TEST_DAY)
    if 2 * unseen.sum() < len(table):
        raise training_weeks(f"Most records of {week} are undated or older than the test weeks")
    if len(kept := table.take(unseen & (table.labels != UNLABELLED))):
        with TableWriter(path) as writer:
            writer.write(kept)
    if len(kept) == len(drawn):
        return None
    return (
        f"Left out of the {len(drawn):,} drawn from {week}: {len(drawn) - len(rows):,} not PE,"
        f" {(~unseen).sum():,} not dated in the test weeks,"
        f" {unseen.sum() - len(kept):,} unlabelled."
    )


def draw(lines: Iterable[tuple[int, bytes]], count: int) -> list[tuple[int, bytes]]:
    """The numbered lines of `count` distinct files, chosen by their SHA-256 without parsing.

    The choice is as good as random, and depends on neither the lines' order nor their copies.
    """
    heap: list[tuple[bytes, int, bytes]] = []
    held = set()
    for number, line in lines:
        found = _SHA256.search(line)
        rank = hashlib.blake2b(found[1].lower() if found else line, digest_size=16).digest()
        if rank in held or (len(heap) == count and rank < heap[0][0]):
            continue
        held.add(rank)
        (heapq.heapreplace if len(heap) == count else heapq.heappush)(heap, (rank, number, line))
    return sorted((number, line) for _, number, line in heap)
