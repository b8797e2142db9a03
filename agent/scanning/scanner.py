"""File to verdict. Safe to call from many threads."""

import hashlib
import os
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from sqlalchemy import Connection, bindparam, select

from agent.scanning.budget import SMALL_BYTES, Budget
from agent.scanning.judge import Judge
from agent.scanning.opening import opened
from agent.scanning.recorder import NewFile, Recorder, Sighting
from agent.scanning.serving import Serving
from agent.scanning.verdict import Verdict, Word, final
from agent.store import corrections, files, schema
from agent.store.site import Site
from vendor_kit.errors import InsituError
from vendor_kit.features.pool import ExtractorPool
from vendor_kit.features.samples import NotPE, UnreadableSample, read_descriptor

_NOT_PE = "The file does not begin with MZ"
_LARGEST_FILES_AT_ONCE = 2
# Such a correction stands from the moment that its file is recorded, which is after the verdict.
_CONDEMNED = select(schema.corrections.c.label).where(
    schema.corrections.c.digest.in_([bindparam("sha1"), bindparam("md5")]),
    schema.corrections.c.state == corrections.State.WAITING,
    schema.corrections.c.label == 1,
)
_DIGESTS = select(*schema.files.c["sha256", "sha1", "md5"]).where(
    schema.files.c.sha256 == bindparam("sha256")
)


class Scanner:
    """Each scan reads the active model and the corrections anew, so changes apply at once.

    `path` is only a name for what is scanned. Close `recorder` when done.
    """

    def __init__(self, site: Site, pool: ExtractorPool) -> None:
        self._database = site.database
        self._pool = pool
        self.max_bytes = pool.limits.max_file_bytes
        self._memory = Budget(_LARGEST_FILES_AT_ONCE * self.max_bytes)
        self.serving = Serving(site)
        self.recorder = Recorder(site.database)

    def judge(self) -> Judge:
        with self._database.reading() as connection:
            return self.serving.current(connection)

    def file_judge(self, connection: Connection) -> Judge:
        judge = self.serving.current(connection)
        if judge.places is None:
            raise InsituError(
                "This site's kit is for vectors only, so it cannot scan files.",
                "Use `insitu score TABLE`, and `insitu label import TABLE` to correct it.",
            )
        return judge

    def scan_path(self, path: Path, roots: tuple[Path, ...] | None = None) -> Verdict:
        name = str(path.absolute())
        try:
            with opened(path, self._database.close_foreign, roots) as descriptor:
                return self.scan_descriptor(descriptor, name)
        except UnreadableSample as fault:
            return self.unjudged(name, "error", fault.reason)

    def scan_descriptor(self, descriptor: int, path: str | None) -> Verdict:
        size = os.fstat(descriptor).st_size
        is_large = SMALL_BYTES < size <= self.max_bytes
        try:
            with self._memory.holding(size) if is_large else nullcontext():
                return self.scan_bytes(read_descriptor(descriptor, self.max_bytes), path)
        except NotPE:
            return self.unjudged(path, "skipped", _NOT_PE)
        except UnreadableSample as fault:
            return self.unjudged(path, "error", fault.reason)

    def unjudged(self, path: str | None, word: Word, reason: str) -> Verdict:
        with self._database.reading() as connection:
            judge = self.file_judge(connection)
        return Verdict(path, None, word, None, judge.model.threshold, judge.number, reason=reason)

    def scan_bytes(self, data: bytes, path: str | None) -> Verdict:
        if not data.startswith(b"MZ"):
            return self.unjudged(path, "skipped", _NOT_PE)
        sha256 = hashlib.sha256(data).hexdigest()
        # Asked before the database, since it leaves the recorder only once it is there.
        unwritten = self.recorder.unwritten(sha256)
        with self._database.reading() as connection:
            judge = self.file_judge(connection)
            if extraction := files.extracted(connection, sha256):
                digests = files.Digests(*connection.execute(_DIGESTS, {"sha256": sha256}).one())
            labels = corrections.standing_labels(connection, sha256)
        new = None
        if not extraction:
            extraction = unwritten or self._pool.extract(data)
            digests = files.Digests.of(data, sha256)
            new = NewFile(digests, len(data), extraction)
            with self._database.reading() as connection:  # parsing may have taken long
                judge = self.file_judge(connection)
                labels = corrections.standing_labels(connection, sha256)
                labels.update(connection.scalars(_CONDEMNED, vars(digests)))
        row = None if extraction.vector is None else extraction.vector[judge.places]
        verdict, margin = judge.verdict(sha256, row)
        place = os.fsencode(path) if path else None
        malicious = verdict.verdict == "malicious"
        self.recorder.add(
            Sighting(
                sha256, time.time(), place, judge.number, margin, malicious, verdict.reliable, new
            )
        )
        facts = replace(verdict, path=path, size=len(data), **vars(digests))
        return final(replace(facts, cut=extraction.cut, reason=extraction.error), labels)
