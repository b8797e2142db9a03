"""File to verdict. Safe to call from many threads."""

import hashlib
import os
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from sqlalchemy import Connection

from agent.scanning.judge import Judge
from agent.scanning.verdict import Verdict, Word, final
from agent.store import corrections, files, models
from agent.store.schema import scans
from agent.store.site import Site
from vendor_kit.errors import InsituError
from vendor_kit.features.pool import ExtractorPool
from vendor_kit.features.result import Extraction
from vendor_kit.features.samples import NotPE, UnreadableSample, read_sample

_NOT_PE = "The file does not begin with MZ"
_RECORD_SCAN = scans.insert()


class Scanner:
    """Each scan reads the active model and the corrections anew, so changes apply at once."""

    def __init__(self, site: Site, pool: ExtractorPool) -> None:
        self._site = site
        self._pool = pool
        self._loading = threading.Lock()
        self._judge: Judge | None = None
        self.max_bytes = site.settings.scan.max_file_mib << 20
        with site.database.reading() as connection:
            self.judge(connection)

    def judge(self, connection: Connection) -> Judge:
        """The active model."""
        number = models.active_number(connection)
        with self._loading:
            if self._judge is None or self._judge.number != number:
                judge = Judge.load(self._site, connection, number)
                if judge.places is None:
                    raise InsituError(
                        "This site's kit is for vectors only, so it cannot scan files.",
                        "Use `insitu score TABLE`, and `insitu label import TABLE` to correct it.",
                    )
                self._judge = judge
            return self._judge

    def scan_paths(self, paths: Iterable[Path], jobs: int) -> Iterator[Verdict]:
        """In the order given. One thread more than workers keeps every worker busy."""
        threads = ThreadPoolExecutor(jobs + 1)
        pending: deque[Future[Verdict]] = deque()
        try:
            for path in paths:
                pending.append(threads.submit(self.scan_path, path))
                while pending and (pending[0].done() or len(pending) > 64 * jobs):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            threads.shutdown(cancel_futures=True)

    def scan_path(self, path: Path) -> Verdict:
        try:
            return self.scan_bytes(read_sample(path, self.max_bytes), str(path))
        except NotPE:
            return self.unjudged(str(path), "skipped", _NOT_PE)
        except UnreadableSample as fault:
            return self.unjudged(str(path), "error", fault.reason)

    def unjudged(self, path: str | None, word: Word, reason: str) -> Verdict:
        with self._site.database.reading() as connection:
            judge = self.judge(connection)
        return Verdict(path, None, word, None, judge.model.threshold, judge.number, reason=reason)

    def scan_bytes(self, data: bytes, path: str | None) -> Verdict:
        if not data.startswith(b"MZ"):
            return self.unjudged(path, "skipped", _NOT_PE)
        sha256 = hashlib.sha256(data).hexdigest()
        with self._site.database.reading() as connection:
            judge = self.judge(connection)
            known = files.extracted(connection, sha256)
        digests = None if known else files.Digests.of(data, sha256)
        extraction = known or self._pool.extract(data)
        verdict, margin = model_verdict(judge, sha256, extraction, path)
        now = time.time()
        with self._site.database.writing(durable=False) as connection:
            if digests:
                files.add(connection, digests, len(data), extraction, now)
            place = os.fsencode(Path(path).absolute()) if path else None
            file_id = files.touch(connection, sha256, place, now)
            if file_id is not None and margin is not None:
                record = {
                    "at": now,
                    "file_id": file_id,
                    "model": judge.number,
                    "margin": margin,
                    "malicious": verdict.verdict == "malicious",
                    "reliable": verdict.reliable,
                }
                connection.execute(_RECORD_SCAN, record)
            return final(verdict, corrections.standing_labels(connection, sha256))


def model_verdict(
    judge: Judge, sha256: str, extraction: Extraction, path: str | None
) -> tuple[Verdict, float | None]:
    """The verdict before corrections, and its margin."""
    verdict = Verdict(
        path, sha256, "error", None, judge.model.threshold, judge.number, cut=extraction.cut
    )
    if extraction.vector is None:
        return replace(verdict, reason=extraction.error), None
    scored = judge.score(extraction.vector[None, judge.places])
    word: Word = "malicious" if scored.malicious[0] else "benign"
    verdict = replace(verdict, verdict=word, score=float(scored.scores[0]))
    if scored.trust:
        verdict = replace(
            verdict,
            reliable=bool(scored.trust.reliable[0]),
            credibility=float(scored.trust.credibility[0]),
            confidence=float(scored.trust.confidence[0]),
        )
    return verdict, float(scored.margins[0])
