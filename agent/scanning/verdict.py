"""The answer for one file, and the rule that gives it."""

from dataclasses import dataclass, replace
from typing import Literal

Word = Literal["benign", "malicious", "skipped", "error"]
_CUT = "The file is cut short"


@dataclass(frozen=True)
class Verdict:
    """`score`, `certified`, `credibility`, `confidence` and `reliable` are the model's own."""

    path: str | None
    sha256: str | None
    verdict: Word
    score: float | None
    threshold: float
    model: int
    source: Literal["model", "correction"] = "model"
    reason: str | None = None
    size: int | None = None
    cut: bool = False
    certified: bool = False
    reliable: bool | None = None
    credibility: float | None = None
    confidence: float | None = None
    md5: str | None = None
    sha1: str | None = None


def final(verdict: Verdict, labels: set[int]) -> Verdict:
    """Let the file's standing corrections overrule the model. A cut file is never benign."""
    if labels:
        reason = "Analysts disagree; an admin must settle it" if len(labels) > 1 else None
        word: Word = "malicious" if 1 in labels else "benign"
        verdict = replace(verdict, verdict=word, source="correction", reason=reason)
    if verdict.cut and verdict.verdict == "benign":
        return replace(verdict, verdict="error", reason=_CUT)
    return replace(verdict, reason=verdict.reason or _CUT) if verdict.cut else verdict
