"""Single values that must outlive the daemon."""

from sqlalchemy import Connection, select

from agent.store.dialects import put
from agent.store.schema import state


def read(connection: Connection, key: str) -> str | None:
    """The value that was last written under this key, if any."""
    value: str | None = connection.scalar(select(state.c.value).where(state.c.key == key))
    return value


def write(connection: Connection, key: str, value: str) -> None:
    """Replace the value under this key."""
    put(connection, state, [{"key": key, "value": value}])
