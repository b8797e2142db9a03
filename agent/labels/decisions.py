"""What new statements change, given the corrections on record. No I/O.

- A benign MD5 or SHA-1 binds only if it names exactly one file, since both can be made to collide.
- An author's new word replaces their old one. Different authors' words stand side by side.
- An import never brings back what was withdrawn, overruled or replaced: exports are cumulative.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from agent.store.corrections import LIVE, Correction, State
from vendor_kit.common.errors import InsituError
from vendor_kit.tables.words import BENIGN, LABEL_NAMES

MAX_AUTHORS = 200


class Statement(NamedTuple):
    """`digest` is an MD5, SHA-1 or SHA-256 in lower-case hex."""

    digest: str
    label: int
    author: str
    note: str = ""


class StatementResult(StrEnum):
    """What became of one statement."""

    APPLIED = "applied"
    WAITING = "waiting"
    DISPUTED = "disputed"
    UNCHANGED = "unchanged"
    PASSED_OVER = "passed_over"


ACCEPTED = (StatementResult.APPLIED, StatementResult.WAITING, StatementResult.DISPUTED)


class StatementOutcome(NamedTuple):
    """One statement's result, the file that it bound to, and a remark for the user."""

    result: StatementResult
    sha256: str | None = None
    reason: str = ""


@dataclass(frozen=True)
class Plan:
    """An outcome for each statement, and the changes to store."""

    outcomes: list[StatementOutcome]
    # Each with the file that it binds to, or None while a weak hash waits.
    added: list[tuple[Statement, str | None]]
    superseded: set[int]


def plan(
    statements: Sequence[Statement],
    seen: Mapping[str, Sequence[str]],
    recorded: Sequence[Correction],
    *,
    afresh: bool,
) -> Plan:
    """`seen` gives the SHA-256 of each known file that a digest names.

    `afresh` means that the authors are speaking now, and not through an export.
    """
    history = defaultdict(list)
    for correction in recorded:
        history[correction.sha256 or correction.digest].append(correction)
    # For each file, the authors and labels that these statements assert.
    asserted: defaultdict[str, set[tuple[str, int]]] = defaultdict(set)
    decided = Plan([], [], set())
    accepted = []
    for statement in statements:
        digest, label, author, _ = statement
        files = seen.get(digest, ())
        if len(files) > 1 and label == BENIGN:
            reason = f"{len(files)} files have this hash; give the SHA-256"
            decided.outcomes.append(StatementOutcome(StatementResult.PASSED_OVER, None, reason))
            continue
        if len(asserted.get(files[0] if files else digest, ())) >= MAX_AUTHORS:
            raise InsituError(
                f"More than {MAX_AUTHORS} authors label {digest}.",
                "Check that the export's author column holds names.",
            )
        outcome = None
        for name in files or (digest,):
            sha256 = name if len(name) == 64 else None
            past = history.get(name, []) + (history.get(digest, []) if name != digest else [])
            idle = _changes_nothing(statement, past, afresh) if past else None
            if (author, label) in asserted[name]:
                idle = StatementResult.UNCHANGED, "repeats an earlier row"
            if idle is None or idle[0] == StatementResult.UNCHANGED:
                asserted[name].add((author, label))
            if idle is None:
                accepted.append((len(decided.outcomes), name, past))
                decided.added.append((statement, sha256))
            else:
                outcome = StatementOutcome(idle[0], sha256, idle[1])
        decided.outcomes.append(outcome or StatementOutcome(StatementResult.UNCHANGED))

    # Only now is it known whether an author gave one file both labels, which is a dispute too.
    for position, name, past in accepted:
        _, label, author, _ = statements[position]
        decided.superseded.update(c.id for c in past if _replaced(c, author, label, asserted[name]))
    for position, name, past in accepted:
        statement = statements[position]
        decided.outcomes[position] = _acceptance(
            statement, name, statement.digest in seen, asserted[name], past, decided.superseded
        )
    return decided


def _changes_nothing(
    statement: Statement, past: Sequence[Correction], afresh: bool
) -> tuple[StatementResult, str] | None:
    agreeing = [c for c in past if c.label == statement.label]
    own = {c.state for c in agreeing if c.author == statement.author}
    if State.STANDING in own or State.WAITING in own:
        return StatementResult.UNCHANGED, "already recorded"
    if afresh:
        return None
    states = {c.state for c in agreeing}
    if State.UNCONFIRMED in states and len(statement.digest) < 64:
        return StatementResult.UNCHANGED, "needs `insitu label confirm`"
    others = states - {State.SUPERSEDED} if states.isdisjoint(LIVE) else set()
    if ended := sorted((own | others).difference(LIVE)):
        return StatementResult.PASSED_OVER, f"this was {ended[0]} earlier; --again records it anew"
    return None


def _replaced(old: Correction, author: str, label: int, asserted: set[tuple[str, int]]) -> bool:
    if old.author != author or old.state not in LIVE:
        return False
    return old.label == label or (author, old.label) not in asserted


def _acceptance(
    statement: Statement,
    name: str,
    is_seen: bool,
    asserted: set[tuple[str, int]],
    past: Sequence[Correction],
    superseded: set[int],
) -> StatementOutcome:
    sha256 = name if len(name) == 64 else None
    opposite = 1 - statement.label
    opposed = [c for c in past if c.label == opposite and c.state in LIVE]
    rivals = {author for author, label in asserted if label == opposite}
    rivals.update(
        c.author for c in opposed if c.id not in superseded and c.state != State.UNCONFIRMED
    )
    if rivals:
        who = ", ".join(sorted(rivals))
        return StatementOutcome(
            StatementResult.DISPUTED, sha256, f"{LABEL_NAMES[opposite]} according to {who}"
        )
    reason = ""
    if any(c.id in superseded for c in opposed):
        reason = f"replaces {LABEL_NAMES[opposite]}"
    elif sha256 is None and statement.label == BENIGN:
        reason = "will need confirming"
    return StatementOutcome(
        StatementResult.APPLIED if is_seen else StatementResult.WAITING, sha256, reason
    )
