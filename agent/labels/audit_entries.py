"""How changes to corrections stand in the audit log."""

import hashlib
import json
from collections.abc import Sequence

from agent.store import audit
from agent.store.corrections import Correction
from agent.store.database import Connection
from vendor_kit.tables.words import LABEL_NAMES

# A change of more corrections than this is logged as one entry, which holds their digest.
LOGGED_SINGLY = 100


def log_change(
    connection: Connection, actor: str, action: str, changed: Sequence[Correction], **more: object
) -> None:
    """Write an entry for each changed correction, or one for many. `more` goes into each."""
    if len(changed) <= LOGGED_SINGLY:
        for correction in changed:
            audit.append(connection, actor, action, **logged_facts(correction), **more)
        return
    audit.append(
        connection,
        actor,
        action,
        count=len(changed),
        malicious=sum(c.label for c in changed),
        ids=_runs([c.id for c in changed]),
        sources=sorted({c.source for c in changed})[:LOGGED_SINGLY],
        rows_sha256=digest_of(changed),
        **more,
    )


def logged_facts(correction: Correction) -> dict[str, object]:
    """What never changes about a correction."""
    number, digest, _, label, _, author, note, source, _ = correction
    said = {"id": number, "hash": digest, "label": LABEL_NAMES[label], "author": author}
    return {**said, "note": note, "source": source}


def digest_of(changed: Sequence[Correction]) -> str:
    """Bind a log entry to many corrections, taken in the order of their ids."""
    return hashlib.sha256(json.dumps(list(map(logged_facts, changed))).encode()).hexdigest()


def _runs(ids: Sequence[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for number in ids:
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return runs
