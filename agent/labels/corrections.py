"""Record, confirm, withdraw and settle corrections, each inside the caller's transaction."""

import re
import time
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from agent.labels.audit_entries import log_change
from agent.labels.decisions import ACCEPTED, Statement, StatementOutcome, StatementResult, plan
from agent.store import corrections, files, label_steps, models, superseded
from agent.store.corrections import LIVE, Correction, State
from agent.store.database import Connection, signed
from vendor_kit.common.errors import InsituError
from vendor_kit.tables.sheet import shown
from vendor_kit.tables.words import BENIGN, LABEL_NAMES, MALICIOUS

MAX_AUTHOR = 200
MAX_NOTE = 2000

_DIGEST = re.compile("[0-9a-f]{64}|[0-9a-f]{40}|[0-9a-f]{32}")
_SEE_LIST = "`insitu label list` shows what there is."


@dataclass(frozen=True)
class Ending:
    """Corrections that were withdrawn or overruled, and the models that learned from them.

    `remaining` is all that now stands on those files. It includes `restored`, the earlier labels
    that the withdrawn ones had replaced.
    """

    ended: list[Correction]
    remaining: list[Correction]
    restored: list[Correction]
    models: list[int]
    in_active_model: bool


def submit(
    connection: Connection,
    statements: Sequence[Statement],
    actor: str,
    source: str,
    *,
    afresh: bool = True,
    logged: bool = True,
) -> list[StatementOutcome]:
    """Record statements, and give the outcome of each. `decisions.plan` holds the rules."""
    statements = list(map(_checked, statements))
    if signed(connection, ""):
        statements = [s._replace(author=signed(connection, s.author)) for s in statements]
    digests = {statement.digest for statement in statements}
    seen = files.named_by(connection, digests)
    recorded = corrections.matching(connection, tuple(State), names=digests.union(*seen.values()))
    decided = plan(statements, seen, recorded, afresh=afresh)
    now, source = time.time(), _storable(source, MAX_NOTE)
    added = [
        Correction(
            number,
            said.digest,
            sha256,
            said.label,
            State.STANDING if sha256 else State.WAITING,
            said.author,
            said.note,
            source,
            now,
        )
        for number, (said, sha256) in enumerate(decided.added, corrections.next_id(connection))
    ]
    corrections.end(connection, decided.superseded, State.SUPERSEDED, actor, now)
    corrections.add(connection, added)
    label_steps.add(connection, actor, added)
    if logged:
        log_change(connection, actor, "correction", added)
    return decided.outcomes


def step_of(connection: Connection, outcomes: Sequence[StatementOutcome], actor: str) -> int | None:
    """The step that `submit` has just made in this transaction, unless it recorded nothing."""
    if any(outcome.result in ACCEPTED for outcome in outcomes):
        return label_steps.last_id(connection, signed(connection, actor))
    return None


def confirm(
    connection: Connection, digests: Sequence[str] | None, actor: str
) -> list[StatementOutcome]:
    """Let benign MD5s and SHA-1s apply to the files that came later: these, or all with None."""
    if digests is None:
        pending = corrections.matching(connection, [State.UNCONFIRMED])
    else:
        pending = _each_has(connection, digests, [State.UNCONFIRMED], "awaits confirming")
    seen = files.named_by(connection, {c.digest for c in pending})
    confirmed = [c for c in pending if seen.get(c.digest) == [c.sha256]]
    corrections.make_standing(connection, [c.id for c in confirmed])
    log_change(connection, actor, "confirmation", confirmed)
    disputed = corrections.disputed(connection, (c.sha256 or "" for c in confirmed))
    applied = {c.id for c in confirmed}
    return [
        StatementOutcome(
            StatementResult.DISPUTED if c.sha256 in disputed else StatementResult.APPLIED, c.sha256
        )
        if c.id in applied
        else StatementOutcome(
            StatementResult.PASSED_OVER, c.sha256, f"{c.digest} names no single file now"
        )
        for c in pending
    ]


def withdraw(
    connection: Connection,
    digests: Sequence[str],
    actor: str,
    *,
    author: str | None = None,
    source: str | None = None,
    note: str = "",
) -> Ending:
    """Withdraw the corrections that match all that is given, and restore what they replaced.

    Nothing comes back that matches too: an author or a source is withdrawn with its history.
    Given only `digests`, withdraw the actor's own word on each file, or else the others' if they
    agree: choosing between two sides is for `settle`.
    """
    actor, author = signed(connection, actor), author and signed(connection, author)
    if digests:
        live = _each_has(connection, digests, LIVE, "stands")
    elif author is None and source is None:
        raise InsituError(
            "Nothing says what to withdraw.", "Give files, hashes, --author or --source."
        )
    else:
        live = corrections.matching(connection, LIVE, author, source)
    chosen = [c for c in live if author in (None, c.author) and source in (None, c.source)]
    if author is None and source is None:
        chosen = [c for group in _by_file(live).values() for c in _own_or_agreed(group, actor)]
    if not chosen:
        raise InsituError("No standing correction has that author or source.", _SEE_LIST)
    restored = _replaced_by(connection, chosen, source) if digests or source else []
    return _end(connection, chosen, State.WITHDRAWN, actor, "withdrawal", note, restored)


