"""Loops compiled to machine code, once per installation."""

from collections.abc import Callable
from contextlib import suppress
from typing import cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from vendor_kit.common.arrays import Vectors
from vendor_kit.features.cache import cache_directory


def kernel[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Compile `function` at its first call. It runs without the GIL and checks no bounds.

    Numba notices changes only in a kernel's own file, so the kernels that it calls and the
    constants that it reads must stand in that file.
    """
    directory = cache_directory()
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    if directory:
        numba.config.CACHE_DIR = str(directory)
        compiled._cache = _KernelCache(function)
    return cast(Callable[Arguments, Result], compiled)


def kernel_input(vectors: Vectors) -> Vectors:
    """The vectors as one kind of array, mostly without a copy, so that a kernel compiles once."""
    view = np.ascontiguousarray(vectors, np.float32).view()
    view.flags.writeable = False
    return view


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's own cache, with two changes for which it has no setting."""

    def load_overload(self, signature: object, context: object) -> object:
        """Numba would first import its whole compiler and SciPy: half of a one-file scan."""
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except AttributeError, ImportError:
            # It reads an earlier release's index before it sees that this is stale, and the index
            # may name a class that is gone.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: object, code: object) -> None:
        """Numba would fail the call when a full disk refuses the code."""
        with suppress(OSError):
            super().save_overload(signature, code)
