"""Loops compiled to machine code, once per installation.

Numba is imported only when the first of them is needed: that takes a third of a one-file scan.
"""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any, cast

import numpy as np

from vendor_kit.common.arrays import Vectors
from vendor_kit.common.side_jobs import Once

_steps_left = 50_000  # that Python may take itself; they cost less than loading compiled code


class _Kernel:
    def __init__(self, function: Callable[..., Any], is_helper: bool = False) -> None:
        update_wrapper(self, function)
        self.function, self._is_helper = function, is_helper
        self._compiled = Once(self._compile)

    def _compile(self) -> Any:
        from vendor_kit.features import compiler

        stop_interpreting()
        return (compiler.helper if self._is_helper else compiler.cached)(self.function)

    @property
    def _numba_type_(self) -> Any:
        """By which Numba lets one kernel call another."""
        return self._compiled()._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        return (self.function if self._is_helper else self._compiled())(*arguments)


class _LightKernel(_Kernel):
    steps: Callable[..., int]

    def __call__(self, *arguments: Any) -> Any:
        global _steps_left
        if _steps_left > 0 and (_steps_left := _steps_left - self.steps(*arguments)) > 0:
            return self.function(*arguments)
        return self._compiled()(*arguments)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` at its first call. It runs without the GIL and checks no bounds.

    Numba notices changes only in a kernel's own file, so the kernels that it calls and the
    constants that it reads must stand in that file.
    """
    return cast(Function, _Kernel(function))


def light_kernel[Function: Callable[..., Any]](
    steps: Callable[..., int],
) -> Callable[[Function], Function]:
    """A kernel that Python runs itself, until the `steps` of all such calls come to too many."""

    def decorate(function: Function) -> Function:
        made = _LightKernel(function)
        made.steps = steps
        return cast(Function, made)

    return decorate


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel's helper. It cannot allocate, and so skips the counting of references to arrays,
    which would cost twenty times its work."""
    return cast(Function, _Kernel(function, is_helper=True))


def stop_interpreting() -> None:
    """From now on, light kernels run compiled too."""
    global _steps_left
    _steps_left = 0


def kernel_input(vectors: Vectors) -> Vectors:
    """The vectors as one kind of array, mostly without a copy, so that a kernel compiles once."""
    view = np.ascontiguousarray(vectors, np.float32).view()
    view.flags.writeable = False
    return view
