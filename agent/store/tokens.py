"""The API's tokens. Each has a `name`, `role`, `digest`, `created_at` and `revoked_at`."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, select

from agent.store.dialects import put
from agent.store.schema import tokens

_VALID = tokens.c.revoked_at.is_(None)
_WITH_DIGEST = select(tokens).where(tokens.c.digest == bindparam("digest"), _VALID)


def every(connection: Connection) -> Sequence[Any]:
    """Revoked ones too, by name."""
    return connection.execute(select(tokens).order_by(tokens.c.name)).all()


def valid(connection: Connection) -> dict[str, Any]:
    """Those that are not revoked, by name."""
    return {token.name: token for token in connection.execute(select(tokens).where(_VALID))}


def with_digest(connection: Connection, digest: str) -> Any:
    """The valid token whose secret has this digest, or None."""
    return connection.execute(_WITH_DIGEST, {"digest": digest}).first()


def add(connection: Connection, name: str, role: str, digest: str) -> None:
    """It takes the place of any earlier token of that name."""
    times = {"created_at": time.time(), "revoked_at": None}
    put(connection, tokens, [{"name": name, "role": role, "digest": digest, **times}])


def revoke(connection: Connection, name: str) -> bool:
    """Whether a valid token had that name."""
    revoking = tokens.update().where(tokens.c.name == name, _VALID).values(revoked_at=time.time())
    return bool(connection.execute(revoking).rowcount)
