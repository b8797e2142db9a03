"""File to verdict. Safe to call from many threads."""

import hashlib
import os
import time
from contextlib import closing, nullcontext
from copy import copy
from dataclasses import astuple, replace
from pathlib import Path
from typing import NamedTuple

from agent.scanning.classifier import Classifier, ServingModel
from agent.scanning.concurrency import SMALL_BYTES, ByteBudget
from agent.scanning.container_verdict import Evidence, container_verdict
from agent.scanning.lookup import recorded_evidence
from agent.scanning.members import Members
from agent.scanning.opening import opened
from agent.scanning.recorder import Recorder
from agent.scanning.verdict import NOT_A_PROGRAM, Verdict, Word, final
from agent.store import corrections, files, members
from agent.store.database import Connection
from agent.store.files import NewFile
from agent.store.scans import ContainerContents, ScanRecord
from agent.store.site import Site
from vendor_kit.common.errors import InsituError
from vendor_kit.features.causes import Cause
from vendor_kit.features.columns import EXTRACTOR_VERSION
from vendor_kit.features.containers.findings import ContainerLimits, inside
from vendor_kit.features.containers.formats import may_hold_files
from vendor_kit.features.content import Content, is_eicar, is_program
from vendor_kit.features.pool import ExtractorPool
from vendor_kit.features.result import Extraction
from vendor_kit.features.samples import UnreadableSample, too_large, unchanging

_LARGEST_FILES_AT_ONCE = 2
# Past these sizes, a file is hashed only if there is a correction that may name it.
_HASHED_PROGRAM_BYTES = 1 << 30
_HASHED_OTHER_BYTES = 8 << 20
_FLUSH_SECONDS = 2


class _Judged(NamedTuple):
    verdict: Verdict  # before corrections
    labels: set[int]
    seconds: float  # that parsing took
    may_hold_files: bool


