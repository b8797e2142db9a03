"""Compiled searches for a variant of a vector that every forest passes.

Forests are offset so that the goal is a margin below zero. Each search changes `vector` in place,
until it gets there or stalls, which is after `patience` tries in a row that gain nothing.
`floor` is the lowest value that the attacker can give each column.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vendor_kit.common.arrays import Floats, Indices, Vectors
from vendor_kit.features.kernels import inner, kernel
from vendor_kit.model.scoring import child, forest_margins, leaf
from vendor_kit.model.trees import Nodes

_DRAWS_PER_TRY = 40  # most draws change nothing that a tree looks at, and cost no try
_PROGRESS = 1e-5  # raw units
_TRIES_AT_ONCE = 128


class AttackPosition(NamedTuple):
    """A vector's paths through the trees, so that a move rescores only the trees that test it."""

    outputs: Floats  # of each tree
    totals: Floats  # of each forest
    trial: Floats  # scratch for `totals`
    on_path: NDArray[np.int16]  # column, tree
    tested: NDArray[np.int32]  # how many splits on those paths test each column


@inner
def _settled(nodes: Nodes, node: int, vector: Vectors, places: NDArray[np.int32]) -> int:
    """The first leaf, or split on a column that may change, on the vector's way from a node."""
    while nodes.column[node] >= 0 and places[nodes.column[node]] < 0:
        node = child(nodes, node, vector[nodes.column[node]])
    return node


@kernel
def restricted(nodes: Nodes, vector: Vectors, places: NDArray[np.int32]) -> Nodes:
    """The same forests, for variants of `vector` that hold only the columns with a place.

    Splits on the others are decided now, so that a search of few columns meets few trees.
    """
    offsets, roots, forest = nodes.offsets.copy(), nodes.roots.copy(), nodes.forest.copy()
    source, ends = np.empty_like(nodes.column), np.empty_like(nodes.column)
    children, trees, size = np.empty_like(nodes.children), 0, 0
    for tree in range(len(nodes.roots)):
        source[size] = _settled(nodes, int(nodes.roots[tree]), vector, places)
        if nodes.column[source[size]] < 0:
            offsets[nodes.forest[tree]] += nodes.value[source[size]]
            continue
        roots[trees], forest[trees] = size, nodes.forest[tree]
        split, size, leaves = size, size + 1, 0
        while split < size:
            for side in range(2):
                node = _settled(nodes, int(nodes.children[source[split], side]), vector, places)
                if nodes.column[node] >= 0:
                    children[split, side], source[size], size = size, node, size + 1
                else:
                    children[split, side], ends[leaves], leaves = -1 - leaves, node, leaves + 1
            split += 1
        # Leaves stand after their tree's splits, so only now are their places known.
        for split in range(roots[trees], size):
            for side in range(2):
                if children[split, side] < 0:
                    children[split, side] = size - 1 - children[split, side]
        for end in range(leaves):
            source[size], children[size, 0], children[size, 1] = ends[end], size, size
            size += 1
        trees += 1
    kept = source[:size]
    return Nodes(
        roots[:trees],
        forest[:trees],
        offsets,
        places[nodes.column[kept]],
        nodes.value[kept],
        children[:size],
        nodes.category_words[kept],
        nodes.categories,
    )


@kernel
def _position(nodes: Nodes, vector: Vectors) -> AttackPosition:
    trees, width = len(nodes.roots), len(vector)
    at = AttackPosition(
        np.zeros(trees),
        nodes.offsets.copy(),
        np.zeros(len(nodes.offsets)),
        np.zeros((width, trees), np.int16),
        np.zeros(width, np.int32),
    )
    for tree in range(trees):
        _trace(nodes, at, tree, vector, 1)
    return at


@inner
def _excess(totals: Floats) -> float:
    excess = 0.0
    for total in totals:
        excess += max(total + 1e-6, 0.0)
    return excess


@inner
def _trace(nodes: Nodes, at: AttackPosition, tree: int, vector: Vectors, sign: int) -> None:
    """Add (+1) or take back (-1) one tree's path."""
    node = int(nodes.roots[tree])
    while nodes.column[node] >= 0:
        at.on_path[nodes.column[node], tree] += sign
        at.tested[nodes.column[node]] += sign
        node = child(nodes, node, vector[nodes.column[node]])
    at.outputs[tree] = nodes.value[node]
    at.totals[nodes.forest[tree]] += sign * nodes.value[node]


