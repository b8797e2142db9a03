"""Compiled searches for a variant of a vector that every forest passes.

Forests are offset so that the goal is a margin below zero. Each search changes `vector` in place
and says whether it got there. `floor` is the lowest value that the attacker can give each column.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vendor_kit.common.arrays import Floats, Indices, Vectors
from vendor_kit.features.kernels import kernel
from vendor_kit.model.scoring import child, inner, leaf
from vendor_kit.model.trees import Nodes

_DRAWS_PER_TRY = 40  # most draws change nothing that a tree looks at, and cost no try
_PROGRESS = 1e-9


class Position(NamedTuple):
    """A vector's paths through the trees, so that a move rescores only the trees that test it."""

    outputs: Floats  # of each tree
    totals: Floats  # of each forest
    trial: Floats  # scratch for `totals`
    on_path: NDArray[np.int16]  # column, tree
    tested: NDArray[np.int32]  # how many splits on those paths test each column


def new_position(nodes: Nodes, width: int) -> Position:
    trees, forests = len(nodes.roots), len(nodes.offsets)
    return Position(
        np.zeros(trees),
        nodes.offsets.copy(),
        np.zeros(forests),
        np.zeros((width, trees), np.int16),
        np.zeros(width, np.int32),
    )


@inner
def _excess(totals: Floats) -> float:
    excess = 0.0
    for total in totals:
        excess += max(total + 1e-6, 0.0)
    return excess


@inner
def _passes(nodes: Nodes, at: Position, vector: Vectors) -> bool:
    for forest in range(len(at.trial)):
        at.trial[forest] = nodes.offsets[forest]
    for tree in range(len(nodes.roots)):
        at.trial[nodes.forest[tree]] += nodes.value[leaf(nodes, tree, vector)]
    return _excess(at.trial) == 0


@inner
def _trace(nodes: Nodes, at: Position, tree: int, vector: Vectors, sign: int) -> None:
    """Add (+1) or take back (-1) one tree's path."""
    node = int(nodes.roots[tree])
    while nodes.column[node] >= 0:
        at.on_path[nodes.column[node], tree] += sign
        at.tested[nodes.column[node]] += sign
        node = child(nodes, node, vector[nodes.column[node]])
    at.outputs[tree] = nodes.value[node]
    at.totals[nodes.forest[tree]] += sign * nodes.value[node]


@inner
def _trace_all(nodes: Nodes, at: Position, vector: Vectors, sign: int) -> None:
    for tree in range(len(nodes.roots)):
        _trace(nodes, at, tree, vector, sign)


@inner
def _gain(nodes: Nodes, at: Position, vector: Vectors, column: int, cell: float) -> float:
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
def _move(nodes: Nodes, at: Position, vector: Vectors, column: int, cell: float) -> None:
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
    at: Position,
    vector: Vectors,
    floor: Vectors,
    columns: Indices,
    donors: Vectors,
    whole: bool,
    tries: int,
    seed: int,
) -> bool:
    """Start afresh each time, copying one donor's columns: all of them, or a random share."""
    np.random.seed(seed)
    original = vector.copy()
    for _ in range(tries):
        donor = donors[np.random.randint(len(donors))]
        share = 1.0 if whole else np.random.random()
        for column in columns:
            cell = max(donor[column], floor[column])
            copied = cell != original[column] and np.random.random() < share
            vector[column] = cell if copied else original[column]
        if _passes(nodes, at, vector):
            return True
    return False


@kernel
def climb(
    nodes: Nodes,
    at: Position,
    vector: Vectors,
    floor: Vectors,
    columns: Indices,
    donors: Vectors,
    tries: int,
    seed: int,
) -> bool:
    """Copy one random donor's value at a time, and keep it if it helps."""
    np.random.seed(seed)
    _trace_all(nodes, at, vector, 1)
    for _ in range(tries * _DRAWS_PER_TRY):
        column = columns[np.random.randint(len(columns))]
        if not at.tested[column]:
            continue
        cell = max(donors[np.random.randint(len(donors)), column], floor[column])
        if cell == vector[column]:
            continue
        if _gain(nodes, at, vector, column, cell) > _PROGRESS:
            _move(nodes, at, vector, column, cell)
        tries -= 1
        if tries == 0 or _excess(at.totals) == 0:
            break
    reached = _excess(at.totals) == 0
    _trace_all(nodes, at, vector, -1)
    return reached


@kernel
def greedy(
    nodes: Nodes,
    at: Position,
    vector: Vectors,
    floor: Vectors,
    columns: Indices,
    cells: Vectors,
    sweeps: int,
) -> bool:
    """Take the best of the given moves, again and again.

    A sweep scores every move. After each step only the leading move is scored again, until it
    stays in the lead.
    """
    _trace_all(nodes, at, vector, 1)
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
    reached = _excess(at.totals) == 0
    _trace_all(nodes, at, vector, -1)
    return reached