class Scanner:
    """Each scan reads the active model and the corrections anew, so changes apply at once.

    `path` is only a name for what is scanned. Close `recorder` when done.
    """

    def __init__(self, site: Site, pool: ExtractorPool) -> None:
        self._database = site.local
        self._pool = pool
        self.jobs = pool.jobs
        self.allowed = site.settings.scan.allow
        self._container_limits = ContainerLimits(**site.settings.containers.model_dump())
        # A file that defeated a worker is tried again only when one of these has changed.
        self._parsing_terms = repr((EXTRACTOR_VERSION, *astuple(pool.limits)))
        self._unpacking_terms = self._parsing_terms + repr(astuple(self._container_limits))
        self.max_bytes = pool.limits.max_file_bytes
        self._memory = ByteBudget(_LARGEST_FILES_AT_ONCE * self.max_bytes)
        self.serving = ServingModel(site)
        self.recorder = Recorder(site)
        self._channel = "cli"
        self._original: Scanner | None = None  # whose parsers are closed once nothing holds it

    def via(self, channel: str) -> Scanner:
        """This scanner, for files that are to be recorded as having come by that channel."""
        view = copy(self)
        view._channel, view._original = channel, self
        return view

    def classifier(self) -> Classifier:
        """The model that answers now."""
        with self._database.reading() as connection:
            return self.serving.current(connection)

    def file_classifier(self, connection: Connection) -> Classifier:
        """The same, or an error if the kit cannot scan files."""
        classifier = self.serving.current(connection)
        if classifier.column_indices is None:
            raise InsituError(
                "This site's kit is for vectors only, so it cannot scan files.",
                "Use `insitu score TABLE`, and `insitu label import TABLE` to correct it.",
            )
        return classifier

    def takes_stream(self, size: int) -> bool:
        """Whether a stream may grow this large. Over the limit, it may yet be a corrected file."""
        if size <= self.max_bytes:
            return True
        with self._database.reading() as connection:
            return files.has_corrected_one_of(connection, at_least=size)

    def scan_path(self, path: Path, roots: tuple[Path, ...] | None = None) -> Verdict:
        """Judge a file. With `roots`, one outside those folders is an error."""
        name = str(path.absolute())
        try:
            with opened(path, self._database.close_foreign, roots) as descriptor:
                return self.scan_descriptor(descriptor, name)
        except UnreadableSample as fault:
            return self.unjudged(name, "error", fault.reason)

    def scan_descriptor(self, descriptor: int, path: str | None) -> Verdict:
        """Judge an open file, without moving or closing its descriptor."""
        try:
            with unchanging(descriptor) as content:
                small = content.size <= SMALL_BYTES
                return self._scan(Content.of(content.read()) if small else content, path)
        except UnreadableSample as fault:
            return self.unjudged(path, "error", fault.reason)

    def scan_bytes(self, data: bytes, path: str | None) -> Verdict:
        """Judge a file that is in memory."""
        return self._scan(Content.of(data), path)

    def unjudged(self, path: str | None, word: Word, reason: str) -> Verdict:
        """A verdict that has no score."""
        with self._database.reading() as connection:
            classifier = self.file_classifier(connection)
        return Verdict(
            path, None, word, None, classifier.model.threshold, classifier.number, reason=reason
        )

    def _scan(self, content: Content, path: str | None) -> Verdict:
        program, size = is_program(content), content.size
        is_large = size > SMALL_BYTES
        with self._memory.holding(min(size, self.max_bytes)) if is_large else nullcontext():
            if program and size <= self.max_bytes:
                own, labels, _, is_container = self._program(content.read(), path, search=True)
            else:
                is_container, own = may_hold_files(content, program), None
        if not own:
            own, labels = self._unparsed(content, path, program, is_container)
        own = final(own, labels, self.allowed)
        verdict = self._container(content, own) if is_container else own
        if verdict.verdict == "skipped" and not verdict.cause:
            return replace(verdict, sha256=None, size=None)
        return verdict

    def _program(self, data: bytes, path: str | None, search: bool = False) -> _Judged:
        sha256 = hashlib.sha256(data).hexdigest()
        # Asked before the database, since it leaves the recorder only once it is there.
        unwritten = self.recorder.unwritten(sha256)
        with self._database.reading() as connection:
            if known := files.remembered(connection, sha256, self._parsing_terms):
                classifier = self.file_classifier(connection)
                labels = corrections.standing_labels(connection, sha256)
        is_plain = bool(known and known[2]) or (
            search and not may_hold_files(Content.of(data), True)
        )
        new = None
        if known:
            digests, extraction, _ = known
        else:
            extraction = replace(unwritten, seconds=0) if unwritten else self._pool.extract(data)
            digests = files.Digests.of(data, sha256)
            new = NewFile(digests, len(data), extraction, self._parsing_terms, is_plain)
            with self._database.reading() as connection:  # only now: parsing may take long
                classifier = self.file_classifier(connection)
                labels = files.labels_for(connection, digests)
        verdict, margin = classifier.of_extraction(sha256, extraction)
        self._record(verdict, path, margin, new)
        facts = replace(verdict, path=path, size=len(data), **vars(digests))
        return _Judged(facts, labels, extraction.seconds, not is_plain)

    def _unparsed(
        self, content: Content, path: str | None, program: bool, is_container: bool
    ) -> tuple[Verdict, set[int]]:
        """For a program over the size limit, or a file of any other kind."""
        own = replace(self.unjudged(path, "skipped", NOT_A_PROGRAM), size=content.size)
        if program:
            own = own.as_error(Cause.FILE_SIZE, too_large(content.size, self.max_bytes))
        elif is_eicar(content):
            own = own.as_eicar()
        limit = _HASHED_PROGRAM_BYTES if program else _HASHED_OTHER_BYTES
        if content.size > limit and not is_container:
            with self._database.reading() as connection:
                if not files.may_be_corrected(connection, content.size):
                    return own, set()
        if own.verdict == "skipped":
            own = replace(own, sha256=content.sha256())
            with self._database.reading() as connection:
                return own, corrections.standing_labels(connection, str(own.sha256))
        digests = files.Digests.of_pieces(content.pieces())
        own = replace(own, **vars(digests))
        if program:
            extraction = Extraction(None, error=own.reason, cause=Cause.FILE_SIZE)
            self._record(own, path, None, NewFile(digests, content.size, extraction))
        with self._database.reading() as connection:
            return own, files.labels_for(connection, digests)

    def _container(self, content: Content, own: Verdict) -> Verdict:
        sha256 = str(own.sha256)
        with self._database.reading() as connection:
            is_recorded, overran_under = members.standing_of(connection, sha256)
            is_hopeless = overran_under == self._unpacking_terms
            if is_hopeless:
                classifier = self.file_classifier(connection)
                evidence = recorded_evidence(connection, classifier, sha256, self.allowed)
                # Unless a member's record has expired, or was lost to a failure of this host's.
                is_hopeless = all(
                    p.verdict != "error" or p.cause for p in evidence.programs.values()
                )
        if not is_hopeless:
            found = self._open(content, own.path or sha256)
            evidence = Evidence(found.findings, found.programs, found.labels, self.allowed)
        verdict = container_verdict(own, evidence)
        if not verdict.members and not is_recorded:
            return verdict
        digests = files.Digests(sha256, own.sha1 or "", own.md5 or "")
        if not own.md5:  # only now is it known to be worth recording
            digests = files.Digests.of_pieces(content.pieces())
            with self._database.reading() as connection:
                own = final(replace(own, **vars(digests)), files.labels_for(connection, digests))
            verdict = container_verdict(own, evidence)
        overran = any(finding.is_overrun for finding in evidence.findings)
        held = ContainerContents(evidence.findings, self._unpacking_terms if overran else None)
        whole = replace(own, verdict=verdict.verdict)
        self._record(whole, own.path, None, NewFile(digests, content.size, Extraction(None)), held)
        if overran and not is_hopeless:
            self.recorder.flush(_FLUSH_SECONDS)  # or a client that tries again would wait as long
        return verdict

    def _open(self, content: Content, place: str) -> Members:
        def judge_member(data: bytes, name: str) -> tuple[Verdict, float]:
            verdict, labels, seconds, _ = self._program(data, inside(place, name))
            if labels:
                found.labels[str(verdict.sha256)] = labels
            return verdict, seconds

        found, limits = Members(self._database), self._container_limits
        with closing(self._pool.unpackers.unpack(content, limits)) as unpacked:
            seconds = limits.seconds_for(content.size)
            found.gather(unpacked, judge_member, self._pool.jobs, self._memory, seconds)
        return found

    def _record(
        self,
        verdict: Verdict,
        path: str | None,
        margin: float | None,
        new: NewFile | None,
        held: ContainerContents | None = None,
    ) -> None:
        place = os.fsencode(path) if path else None
        opinion = verdict.model, margin, verdict.verdict == "malicious", verdict.reliable
        word = final(verdict, set(), self.allowed).verdict
        # A program that holds other files has been recorded once already, as a program.
        is_repeat = held and verdict.score is not None
        seen = (
            None if verdict.source == "correction" else word,
            None if is_repeat else self._channel,
        )
        self.recorder.add(
            ScanRecord(str(verdict.sha256), time.time(), place, *opinion, *seen, new, held)
        )
