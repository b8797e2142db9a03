"""Compiled walks through flat trees."""

import math

import numpy as np
from numpy.typing import NDArray

from vendor_kit.common.arrays import Floats, Vectors
from vendor_kit.features.kernels import inner, light_kernel
from vendor_kit.model.trees import Nodes

_BLOCK_ROWS = 128  # rows that pass each split together, in the processor's vector registers
_USUAL_DEPTH = 10
_TILE_ROWS = 16
_FEWEST_FOR_A_BLOCK = 12


@inner
def child(nodes: Nodes, node: int, cell: float) -> int:
    """Where a value goes from a split."""
    at = np.uintp(node)  # an unsigned index needs no check for wrapping around
    words = nodes.category_words[at]
    if words == 0:
        return int(nodes.children[at, np.uintp(cell > nodes.value[at])])
    left = False
    if -1 < cell < 32 * words:
        category = int(cell)
        word = nodes.categories[int(nodes.value[at]) + category // 32]
        left = (word >> (category % 32)) & 1 == 1
    return int(nodes.children[at, 0 if left else 1])


@inner
def leaf(nodes: Nodes, tree: int, vector: Vectors) -> int:
    """The node at which a vector leaves a tree."""
    node = int(nodes.roots[tree])
    while nodes.column[np.uintp(node)] >= 0:
        node = child(nodes, node, vector[np.uintp(nodes.column[np.uintp(node)])])
    return node


@inner
def _split(nodes: Nodes, node: int, cells: Vectors, at: NDArray[np.int32]) -> None:
    """Move the rows of a block that stand at this split to its children."""
    here = np.int32(node)
    if nodes.category_words[node]:
        for row in range(len(at)):
            if at[row] == here:
                at[row] = child(nodes, node, cells[row])
        return
    # A float32 is above the threshold exactly if it is above the last float32 that is not.
    edge = np.float32(nodes.value[node])
    if edge > nodes.value[node]:
        edge = np.nextafter(edge, np.float32(-np.inf))
    left, right = np.int32(nodes.children[node, 0] - here), np.int32(nodes.children[node, 1] - here)
    for row in range(_BLOCK_ROWS):
        # An addition, since a conditional store is slow on many processors.
        step = right if cells[row] > edge else left
        at[row] += step & np.int32(-np.int32(at[row] == here))


@inner
def _transpose(tile: Vectors, columns: NDArray[np.uintp], block: Vectors, first: int) -> None:
    for column in columns:
        for row in range(len(tile)):
            block[column, np.uintp(first + row)] = tile[row, column]


def _steps(nodes: Nodes, vectors: Vectors) -> int:
    if len(vectors) < _FEWEST_FOR_A_BLOCK:
        return _USUAL_DEPTH * len(nodes.roots) * len(vectors)
    return len(nodes.column) * (len(vectors) + _BLOCK_ROWS)


@light_kernel(_steps)
def forest_margins(nodes: Nodes, vectors: Vectors) -> Floats:
    """A row for each vector, a column for each forest."""
    trees, totals = len(nodes.roots), np.zeros((len(nodes.offsets), len(vectors)))
    if len(vectors) < _FEWEST_FOR_A_BLOCK:
        for row in range(len(vectors)):
            for tree in range(trees):
                totals[nodes.forest[tree], row] += nodes.value[leaf(nodes, tree, vectors[row])]
        return totals.T + nodes.offsets
    tested = np.zeros(vectors.shape[1] + 1, np.bool_)  # the last stands for the leaves' -1
    tested[nodes.column] = True
    columns = np.flatnonzero(tested[:-1]).astype(np.uintp)
    block, at = (
        np.zeros((vectors.shape[1], _BLOCK_ROWS), np.float32),
        np.empty(_BLOCK_ROWS, np.int32),
    )
    for start in range(0, len(vectors), _BLOCK_ROWS):
        rows = min(_BLOCK_ROWS, len(vectors) - start)
        # A cache line's worth of rows at a time, since each row lies in other pages.
        for first in range(0, rows, _TILE_ROWS):
            tile = vectors[start + first : start + min(rows, first + _TILE_ROWS)]
            _transpose(tile, columns, block, first)
        for tree in range(trees):
            node = int(nodes.roots[tree])
            at[:] = node
            # A tree's splits stand before its leaves, and each after its parent.
            while nodes.column[node] >= 0:
                _split(nodes, node, block[nodes.column[node]], at)
                node += 1
            sums = totals[nodes.forest[tree], start:]
            for row in range(rows):
                sums[row] += nodes.value[np.uintp(at[row])]
    return totals.T + nodes.offsets


@light_kernel(steps=len)
def sigmoid(margins: Floats) -> Floats:
    """Margins as scores between 0 and 1."""
    # NumPy's exp can differ in the last bit with the array's length; this one cannot.
    scores = np.empty(len(margins))
    for row in range(len(margins)):
        scores[row] = 1 / (1 + math.exp(min(-margins[row], 700.0)))
    return scores
