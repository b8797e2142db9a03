"""Loops compiled to machine code, once per installation."""

from collections.abc import Callable
from contextlib import suppress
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
    # Numba has no setting for this, and would fail the call when a full disk refuses the code.
    cache = compiled._cache
    cache.save_overload = _unless_it_fails(cache.save_overload)
    return cast(Callable[Arguments, Result], compiled)


def _unless_it_fails(save: Callable[..., None]) -> Callable[..., None]:
    def trying(*arguments: object) -> None:
        with suppress(OSError):
            save(*arguments)

    return trying
