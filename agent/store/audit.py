"""The log of every change, each entry chained to the one before."""

import hashlib
import json
import time
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, select

from agent.store.database import signed, writer_of
from agent.store.schema import audit_log
from agent.store.system_log import Head, announce

_LAST = select(audit_log.c.number, audit_log.c.digest).order_by(audit_log.c.number.desc()).limit(1)
_LAST_CHANGE = _LAST.with_only_columns(audit_log.c.number, audit_log.c.at)
# A transaction's last head vouches for its other entries, so that one alone is announced.
_unannounced: WeakKeyDictionary[Connection, Head] = WeakKeyDictionary()


def head(connection: Connection) -> Head:
    """The last entry's number and digest, which vouch for all before it."""
    last = connection.execute(_LAST).first()
    return Head(*last) if last else Head(0, "")


def first_digest(connection: Connection) -> str | None:
    """It tells one site from another."""
    first: str | None = connection.scalar(select(audit_log.c.digest).where(audit_log.c.number == 1))
    return first


def last_change(connection: Connection) -> tuple[int, float]:
    """The number and the time of the last entry."""
    number, at = connection.execute(_LAST_CHANGE).one()
    return number, at


def last_heads(connection: Connection, action: str, most: int) -> list[Head]:
    """Those of the entries with this action, the latest first."""
    chosen = _LAST.where(audit_log.c.action == action).limit(most)
    return [Head(*row) for row in connection.execute(chosen)]


def digest_of(previous: str, number: int, at: float, actor: str, action: str, detail: str) -> str:
    """An entry's digest, which chains it to the `previous` one."""
    # `default`, since an edited column may hold any type.
    chained = json.dumps([previous, number, at, actor, action, detail], default=repr)
    return hashlib.sha256(chained.encode()).hexdigest()


def append(connection: Connection, actor: str, action: str, **detail: object) -> None:
    """Call this in the transaction that makes the change, so that both or neither are kept."""
    last, actor = head(connection), signed(connection, actor)
    entry = (last.number + 1, time.time(), actor, action, json.dumps(detail, sort_keys=True))
    new = Head(entry[0], digest_of(last.digest, *entry))
    connection.execute(
        audit_log.insert(), dict(zip(audit_log.c.keys(), (*entry, new.digest), strict=True))
    )
    if connection not in _unannounced:
        writer = writer_of(connection)
        # Any sooner, and a change that was rolled back would look like a removed tail.
        writer.after_commit.append(lambda: announce(writer.home, _unannounced.pop(connection)))
    _unannounced[connection] = new
