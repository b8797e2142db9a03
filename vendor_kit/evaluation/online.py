"""DroidEvolver's five linear learners and its loop, compiled.

A sign is +1 for malware.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vendor_kit.common.arrays import Flags, Floats, Indices
from vendor_kit.features.kernels import kernel

NAMES = ("pa1", "ogd", "arow", "rda", "ada-fobos")
PA, OGD, AROW, RDA, ADA_FOBOS = range(5)
_COUNT = len(NAMES)
_ADA_DELTA = 10.0  # every other published setting is 1


class SparseRows(NamedTuple):
    """Rows as lists of their non-zero cells."""

    starts: NDArray[np.int64]
    features: NDArray[np.int32]
    values: Floats


class Learners(NamedTuple):
    """The weights and state of the five learners."""

    weights: Floats  # a row a learner; RDA's holds its running sum, scaled only when scoring
    variances: Floats  # AROW's
    squares: Floats  # Ada-FOBOS's summed squared gradients
    steps: NDArray[np.int64]  # rows given to each learner


class Rules(NamedTuple):
    """A learner is young for a row while its indicator lies from `low` to `high`."""

    low: float
    high: float
    # DroidEvolver++: hard votes, a buffer that is rescored and keeps its class ratio, and as
    # many updates of one class as of the other.
    fixed: bool


class Buffer(NamedTuple):
    """Benign slots come first, if the rules keep the classes apart."""

    rows: Indices
    scores: Floats  # a row a learner
    benign: int


def untrained() -> Learners:
    """Learners that have seen nothing."""
    return Learners(
        np.zeros((len(NAMES), 0)), np.ones(0), np.zeros(0), np.zeros(len(NAMES), np.int64)
    )


def widened(learners: Learners, width: int) -> Learners:
    """Make room for features not met before."""
    added = (0, width - len(learners.variances))
    return Learners(
        np.pad(learners.weights, ((0, 0), added)),
        np.pad(learners.variances, added, constant_values=1),
        np.pad(learners.squares, added),
        learners.steps,
    )


@kernel
def score(learners: Learners, which: int, rows: SparseRows, row: int) -> float:
    """One learner's raw score for a row."""
    total = 0.0
    for cell in range(rows.starts[row], rows.starts[row + 1]):
        total += learners.weights[which, rows.features[cell]] * rows.values[cell]
    return total / max(int(learners.steps[RDA]), 1) if which == RDA else total


@kernel
def learn(learners: Learners, which: int, rows: SparseRows, row: int, sign: int) -> bool:
    """Take one step. Return whether any score has changed."""
    loss = 1 - sign * score(learners, which, rows, row)
    learners.steps[which] += 1
    cells = range(rows.starts[row], rows.starts[row + 1])
    if loss <= 0:
        return which == RDA
    length, spread = 0.0, 1.0
    for cell in cells:
        length += rows.values[cell] ** 2
        spread += rows.values[cell] ** 2 * learners.variances[rows.features[cell]]
    for cell in cells:
        feature, value = rows.features[cell], rows.values[cell]
        rate = 1.0
        if which == PA:
            rate = min(1.0, loss / length)
        elif which == OGD:
            rate = 1 / math.sqrt(learners.steps[OGD])
        elif which == AROW:
            rate = loss / spread * learners.variances[feature]
            learners.variances[feature] /= 1 + learners.variances[feature] * value**2
        elif which == ADA_FOBOS:
            learners.squares[feature] += value**2
            rate = 1 / (_ADA_DELTA + math.sqrt(learners.squares[feature]))
        learners.weights[which, feature] += sign * rate * value
    return True


@kernel
def juvenilization(buffered: Floats, given: float) -> float:
    """The share of buffered scores on the same side as `given` that are no further from zero."""
    same_side = no_further = 0
    for other in buffered:
        alike = (other > 0) == (given > 0)
        same_side += alike
        no_further += alike & (abs(other) <= abs(given))
    return no_further / max(same_side, 1)


@kernel
def vote(scores: Floats, young: Flags, hard: bool) -> bool:
    """The young learners' verdict, or everyone's if none is young. Scores settle a hard tie."""
    everyone = not young.any()
    total, majority = 0.0, 0
    for which in range(len(scores)):
        if young[which] or everyone:
            total += scores[which]
            majority += 1 if scores[which] > 0 else -1
    return majority > 0 if hard and majority != 0 else total > 0


@kernel
def train(learners: Learners, rows: SparseRows, signs: NDArray[np.int64]) -> None:
    """Update the learners with labelled rows."""
    for row in range(len(signs)):
        for which in range(_COUNT):
            learn(learners, which, rows, row, signs[row])


@kernel
def rescore(learners: Learners, which: int, buffer: Buffer, rows: SparseRows) -> None:
    """Score rows again after a learner has changed."""
    for slot, row in enumerate(buffer.rows):
        buffer.scores[which, slot] = score(learners, which, rows, row)


@kernel
def evolve(
    learners: Learners,
    rules: Rules,
    buffer: Buffer,
    updates: NDArray[np.int64],
    rows: SparseRows,
    draws: Floats,
) -> Flags:
    """The buffer's own rows come first in `rows`, and are not classified."""
    size = len(buffer.rows)
    flagged = np.empty(len(draws), np.bool_)
    scores, young = np.empty(_COUNT), np.empty(_COUNT, np.bool_)
    for number, draw in enumerate(draws):
        row = size + number
        for which in range(_COUNT):
            scores[which] = score(learners, which, rows, row)
        if not rules.fixed:
            buffer.scores[:, int(draw * size)] = scores
        for which in range(_COUNT):
            indicator = juvenilization(buffer.scores[which], scores[which])
            young[which] = rules.low <= indicator <= rules.high
        malicious = flagged[number] = vote(scores, young, rules.fixed)
        if rules.fixed:
            first, slots = (
                (buffer.benign, size - buffer.benign) if malicious else (0, buffer.benign)
            )
            slot = first + int(draw * slots)
            buffer.rows[slot], buffer.scores[:, slot] = row, scores
        ahead = rules.fixed and updates[int(malicious)] > updates[1 - malicious]
        if ahead or young.all() or not young.any():
            continue
        updates[int(malicious)] += 1
        for which in range(_COUNT):
            changed = not young[which] and learn(learners, which, rows, row, 2 * malicious - 1)
            if changed and rules.fixed:
                rescore(learners, which, buffer, rows)
    return flagged
