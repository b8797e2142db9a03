"""Where compiled code is kept. Whoever can write there can run code as this user."""

import os
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def cache_directory() -> Path | None:
    """The first usable place that no other user can change; with none, each process compiles."""
    candidates = (
        Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "insitu"),
        Path(os.environ.get("TMPDIR") or "/tmp", f"insitu-cache-{os.geteuid()}"),
    )
    for candidate in candidates:
        with suppress(OSError, RuntimeError):  # RuntimeError: this user has no home
            parent = candidate.expanduser().parent.resolve()
            parent.mkdir(mode=0o700, exist_ok=True)
            directory = parent / candidate.name
            directory.mkdir(mode=0o700, exist_ok=True)
            if _is_private(directory) and os.access(directory, os.W_OK):
                return directory
    return None


def _is_private(directory: Path) -> bool:
    own = directory.lstat()
    if not stat.S_ISDIR(own.st_mode) or own.st_uid != os.geteuid() or own.st_mode & 0o077:
        return False
    return all(
        above.st_uid in (0, os.geteuid())
        and (not above.st_mode & 0o022 or above.st_mode & stat.S_ISVTX)
        for above in map(Path.lstat, directory.parents)
    )
