"""Compiled walks through flat trees."""

import math
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from vendor_kit.common.arrays import Floats, Vectors
from vendor_kit.features.kernels import kernel
from vendor_kit.model.trees import Nodes

_BLOCK_ROWS = 16  # rows that walk a tree in step, so that their loads overlap
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def inner(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """A kernel's helper. It cannot allocate, and so skips the counting of references to arrays,
    which would cost twenty times its work."""
    compiled = numba.njit(function, _nrt=False, forceinline=True, error_model="numpy")
    return cast(Callable[_Arguments, _Result], compiled)


@inner
def child(nodes: Nodes, node: int, cell: float) -> int:
    words = nodes.category_words[node]
    if words == 0:
        return int(nodes.children[node, int(cell > nodes.value[node])])
    left = False
    if -1 < cell < 32 * words:
        category = int(cell)
        word = nodes.categories[int(nodes.value[node]) + category // 32]
        left = (word >> (category % 32)) & 1 == 1
    return int(nodes.children[node, 0 if left else 1])


@inner
def leaf(nodes: Nodes, tree: int, vector: Vectors) -> int:
    node = int(nodes.roots[tree])
    while nodes.column[node] >= 0:
        node = child(nodes, node, vector[nodes.column[node]])
    return node


@inner
def _descend(
    nodes: Nodes, tree: int, vectors: Vectors, start: int, rows: int, at: NDArray[np.int32]
) -> None:
    """Take a block of rows to their leaves. A leaf is its own child, so none need wait."""
    for row in range(rows):
        at[row] = nodes.roots[tree]
    moving = True
    while moving:
        moving = False
        for row in range(rows):
            node = child(nodes, at[row], vectors[start + row, nodes.column[at[row]]])
            moving |= node != at[row]
            at[row] = node


@kernel
def forest_margins(nodes: Nodes, vectors: Vectors) -> Floats:
    """A row for each vector, a column for each forest."""
    totals = np.zeros((len(vectors), len(nodes.offsets)))
    at = np.empty(_BLOCK_ROWS, np.int32)
    for start in range(0, len(vectors), _BLOCK_ROWS):
        rows = min(_BLOCK_ROWS, len(vectors) - start)
        for tree in range(len(nodes.roots)):
            _descend(nodes, tree, vectors, start, rows, at)
            for row in range(rows):
                totals[start + row, nodes.forest[tree]] += nodes.value[at[row]]
    return totals + nodes.offsets


@kernel
def sigmoid(margins: Floats) -> Floats:
    # NumPy's exp can differ in the last bit with the array's length; this one cannot.
    scores = np.empty(len(margins))
    for row in range(len(margins)):
        scores[row] = 1 / (1 + math.exp(min(-margins[row], 700.0)))
    return scores
