"""Record, list and withdraw corrections."""

import time
from collections.abc import Sequence

from sqlalchemy import Connection, select

from agent.store import audit
from agent.store.corrections import State
from agent.store.schema import corrections


def record(
    connection: Connection,
    labels: Sequence[tuple[str, int]],
    author: str,
    note: str,
    source: str,
) -> int:
    """Label files by SHA-256. An author's new word replaces their old. Returns how many changed."""
    now, changed = time.time(), 0
    for sha256, label in labels:
        own = (corrections.c.sha256 == sha256) & (corrections.c.author == author)
        own &= corrections.c.state == State.STANDING
        if connection.scalar(select(corrections.c.label).where(own)) == label:
            continue
        ended = {"state": State.SUPERSEDED, "ended_at": now, "ended_by": author}
        connection.execute(corrections.update().where(own).values(ended))
        said = {"sha256": sha256, "label": label, "note": note, "source": source}
        connection.execute(
            corrections.insert(),
            {
                **said,
                "digest": sha256,
                "state": State.STANDING,
                "author": author,
                "created_at": now,
            },
        )
        audit.append(connection, author, "correction", **said)
        changed += 1
    return changed
