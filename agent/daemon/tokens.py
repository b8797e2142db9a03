"""Named API tokens. Only their digests are kept."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime

from agent.daemon.callers import Caller, Role
from agent.store import audit, tokens
from agent.store.database import Database
from vendor_kit.common.errors import InsituError
from vendor_kit.common.wording import moment

_LONGEST_NAME = 100


@dataclass(frozen=True)
class Token:
    """What is known of an API token. Its secret is not kept."""

    name: str
    role: Role
    created: datetime
    revoked: datetime | None


def _digest(secret: str) -> str:
    """256 random bits need no slow hash."""
    return hashlib.sha256(secret.encode()).hexdigest()


def _check(name: str) -> None:
    if not (0 < len(name) <= _LONGEST_NAME and name.isprintable() and name == name.strip()):
        raise InsituError(
            "That name is unusable.", f"Give up to {_LONGEST_NAME} printable characters."
        )


def create(database: Database, name: str, role: Role, actor: str) -> str:
    """Make a token, and return its secret, which can never be shown again."""
    _check(name)
    secret = f"insitu_{secrets.token_urlsafe(32)}"
    with database.writing() as connection:
        if name in tokens.valid(connection):
            raise InsituError(f"The token {name} exists.", "Revoke it first, or give another name.")
        tokens.add(connection, name, role, _digest(secret))
        audit.append(connection, actor, "token", name=name, role=role)
    return secret


def revoke(database: Database, name: str, actor: str) -> None:
    """End a token at once, also for a daemon that is running."""
    _check(name)
    with database.writing() as connection:
        if not tokens.revoke(connection, name):
            raise InsituError(f"No token {name} is in use.", "`insitu token list` shows them.")
        audit.append(connection, actor, "revocation", name=name)


def listed(database: Database) -> list[Token]:
    """Every token, also those revoked."""
    with database.reading() as connection:
        rows = tokens.every(connection)
    return [
        Token(t.name, Role(t.role), moment(t.created_at), t.revoked_at and moment(t.revoked_at))
        for t in rows
    ]


def holder(database: Database, secret: str) -> Caller | None:
    """Whom a secret stands for, or None if it is unknown or revoked."""
    with database.reading() as connection:
        row = tokens.with_digest(connection, _digest(secret))
    return Caller(row.name, Role(row.role)) if row else None
