"""Hold the site's tables against its audit log, to find what was changed behind the log's back."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from agent.labels.audit_entries import digest_of, logged_facts
from agent.store import audit_reading, corrections, kits, models, tokens
from agent.store.audit_reading import MOST_FAULTS, Entry, Fault, Verification
from agent.store.corrections import LIVE, Correction, State
from agent.store.database import Connection, NoResultFound
from agent.store.system_log import Head
from vendor_kit.kit.keys import fingerprint


def verify_log(connection: Connection, witnessed: Iterable[Head] = ()) -> Verification:
    """The chain first: only an intact log can vouch for the tables."""
    result = audit_reading.verify(connection, witnessed)
    if not result.intact:
        return result
    found = chain(
        _correction_faults(connection), _model_faults(connection), _token_faults(connection)
    )
    try:
        faults = list(islice(found, MOST_FAULTS))
    except LookupError, NoResultFound, TypeError, ValueError:
        faults = [Fault(None, "The log or a table is in a state that insitu never leaves it in.")]
    return replace(result, intact=not faults, faults=faults)


def _logged(connection: Connection, *actions: str) -> list[Entry]:
    each = (audit_reading.entries(connection, action, None, None) for action in actions)
    return sorted(chain(*each), key=lambda entry: entry.number)


def _ids(detail: dict[str, Any]) -> list[int]:
    if "ids" not in detail:
        return [detail["id"]]
    return [number for first, last in detail["ids"] for number in range(first, last + 1)]


def _agrees(detail: dict[str, Any], named: list[Correction]) -> bool:
    if "ids" in detail:
        return bool(digest_of(named) == detail["rows_sha256"])
    return logged_facts(named[0]).items() <= detail.items()


def _correction_faults(connection: Connection) -> Iterator[Fault]:
    stored = {said.id: said for said in corrections.matching(connection, tuple(State))}
    unlogged = set(stored)
    for entry in _logged(connection, "correction"):
        ids = _ids(entry.detail)
        unlogged.difference_update(ids)
        named = [stored[number] for number in ids if number in stored]
        if len(named) < len(ids) or not _agrees(entry.detail, named):
            reason = f"A correction of entry {entry.number} was changed or removed since."
            yield Fault(entry.number, reason)
    ended = {
        number
        for entry in _logged(connection, "withdrawal", "settlement")
        for number in _ids(entry.detail)
    }
    last_word = {key: number for number, said in stored.items() for key in _spoken_of(said)}
    for number, said in stored.items():
        name = f"Correction {number}, of {said.digest},"
        if number in unlogged:
            yield Fault(None, f"{name} is not in the log.")
        elif len(said.digest) == 64 and said.sha256 != said.digest:
            yield Fault(None, f"{name} was bound to another file.")
        elif said.state in LIVE and number in ended:
            yield Fault(None, f"{name} was ended in the log, yet stands.")
        elif said.state in (State.WITHDRAWN, State.OVERRULED) and number not in ended:
            yield Fault(None, f"{name} was ended, but not in the log.")
        elif said.state == State.SUPERSEDED and all(
            last_word[key] == number for key in _spoken_of(said)
        ):
            yield Fault(None, f"{name} is marked as replaced, but nothing replaced it.")


def _spoken_of(said: Correction) -> list[tuple[str, str]]:
    return [(said.author, name) for name in (said.digest, said.sha256) if name]


def _model_faults(connection: Connection) -> Iterator[Fault]:
    installs = _logged(connection, "kit")
    made = {(entry.detail["base"], entry.detail["base_digest"], None) for entry in installs} | {
        (entry.detail["model"], entry.detail["digest"], entry.detail["passed"])
        for entry in _logged(connection, "retrain")
        if "model" in entry.detail
    }
    for model in models.entries(connection):
        if (model.number, model.digest, model.passed) not in made:
            yield Fault(None, f"Model {model.number} is not as the log recorded it.")
    approved = [0, *(entry.detail["model"] for entry in _logged(connection, "approve", "rollback"))]
    if (active := models.active_number(connection)) != approved[-1]:
        yield Fault(None, f"Model {active} is active, but the log says model {approved[-1]}.")
    kit = kits.current(connection)
    trusted = {"digest": kit.digest, "signer": fingerprint(kit.signer), "version": kit.version}
    if not installs or not trusted.items() <= installs[-1].detail.items():
        yield Fault(None, "The current kit or its trusted key is not as the log recorded it.")


def _token_faults(connection: Connection) -> Iterator[Fault]:
    granted = {
        entry.detail["name"]: entry.detail.get("role")  # a revocation has none
        for entry in _logged(connection, "token", "revocation")
    }
    for token in tokens.valid(connection).values():
        if granted.get(token.name) != token.role:
            yield Fault(None, f"The token {token.name} is valid, but not as the log recorded it.")
