"""What the API takes and gives."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from fastapi import Path, Query
from pydantic import ConfigDict, Field, StringConstraints

from agent.daemon.callers import Caller, Role
from agent.daemon.events import as_text
from agent.labels.corrections import MAX_NOTE
from agent.labels.decisions import StatementResult
from agent.labels.listing import Listed
from agent.scanning.verdict import Source, Verdict, Word
from agent.store.members import Holder
from vendor_kit.common.records import Record

HASH_PATTERN = "^([0-9a-fA-F]{32}|[0-9a-fA-F]{40}|[0-9a-fA-F]{64})$"
Hash = Annotated[str, Path(alias="hash", pattern=HASH_PATTERN, description="MD5, SHA-1, SHA-256")]
SearchText = Annotated[str, Query(max_length=4096)]
Number = Annotated[int, Path(ge=0, lt=2**31)]
_Sha256 = Annotated[str, StringConstraints(pattern="^[0-9a-fA-F]{64}$", to_lower=True)]
_FOR_SCANNERS = ("sha256", "verdict", "model", "source", "reason")
_MODELS_OWN = ("score", "threshold", "certified", "reliable", "credibility", "confidence")
_FOR_ANALYSTS = (*_FOR_SCANNERS, *_MODELS_OWN)


class Failure(Record):
    """Why a request failed, and what to do."""

    error: str
    remedy: str


class CorrectionRequest(Record):
    """One analyst's label for a file."""

    hash: str
    label: str
    state: str
    author: str
    note: str
    created: str

    @classmethod
    def of(cls, listed: Listed) -> Self:
        """The part of a listed correction that the API shows."""
        return cls(**{name: getattr(listed, name) for name in cls.model_fields})


class Answer(Record):
    """A scanner gets the first five keys only. `score` and what follows are the model's own."""

    sha256: str | None
    verdict: Word
    model: int
    source: Source
    reason: str | None
    score: float | None = None
    threshold: float | None = None
    certified: bool | None = None
    reliable: bool | None = None
    credibility: float | None = None
    confidence: float | None = None
    cause: str | None = Field(None, description="If the file could not be judged: why.")
    path: str | None = Field(
        None, description="On look-up: where the file was last seen. Of a member: its name."
    )
    members: list[Answer] | None = Field(None, description="What a container holds.")
    containers: list[Holder] | None = Field(None, description="On look-up: what held this file.")
    corrections: list[CorrectionRequest] | None = Field(None, description="On look-up.")

    @classmethod
    def of(
        cls,
        verdict: Verdict,
        caller: Caller,
        corrections: list[Listed] | None = None,
        holders: Sequence[Holder] = (),
    ) -> Self:
        """As much of a verdict as the caller's role may see."""
        if caller.role != Role.ANALYST:
            return cls(**{key: getattr(verdict, key) for key in _FOR_SCANNERS})
        shown = _for_analysts(vars(verdict))
        if verdict.members:
            shown["members"] = [cls(**_for_analysts(vars(m)), path=m.path) for m in verdict.members]
        if holders:
            shown["containers"] = [replace(h, path=h.path and as_text(h.path)) for h in holders]
        if corrections is not None:
            shown["path"] = verdict.path and as_text(verdict.path)
            shown["corrections"] = list(map(CorrectionRequest.of, corrections))
        return cls(**shown)


def _for_analysts(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: fields[key] for key in _FOR_ANALYSTS + ("cause",) * bool(fields["cause"])}


class Submission(Record):
    """A correction to record."""

    model_config = ConfigDict(defer_build=False)  # built later, FastAPI's wrapper prints a warning

    hash: Annotated[str, StringConstraints(pattern=HASH_PATTERN, to_lower=True)]
    label: Literal["benign", "malicious"]
    note: str = Field("", max_length=MAX_NOTE)


class BulkLabel(Record):
    """One label for several files and clusters."""

    model_config = ConfigDict(defer_build=False)

    label: Literal["benign", "malicious"]
    files: tuple[_Sha256, ...] = ()
    clusters: tuple[Annotated[int, Field(ge=1, lt=2**31)], ...] = ()
    note: str = Field("", max_length=MAX_NOTE)
    as_of: float | None = Field(None, description="From /v1/alerts. Later alerts are left alone.")


class Submitted(Record):
    """What became of a correction."""

    result: StatementResult
    sha256: str | None
    reason: str | None
    author: str


class Withdrawn(Record):
    """What a withdrawal took back."""

    withdrawn: int
    in_active_model: bool = Field(description="The active model learned from it: retrain.")


class Health(Record):
    """Whether the daemon has problems, and which model serves."""

    status: Literal["ok", "degraded"]
    problems: list[str]
    model: int
    scans_files: bool
    version: str
