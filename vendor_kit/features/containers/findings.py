"""What opening a container gives, and the limits on it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from vendor_kit.features.causes import Cause

_BYTES_AT_ANY_RATIO = 1 << 30
_BYTES_A_TIME_LIMIT = 256 << 20


@dataclass(frozen=True)
class ContainerLimits:
    """Each holds for a whole file, with all that is nested in it."""

    max_depth: int = 24
    max_members: int = 250_000
    max_unpacked_mib: int = 32_768
    max_ratio: int = 250
    seconds: float = 120

    def bytes_for(self, size: int) -> int:
        """How much a file of this size may unpack to."""
        return min(self.max_unpacked_mib << 20, max(_BYTES_AT_ANY_RATIO, self.max_ratio * size))

    def seconds_for(self, size: int) -> float:
        """How long a file of this size may take."""
        return self.seconds * max(1, size / _BYTES_A_TIME_LIMIT)


class Kind(StrEnum):
    """What a finding is."""

    PROGRAM = "program"
    EICAR = "eicar"
    CONTAINER = "container"
    OTHER = "other"
    FAULT = "fault"  # something that could not be read


class Finding(NamedTuple):
    """One member of one container. A container that occurs twice is opened only once."""

    parent: str  # the SHA-256 of the container; empty for the outermost
    name: str  # may be empty, and is never used as a path
    kind: Kind
    fragment: bool = False  # a piece of a member that is also judged whole, so it may be cut
    sha256: str | None = None
    size: int | None = None
    cause: Cause | None = None  # None in a fault that is this host's own
    reason: str | None = None

    @property
    def is_overrun(self) -> bool:
        """Whether the outermost container used up its time, and would again."""
        return self.cause == Cause.TIME

    @classmethod
    def fault(cls, cause: Cause | None, reason: str, parent: str = "", name: str = "") -> Finding:
        """By default, a fault of the outermost container as a whole."""
        return cls(parent, name, Kind.FAULT, cause=cause, reason=reason)


def inside(container: str, name: str) -> str:
    """How a member is named to people: `mail.eml!invoice.zip!invoice.exe`."""
    return "!".join(filter(None, (container, name)))
