"""The log of every change, each entry chained to the one before."""

import hashlib
import json
import time

from sqlalchemy import Connection, select

from agent.store.schema import audit_log


def append(connection: Connection, actor: str, action: str, **detail: object) -> None:
    """Call this in the transaction that makes the change, so that both or neither are kept."""
    last = connection.execute(
        select(audit_log.c.number, audit_log.c.digest).order_by(audit_log.c.number.desc()).limit(1)
    ).first()
    number, previous = (last.number + 1, last.digest) if last else (1, "")
    entry = {
        "number": number,
        "at": time.time(),
        "actor": actor,
        "action": action,
        "detail": json.dumps(detail, sort_keys=True),
    }
    digest = hashlib.sha256(json.dumps([previous, *entry.values()]).encode()).hexdigest()
    connection.execute(audit_log.insert(), {**entry, "digest": digest})
