"""What comes of extracting one file."""

from dataclasses import dataclass

from vendor_kit.arrays import Vectors


@dataclass(frozen=True)
class Extraction:
    """Either a vector, or the reason why there is none.

    A file is `cut` if its headers promise bytes past its end. Its vector describes only what is
    left, so it must never be called benign or trained on.
    """

    vector: Vectors | None
    cut: bool = False
    error: str | None = None
