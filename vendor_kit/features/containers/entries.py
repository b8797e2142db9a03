"""What the reader of a format yields."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from vendor_kit.features.causes import Cause


class ContainerError(Exception):
    """Something cannot be read. Readers may raise anything else for damage."""

    def __init__(self, cause: Cause | None, reason: str) -> None:
        super().__init__(reason)
        self.cause, self.reason = cause, reason


@dataclass(frozen=True)
class ContainerEntry:
    """A member. Its pieces are read before the next entry is asked for, or never."""

    name: str
    pieces: Iterable[bytes]
    stated_size: int = 0
    fragment: bool = False  # see `Finding`


def unreadable(name: str, error: Exception) -> ContainerEntry:
    """An entry that raises this error, after which its reader goes on."""

    def pieces() -> Iterator[bytes]:
        yield from ()
        raise error

    return ContainerEntry(name, pieces())


def damaged(detail: object) -> ContainerError:
    """The error for a container that breaks its format's rules."""
    return ContainerError(Cause.BROKEN_CONTAINER, f"It is damaged or cut short ({detail})")


def encrypted(cause: Cause) -> ContainerError:
    """The error for what takes a password or a key."""
    return ContainerError(cause, "It is encrypted")


def unsupported(detail: object) -> ContainerError:
    """The error for what other programs may well open."""
    return ContainerError(Cause.UNSUPPORTED, f"It cannot be opened ({detail})")


def one_volume() -> ContainerError:
    """The error for a part of a split archive."""
    return unsupported("it is one part of several")
