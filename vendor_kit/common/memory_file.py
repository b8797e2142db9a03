"""A file that is only in memory, to hand bytes to another process even on a full disk."""

import ctypes
import os
from typing import BinaryIO

_CLOSE_ON_EXEC = 1
# Builds of Python for an old C library lack `os.memfd_create`.
_LIBC = ctypes.CDLL(None, use_errno=True)


def memory_file() -> BinaryIO:
    """A new, empty file without a name, open for reading and writing."""
    if (descriptor := _LIBC.memfd_create(b"insitu", _CLOSE_ON_EXEC)) < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return os.fdopen(descriptor, "w+b")
