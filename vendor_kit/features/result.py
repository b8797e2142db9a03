"""What comes of extracting one file."""

from dataclasses import dataclass

from vendor_kit.common.arrays import Vectors
from vendor_kit.features.causes import Cause


@dataclass(frozen=True)
class Extraction:
    """Either a vector, or the reason why there is none.

    A file is `cut` if its headers promise bytes past its end. Its vector describes only what is
    left, so it must never be called benign or trained on.
    """

    vector: Vectors | None
    cut: bool = False
    error: str | None = None
    cause: Cause | None = None  # of the error, unless it is this host's own
    seconds: float = 0  # that a worker spent on it

    @property
    def is_retry(self) -> bool:
        """Whether it failed for a reason that is not the file's."""
        return self.vector is None and self.cause is None