@inner
def _gain(nodes: Nodes, at: AttackPosition, vector: Vectors, column: int, cell: float) -> float:
    """How much nearer the goal this move would come."""
    before = vector[column]
    vector[column] = cell
    for forest in range(len(at.trial)):
        at.trial[forest] = at.totals[forest]
    for tree in range(len(nodes.roots)):
        if at.on_path[column, tree]:
            change = nodes.value[leaf(nodes, tree, vector)] - at.outputs[tree]
            at.trial[nodes.forest[tree]] += change
    vector[column] = before
    return _excess(at.totals) - _excess(at.trial)


@inner
def _move(nodes: Nodes, at: AttackPosition, vector: Vectors, column: int, cell: float) -> None:
    before = vector[column]
    for tree in range(len(nodes.roots)):
        if at.on_path[column, tree]:
            vector[column] = before
            _trace(nodes, at, tree, vector, -1)
            vector[column] = cell
            _trace(nodes, at, tree, vector, 1)
    vector[column] = cell


@kernel
def retry(
    nodes: Nodes,
    vector: Vectors,
    floor: Vectors,
    whole: bool,
    donors: Vectors,
    patience: int,
    seed: int,
) -> None:
    """Start afresh each time, copying one donor's columns: all of them, or a random share."""
    np.random.seed(seed)
    original, variants = vector.copy(), np.empty((_TRIES_AT_ONCE, len(vector)), np.float32)
    least, futile = _excess(forest_margins(nodes, original.reshape(1, -1))[0]), 0
    while least > 0 and futile < patience:
        for variant in variants:
            donor = donors[np.random.randint(len(donors))]
            share = 1.0 if whole else np.random.random()
            for column in range(len(original)):
                variant[column], cell = original[column], max(donor[column], floor[column])
                if cell != original[column] and np.random.random() < share:
                    variant[column] = cell
        for tried, totals in enumerate(forest_margins(nodes, variants)):
            futile += 1
            if _excess(totals) < least:
                least, futile = _excess(totals), 0
                vector[:] = variants[tried]


@kernel
def climb(
    nodes: Nodes,
    vector: Vectors,
    floor: Vectors,
    columns: Indices,
    donors: Vectors,
    patience: int,
    seed: int,
) -> None:
    """Copy one random donor's value at a time, and keep it if it helps."""
    np.random.seed(seed)
    at = _position(nodes, vector)
    futile = 0
    while futile < patience * _DRAWS_PER_TRY and _excess(at.totals) > 0:
        futile += 1
        column = columns[np.random.randint(len(columns))]
        if not at.tested[column]:
            continue
        cell = max(donors[np.random.randint(len(donors)), column], floor[column])
        if cell == vector[column]:
            continue
        if _gain(nodes, at, vector, column, cell) > _PROGRESS:
            _move(nodes, at, vector, column, cell)
            futile = 0
        else:
            futile += _DRAWS_PER_TRY


@kernel
def greedy(
    nodes: Nodes,
    vector: Vectors,
    floor: Vectors,
    columns: Indices,
    cells: Vectors,
    sweeps: int,
) -> None:
    """Take the best of the given moves, again and again.

    A sweep scores every move. After each step only the leading move is scored again, until it
    stays in the lead.
    """
    at = _position(nodes, vector)
    for _ in range(sweeps):
        gains = np.zeros(len(columns))
        for move in range(len(columns)):
            column, cell = columns[move], cells[move]
            if at.tested[column] and cell >= floor[column] and cell != vector[column]:
                gains[move] = _gain(nodes, at, vector, column, cell)
        moved = False
        while _excess(at.totals) > 0 and gains.max() > _PROGRESS:
            best = int(gains.argmax())
            gains[best] = _gain(nodes, at, vector, columns[best], cells[best])
            if gains[best] > _PROGRESS and gains[best] >= gains.max():
                _move(nodes, at, vector, columns[best], cells[best])
                gains[best] = 0
                moved = True
        if not moved or _excess(at.totals) == 0:
            break
