"""Loops compiled to machine code, once per installation."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba

from vendor_kit.features.cache import cache_directory

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile `function` at its first call. It runs without the GIL and checks no bounds.

    Numba notices changes only in a kernel's own file, so the kernels that it calls and the
    constants that it reads must stand in that file.
    """
    directory = cache_directory()
    if directory:
        numba.config.CACHE_DIR = str(directory)
    compiled = numba.njit(function, nogil=True, cache=directory is not None, error_model="numpy")
    return cast(Callable[Arguments, Result], compiled)
