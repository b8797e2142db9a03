"""Finding and reading files that may be anything: huge, special, vanishing or unreadable."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from vendor_kit.features.content import Content, is_program


class NotPE(Exception):  # noqa: N818
    """The file is not a Windows program."""


class UnreadableSample(Exception):  # noqa: N818
    """The file could not be read whole. `reason` is for the user."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def walk(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield each named file, and the files below each named folder in sorted order.

    Inside a folder, links to files count as files. Links to folders are not followed, and FIFOs,
    sockets and devices are passed over. What cannot be listed or resolved is yielded, so that
    reading it reports why.
    """
    for path in paths:
        pending = [(path, True)]
        while pending:
            current, may_be_folder = pending.pop()
            try:
                children = _children(current) if may_be_folder else None
            except OSError, ValueError:
                children = None
            if children is None:
                yield current
            else:
                pending.extend(reversed(children))


def _children(folder: Path) -> list[tuple[Path, bool]]:
    with os.scandir(folder) as entries:
        return [
            (folder / entry.name, entry.is_dir(follow_symlinks=False))
            for entry in sorted(entries, key=lambda entry: os.fsencode(entry.name))
            if _is_wanted(entry)
        ]


def _is_wanted(entry: os.DirEntry[str]) -> bool:
    try:
        if entry.is_dir(follow_symlinks=False) or entry.is_file():
            return True
        entry.stat()
    except OSError:
        return True
    return False


def read_sample(path: Path, max_bytes: int) -> bytes:
    """A whole PE file's bytes. Raises `NotPE` or `UnreadableSample`."""
    try:
        # Merely opening a device can act on it, so look first. An unlistable folder fails to open.
        if not stat.S_ISDIR(mode := path.stat().st_mode):
            _require_regular(mode)
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError as error:
        raise UnreadableSample(str(error.strerror)) from error
    except ValueError as error:
        raise UnreadableSample("Not a valid path") from error
    try:
        return read_descriptor(descriptor, max_bytes)
    finally:
        os.close(descriptor)


def read_descriptor(descriptor: int, max_bytes: int) -> bytes:
    """Read a whole PE file, wherever the descriptor stands and without moving it."""
    with unchanging(descriptor) as content:
        if not is_program(content):
            raise NotPE
        if content.size > max_bytes:
            raise UnreadableSample(too_large(content.size, max_bytes))
        return content.read()


@contextmanager
def unchanging(descriptor: int) -> Iterator[Content]:
    """The file's content, or UnreadableSample if it cannot be read or changes meanwhile."""
    try:
        before = os.fstat(descriptor)
        _require_regular(before.st_mode)
        yield Content(descriptor, before.st_size)
        after = os.fstat(descriptor)
        # Files in /proc have a size of zero, whatever they hold.
        is_longer = os.pread(descriptor, 1, before.st_size)
    except OSError as error:
        raise UnreadableSample(str(error.strerror)) from error
    if is_longer or (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        raise UnreadableSample("The file changed while it was read")


def too_large(size: int, max_bytes: int) -> str:
    """The reason given for a file over the size limit."""
    return f"The file has {size:,} bytes, over the size limit of {max_bytes:,}"


def _require_regular(mode: int) -> None:
    if not stat.S_ISREG(mode):
        raise UnreadableSample("Not a regular file")
