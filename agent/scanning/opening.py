"""Open a file that may be anything, and that may be swapped for another meanwhile."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from vendor_kit.features.samples import UnreadableSample

OUT_OF_BOUNDS = "Access denied"


def is_within(path: Path, roots: tuple[Path, ...]) -> bool:
    """`roots` are resolved already."""
    return any(map(Path(os.path.realpath(path)).is_relative_to, roots))


@contextmanager
def opened(
    path: Path, close: Callable[[int], None], roots: tuple[Path, ...] | None = None
) -> Iterator[int]:
    """A descriptor to read, or UnreadableSample. With `roots`, only of a file inside them."""
    try:
        descriptor = _open(path, roots)
    except OSError as error:
        raise UnreadableSample(str(error.strerror)) from error
    except ValueError as error:
        raise UnreadableSample("Not a valid path") from error
    try:
        yield descriptor
    finally:
        close(descriptor)


def _open(path: Path, roots: tuple[Path, ...] | None) -> int:
    # Asked first as well, so that no error tells what exists outside the roots.
    if roots is not None and not is_within(path, roots):
        raise UnreadableSample(OUT_OF_BOUNDS)
    # Merely opening a device can act on it. O_PATH pins the file without opening it.
    pinned = os.open(path, os.O_PATH)
    try:
        link = Path(f"/proc/self/fd/{pinned}")
        if roots is not None and not any(map(link.readlink().is_relative_to, roots)):
            raise UnreadableSample(OUT_OF_BOUNDS)
        mode = os.fstat(pinned).st_mode
        # A folder comes here only if it could not be listed, and opening it says why.
        if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
            raise UnreadableSample("Not a regular file")
        return os.open(link, os.O_RDONLY | os.O_NONBLOCK)
    finally:
        os.close(pinned)
