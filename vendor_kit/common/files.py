"""Files that are either whole or absent, even after a kill or a power cut."""

import fcntl
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from vendor_kit.common.errors import InsituError

_PARTIAL = f".{'[0-9a-f]' * 16}.partial"


@contextmanager
def atomic_writer(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Yield a stream that replaces `path` on success. A private file is 0600 from the start.

    Where the file system allows, it has no name until it is whole, so a kill leaves nothing.
    """
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        descriptor, is_named = _create(partial, 0o600 if private else 0o666)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    try:
        with os.fdopen(descriptor, "w+b") as stream:
            _hold(descriptor)
            yield stream
            stream.flush()
            os.fsync(descriptor)
            if not is_named:
                # Python follows the link only if it is given a descriptor, here unused.
                os.link(f"/proc/self/fd/{descriptor}", partial, src_dir_fd=descriptor)
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_directory(path.parent)


def _create(partial: Path, mode: int) -> tuple[int, bool]:
    """A new file's descriptor, and whether it needed the name."""
    with suppress(OSError):
        return os.open(partial.parent, os.O_RDWR | os.O_TMPFILE, mode), False
    remove_abandoned(partial.parent)
    return os.open(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode), True


def write_atomically(path: Path, content: bytes, *, private: bool = False) -> None:
    """Replace `path` with `content`, wholly or not at all."""
    with atomic_writer(path, private=private) as stream:
        stream.write(content)


@contextmanager
def scratch_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """A private folder that is removed at the end or, after a kill, by the next of its kind."""
    remove_abandoned(parent, prefix)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=prefix, dir=parent))
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, descriptor)
        _hold(descriptor)
        yield Path(folder)


def remove_abandoned(parent: Path, *prefixes: str) -> None:
    """Remove the partial files, and scratch folders with these prefixes, of killed processes."""
    for pattern in (_PARTIAL, *(prefix + "[a-z0-9_]" * 8 for prefix in prefixes)):
        for path in parent.glob(pattern):
            with suppress(OSError), ExitStack() as stack:
                descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                stack.callback(os.close, descriptor)
                status = os.fstat(descriptor)
                is_folder = stat.S_ISDIR(status.st_mode)
                # An empty one may be so new that its maker does not hold it yet.
                if any(path.iterdir()) if is_folder else status.st_size:
                    fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    shutil.rmtree(path) if is_folder else path.unlink()


def _hold(descriptor: int) -> None:
    """Mark it as in use for as long as this process lives."""
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def read_small(path: Path, most: int) -> bytes:
    """Read a file that has no reason to be large, and refuse one that is."""
    with path.open("rb") as stream:
        content = stream.read(most + 1)
    if len(content) > most:
        raise InsituError(
            f"{path} is larger than {most:,} bytes.", "Check that it is the right file."
        )
    return content


def sync_directory(directory: Path) -> None:
    """Make the names in a folder outlast a power cut."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
