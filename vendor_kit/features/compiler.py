"""How Numba compiles the kernels, and keeps their code."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from vendor_kit.features.cache import cache_directory


def cached(function: Callable[..., Any]) -> Any:
    """Compiled at its first call, unless an earlier process has saved the code."""
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    if directory := cache_directory():
        numba.config.CACHE_DIR = str(directory)
        compiled._cache = _KernelCache(function)
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Compiled into each kernel that calls it."""
    return numba.njit(function, _nrt=False, forceinline=True, error_model="numpy")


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
