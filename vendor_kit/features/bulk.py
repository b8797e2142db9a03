"""Extract many files at once, in order, on this machine or on a Dask cluster."""

import hashlib
import threading
from collections import OrderedDict, deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from vendor_kit.features.pool import ExtractorPool, Limits
from vendor_kit.features.result import Extraction
from vendor_kit.features.samples import NotPE, UnreadableSample, read_sample

_REMEMBERED = 10_000  # 100 MB of vectors
_FILES_A_TASK = 16
_BATCH_BYTES = 2 << 20


@dataclass(frozen=True)
class FileResult:
    """What came of one path."""

    path: Path
    sha256: str = ""
    extraction: Extraction | None = None  # None: the file is not a Windows program


Results = Generator[FileResult]


class FileExtractor:
    """Reads, hashes and parses files, but not those whose hash it has lately seen."""

    def __init__(self, pool: ExtractorPool) -> None:
        self._pool = pool
        self._known: OrderedDict[str, Extraction] = OrderedDict()
        self._lock = threading.Lock()

    def extract(self, paths: Iterable[Path]) -> list[FileResult]:
        """A result for each path. Small files go to the parser together."""
        results: list[FileResult] = []
        unparsed: dict[str, bytes] = {}
        parsed: dict[str, Extraction] = {}
        for path in paths:
            results.append(self._read(path, unparsed))
            if sum(map(len, unparsed.values())) > _BATCH_BYTES:
                parsed |= self._parse(unparsed)
        parsed |= self._parse(unparsed)
        return [replace(r, extraction=parsed.get(r.sha256, r.extraction)) for r in results]

    def _read(self, path: Path, unparsed: dict[str, bytes]) -> FileResult:
        try:
            data = read_sample(path, self._pool.limits.max_file_bytes)
        except NotPE:
            return FileResult(path)
        except UnreadableSample as error:
            return FileResult(path, extraction=Extraction(None, error=error.reason))
        sha256 = hashlib.sha256(data).hexdigest()
        if not (known := self._known.get(sha256)):
            unparsed[sha256] = data
        return FileResult(path, sha256, known)

    def _parse(self, unparsed: dict[str, bytes]) -> dict[str, Extraction]:
        """Empties `unparsed`."""
        extractions = self._pool.extract_batch([*unparsed.values()]) if unparsed else []
        parsed = dict(zip(unparsed, extractions, strict=True))
        unparsed.clear()
        with self._lock:
            self._known.update((name, found) for name, found in parsed.items() if not found.error)
            while len(self._known) > _REMEMBERED:
                self._known.popitem(last=False)
        return parsed


def extract_locally(paths: Iterable[Path], jobs: int, limits: Limits) -> Results:
    """A result for each path, in order, from `jobs` parsers on this host."""
    # The pool closes first, so that an interruption does not wait for a slow file.
    with ThreadPoolExecutor(jobs + 1) as threads, ExtractorPool(jobs, limits) as pool:
        extractor = FileExtractor(pool)
        try:
            futures = (threads.submit(extractor.extract, batch) for batch in _batches(paths))
            for future in _started_ahead(futures, 16 * jobs):
                yield from future.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


def extract_on_cluster(paths: Iterable[Path], client: Any, limits: Limits) -> Results:
    """The workers read the files themselves. Dask repeats the tasks of a worker that dies."""
    tasks = (
        (batch, client.submit(_task, Path.cwd(), batch, limits, pure=False))
        for batch in _batches(paths)
    )
    for batch, future in _started_ahead(tasks, 16 * max(sum(client.nthreads().values()), 4)):
        for path, result in zip(batch, future.result(), strict=True):
            yield replace(result, path=path)


def _task(directory: Path, paths: list[Path], limits: Limits) -> list[FileResult]:
    extractor = _thread_extractor(threading.get_ident(), limits)
    return extractor.extract(directory / path for path in paths)


@cache
def _thread_extractor(thread: int, limits: Limits) -> FileExtractor:
    """Kept between tasks. Its parser ends when the Dask worker does."""
    return FileExtractor(ExtractorPool(1, limits))


def _batches(paths: Iterable[Path]) -> Iterator[list[Path]]:
    """They start small, so that a few large files still spread over all parsers."""
    remaining, taken = iter(paths), 0
    while batch := list(islice(remaining, min(taken // 16 + 1, _FILES_A_TASK))):
        taken += len(batch)
        yield batch


def _started_ahead[Item](work: Iterable[Item], distance: int) -> Iterator[Item]:
    """Draw `distance` items ahead of the consumer, and no further."""
    waiting: deque[Item] = deque()
    for item in work:
        waiting.append(item)
        if len(waiting) > distance:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()
