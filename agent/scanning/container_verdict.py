"""A container's verdict, from what was found in it. No I/O: scans and look-ups share this."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from agent.scanning.verdict import Verdict, final
from vendor_kit.features.causes import Cause
from vendor_kit.features.containers.findings import Finding, Kind, inside

_HEADER_BYTES = 1024  # a program that is cut before this may not parse at all


@dataclass(frozen=True)
class Evidence:
    """All that is known of one outermost container."""

    findings: Sequence[Finding]
    programs: Mapping[str, Verdict]  # by SHA-256, before corrections
    labels: Mapping[str, set[int]]  # the standing corrections of members
    allowed: Sequence[str]


def container_verdict(own: Verdict, evidence: Evidence, start: str = "") -> Verdict:
    """The worst inside, unless the container itself was corrected.

    `own` is its final verdict as a plain file. `start` is its SHA-256, if it is a nested one.
    """
    blank = Verdict(None, None, "skipped", None, own.threshold, own.model)
    found = tuple(dict.fromkeys(_members(blank, evidence, start)))
    worst = max([own, *found], key=_severity)
    if own.source == "correction":
        return replace(own, members=found)
    # A cause that the admin has allowed is still worth telling.
    told = next((m for m in found if m.cause), worst) if worst.verdict == "benign" else worst
    reason = told.reason
    if told is not own and told.path and told.verdict != "benign":
        reason = f"{told.path}: {reason}" if reason else f"It holds {told.path}"
    facts = {key: getattr(own, key) for key in ("path", "sha256", "sha1", "md5", "size", "cut")}
    return replace(worst, **facts, reason=reason, cause=told.cause, members=found)


def _severity(verdict: Verdict) -> tuple[int, bool, bool, float]:
    """A failure of this host's outranks the file's own, since another try may find malware."""
    rank = ("skipped", "benign", "error", "malicious").index(verdict.verdict)
    is_telling = (verdict.cause is None) == (verdict.verdict != "skipped")
    return rank, is_telling, verdict.certified and rank == 3, verdict.score or 0


def _members(blank: Verdict, evidence: Evidence, start: str) -> Iterator[Verdict]:
    children = defaultdict(list)
    for finding in evidence.findings:
        children[finding.parent].append(finding)
    if start:  # what stopped the whole job may have stopped it here
        children[start] += [f for f in children[""] if f.kind == Kind.FAULT and not f.name]
    # A container is gone through once, or twice if it is first met as a fragment.
    pending, opened = deque([(start, "", False)]), {(start, False)}
    while pending:
        parent, place, in_fragment = pending.popleft()
        for finding in children.get(parent, ()):
            sha256, path = finding.sha256 or "", inside(place, finding.name)
            fragment, labels = in_fragment or finding.fragment, evidence.labels.get(sha256, set())
            member = replace(blank, sha256=finding.sha256, size=finding.size)
            if finding.kind == Kind.FAULT:
                member = blank.as_error(finding.cause, finding.reason)
            elif finding.kind == Kind.EICAR:
                member = member.as_eicar()
            elif finding.kind == Kind.PROGRAM:
                member = evidence.programs.get(sha256, member)
            if labels or (member.verdict != "skipped" and not (fragment and _is_partial(member))):
                yield final(replace(member, path=path), labels, evidence.allowed)
            if sha256 and not labels and opened.isdisjoint({(sha256, False), (sha256, fragment)}):
                opened.add((sha256, fragment))
                pending.append((sha256, path, fragment))


def _is_partial(member: Verdict) -> bool:
    is_stump = member.cause == Cause.BROKEN_PROGRAM and (member.size or 0) < _HEADER_BYTES
    return member.cut or is_stump or member.cause == Cause.BROKEN_CONTAINER


def worth_keeping(findings: Iterable[Finding], corrected: Collection[str]) -> list[Finding]:
    """The programs, faults and corrected members, and the containers that lead to them."""
    findings = list(findings)
    parents = defaultdict(list)
    for finding in findings:
        parents[finding.sha256].append(finding.parent)
    plain = (Kind.CONTAINER, Kind.OTHER)
    pending = [f.sha256 for f in findings if f.kind not in plain or f.sha256 in corrected]
    kept = set(pending)
    while pending:
        new = set(parents.pop(pending.pop(), ())) - kept
        kept |= new
        pending += new
    return [finding for finding in findings if finding.sha256 in kept]
