"""The answer for one file, and the rule that gives it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from vendor_kit.features.causes import Cause

Word = Literal["benign", "malicious", "skipped", "error"]
Source = Literal["model", "correction", "signature"]
NOT_A_PROGRAM = "The file is not a Windows program, and holds none"
_CUT = "The file is cut short"


@dataclass(frozen=True)
class Verdict:
    """`score`, `certified`, `credibility`, `confidence` and `reliable` are the model's own.

    An error with a `cause` is the file's, and final. Without one, another try may succeed.
    """

    path: str | None
    sha256: str | None
    verdict: Word
    score: float | None
    threshold: float
    model: int
    source: Source = "model"
    reason: str | None = None
    size: int | None = None
    cut: bool = False
    certified: bool = False
    reliable: bool | None = None
    credibility: float | None = None
    confidence: float | None = None
    md5: str | None = None
    sha1: str | None = None
    cause: str | None = None
    members: tuple[Verdict, ...] = ()  # what a container holds, at any depth

    def as_dict(self) -> dict[str, Any]:
        """The keys and values that `insitu scan --json` prints."""
        members = [{k: v for k, v in vars(m).items() if k != "members"} for m in self.members]
        return vars(self) | {"members": members}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Verdict:
        """The reverse of `as_dict`."""
        return replace(cls(**fields), members=tuple(cls(**held) for held in fields["members"]))

    def as_eicar(self) -> Verdict:
        """This verdict, for the file by which admins test a scanner."""
        reason = "It is the EICAR test file"
        return replace(self, verdict="malicious", source="signature", reason=reason)

    def as_error(self, cause: str | None, reason: str | None) -> Verdict:
        """This verdict, for a file that could not be judged."""
        return replace(self, verdict="error", cause=cause, reason=reason)


def final(verdict: Verdict, labels: set[int], allowed: Sequence[str] = ()) -> Verdict:
    """Let the file's standing corrections decide. Without any, a cut file is never benign.

    An error whose cause the admin has `allowed` is skipped.
    """
    if labels:
        reason = "Analysts disagree; an admin must settle it" if len(labels) > 1 else None
        word: Word = "malicious" if 1 in labels else "benign"
        verdict = replace(verdict, verdict=word, source="correction", reason=reason, cause=None)
    elif verdict.cut and verdict.verdict == "benign":
        verdict = verdict.as_error(Cause.BROKEN_PROGRAM, _CUT)
    if verdict.cause and Cause(verdict.cause).is_among(allowed):
        return replace(verdict, verdict="skipped")
    return replace(verdict, reason=verdict.reason or _CUT) if verdict.cut else verdict
