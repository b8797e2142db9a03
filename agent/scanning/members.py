"""Judge the programs in a container while it is being unpacked."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from agent.scanning.concurrency import ByteBudget
from agent.scanning.container_verdict import worth_keeping
from agent.scanning.verdict import Verdict
from agent.store import members
from agent.store.database import Database
from vendor_kit.features.causes import Cause
from vendor_kit.features.containers.findings import Finding, Kind, inside
from vendor_kit.features.containers.pool import Found

_PLAIN_AT_ONCE = 2000
_AHEAD = 16  # programs a parser, so that a large one leaves the other parsers work

# From a program's bytes and its name in the container to its verdict and the parser's seconds.
JudgeProgram = Callable[[bytes, str], tuple[Verdict, float]]


@dataclass
class Members:
    """What one container holds. `programs` has their verdicts before corrections."""

    database: Database
    findings: list[Finding] = field(default_factory=list)
    programs: dict[str, Verdict] = field(default_factory=dict)
    labels: dict[str, set[int]] = field(default_factory=dict)
    _unchecked: list[Finding] = field(default_factory=list)

    def gather(
        self,
        found: Iterable[Found],
        judge: JudgeProgram,
        jobs: int,
        memory: ByteBudget,
        seconds: float,
    ) -> None:
        """Stops once the parsers have spent `seconds` on this container's programs."""
        places, spent = {"": ""}, 0.0
        pending: deque[tuple[str, Future[tuple[Verdict, float] | None]]] = deque()

        def collect() -> float:
            sha256, future = pending.popleft()
            if not (result := future.result()):
                return 0
            self.programs[sha256], taken = result
            return taken

        def judged(data: bytes, place: str) -> tuple[Verdict, float] | None:
            try:
                return judge(data, place) if spent <= seconds else None
            finally:
                memory.give_back(len(data))

        with ThreadPoolExecutor(2 * jobs) as threads:
            for finding, data in found:
                self._add(finding)
                if finding.sha256 and finding.kind in (Kind.PROGRAM, Kind.CONTAINER):
                    place = inside(places.get(finding.parent, ""), finding.name)
                    places.setdefault(finding.sha256, place)
                    if data:
                        memory.take(len(data), None)
                        pending.append((finding.sha256, threads.submit(judged, data, place)))
                while pending and (pending[0][1].done() or len(pending) > _AHEAD * jobs):
                    spent += collect()
                if spent > seconds:
                    break
            while pending:
                spent += collect()
        if spent > seconds:
            reason = f"Its programs went over the time limit of {seconds:g} s"
            self._add(Finding.fault(Cause.TIME, reason))
        self._check_corrections()
        reached = (f for f in self.findings if f.kind != Kind.PROGRAM or f.sha256 in self.programs)
        self.findings = worth_keeping(reached, self.labels)

    def _add(self, finding: Finding) -> None:
        self._unchecked.append(finding)
        if len(self._unchecked) == _PLAIN_AT_ONCE:
            self._check_corrections()

    def _check_corrections(self) -> None:
        """Most members are neither programs nor corrected, and are forgotten here."""
        if names := {finding.sha256 for finding in self._unchecked if finding.sha256}:
            with self.database.reading() as connection:
                self.labels |= members.labels_of(connection, names)
        self.findings += (
            f for f in self._unchecked if f.kind != Kind.OTHER or f.sha256 in self.labels
        )
        self._unchecked.clear()