def undo(
    connection: Connection, chosen: Sequence[Correction], actor: str, note: str = ""
) -> Ending:
    """Withdraw exactly these live corrections, and restore what they replaced."""
    restored = _replaced_by(connection, chosen, None)
    return _end(connection, chosen, State.WITHDRAWN, actor, "withdrawal", note, restored)


def settle(
    connection: Connection, digests: Sequence[str], label: int, actor: str, note: str = ""
) -> Ending:
    """Decide disputed files for `label`, overruling the other side."""
    live = _each_has(connection, digests, (State.STANDING, State.WAITING), "is disputed")
    for name, group in _by_file(live).items():
        if len({c.label for c in group}) < 2:
            raise InsituError(
                f"Nobody disputes that {name} is {LABEL_NAMES[group[0].label]}.",
                "`insitu label withdraw` takes a correction back.",
            )
    losing = [c for c in live if c.label != label]
    return _end(connection, losing, State.OVERRULED, actor, "settlement", note)


def _each_has(
    connection: Connection, digests: Sequence[str], states: Sequence[State], what: str
) -> list[Correction]:
    """Give the corrections in `states` on these files. A digest with none is an error."""
    seen = files.named_by(connection, digests)
    names = set(digests).union(*seen.values())
    found = corrections.matching(connection, states, names=names)
    covered = {name for c in found for name in (c.digest, c.sha256)}
    for digest in digests:
        if covered.isdisjoint((digest, *seen.get(digest, ()))):
            raise InsituError(f"No correction of {digest} {what}.", _SEE_LIST)
    return found


def _by_file(found: Sequence[Correction]) -> dict[str, list[Correction]]:
    groups: dict[str, list[Correction]] = {}
    for correction in found:
        groups.setdefault(correction.sha256 or correction.digest, []).append(correction)
    return groups


def _own_or_agreed(group: list[Correction], actor: str) -> list[Correction]:
    chosen = [c for c in group if c.author == actor] or group
    if chosen is group and len({c.label for c in group}) > 1:
        raise InsituError(
            f"{', '.join(sorted({c.author for c in group}))} disagree about {group[0].digest}.",
            "Say whose word to withdraw with --author, or use `insitu label settle`.",
        )
    return chosen


def _replaced_by(
    connection: Connection, leaving: Sequence[Correction], not_from: str | None
) -> list[Correction]:
    """Give what `leaving` took the place of, as it would stand now. Skip one source's labels."""
    names = {name for c in leaving for name in (c.digest, c.sha256) if name}
    weak = superseded.weak_digests(connection, names)
    file_of = {digest: sha256 for sha256, digests in weak.items() for digest in digests}

    def subject(c: Correction) -> tuple[str, str]:
        return c.author, c.sha256 or file_of.get(c.digest, c.digest)

    history = defaultdict(list)
    for old in superseded.of_files(connection, names.union(file_of)):
        history[subject(old.correction), old.ended_at].append(old)
    gone = {c.id for c in leaving}
    staying = {
        subject(c) for c in corrections.matching(connection, names=names) if c.id not in gone
    }
    pending, restored = [c for c in leaving if subject(c) not in staying], []
    while pending:
        newer = pending.pop()
        for old in history.pop((subject(newer), newer.created_at), ()):
            if old.correction.source == not_from:
                pending.append(old.correction)
            else:
                restored.append(_as_it_would_stand(old, subject(newer)[1]))
    return sorted(restored)


def _as_it_would_stand(old: superseded.Superseded, name: str) -> Correction:
    """A benign MD5 or SHA-1 that was given before its file came must be confirmed again."""
    said = old.correction
    if len(name) < 64:
        return said._replace(state=State.WAITING)
    file_came_first = old.file_first_seen is not None and old.file_first_seen <= said.created_at
    binds = said.digest == name or said.label == MALICIOUS or file_came_first
    return said._replace(sha256=name, state=State.STANDING if binds else State.UNCONFIRMED)


def _end(
    connection: Connection,
    chosen: Sequence[Correction],
    state: State,
    actor: str,
    action: str,
    note: str,
    restored: Sequence[Correction] = (),
) -> Ending:
    chosen = sorted(chosen)
    corrections.end(connection, [c.id for c in chosen], state, actor, time.time())
    trained = corrections.models_trained_on(connection, chosen)
    log_change(connection, actor, action, chosen, reason=_storable(note, MAX_NOTE), models=trained)
    superseded.reinstate(connection, restored)
    log_change(connection, actor, "reinstatement", restored)
    remaining = corrections.matching(connection, names=_by_file(chosen))
    ended = [c._replace(state=state) for c in chosen]
    in_active_model = models.active_number(connection) in trained
    return Ending(ended, remaining, list(restored), trained, in_active_model)


def _checked(statement: Statement) -> Statement:
    digest, label, author, note = statement
    if not _DIGEST.fullmatch(digest) or label not in (BENIGN, MALICIOUS):
        raise InsituError(
            f"{shown(digest)} with the label {label} is not a correction.",
            "Give an MD5, SHA-1 or SHA-256 in lower-case hex, and 0 or 1.",
        )
    if not (author := _storable(author, MAX_AUTHOR)):
        raise InsituError("A correction needs an author.", "Give a name with --author.")
    return Statement(digest, int(label), author, _storable(note, MAX_NOTE))


@lru_cache(maxsize=1024)
def _storable(text: str, longest: int) -> str:
    text = text[:longest].strip().encode(errors="backslashreplace").decode()
    return unicodedata.normalize("NFC", text)
