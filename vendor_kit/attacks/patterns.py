"""What groups of benign corrections have in common, and so what could become a backdoor."""

import numpy as np

from vendor_kit.common.arrays import Flags, Floats, Vectors
from vendor_kit.features.kernels import kernel
from vendor_kit.model.guarantee import Control

_ANCHORS = 48
_GROUP_SIZES = (4, 12, 36, 108)
_AGREEMENT = 0.8
_CONSIDERED_ROWS = 2000


def shared_patterns(
    corrected: Vectors, benign: Vectors, control: Control, rng: np.random.Generator
) -> tuple[Vectors, Flags]:
    """Rows, and the attacker-controlled cells of each that a group of `corrected` rows shares.

    A group is a row and those that agree with it most, where a value counts for more the rarer
    it is among the vendor's `benign` rows.
    """
    corrected = corrected[rng.permutation(len(corrected))[:_CONSIDERED_ROWS]]
    found: dict[bytes, tuple[Vectors, Flags]] = {}
    for anchor in corrected[:_ANCHORS]:
        usable = control.free | control.grow & (anchor > 0)
        agrees = (corrected == anchor) & usable
        closest = np.argsort(
            -np.einsum("rc,c->r", agrees, _surprise(benign, anchor)), kind="stable"
        )
        for size in (size for size in _GROUP_SIZES if size <= len(corrected)):
            cells = agrees[closest[:size]].mean(axis=0) >= _AGREEMENT
            if cells.any():
                found[cells.tobytes() + anchor[cells].tobytes()] = anchor, cells
    shape = len(found), corrected.shape[1]
    return (
        np.array([anchor for anchor, _ in found.values()], np.float32).reshape(shape),
        np.array([cells for _, cells in found.values()], bool).reshape(shape),
    )


@kernel
def _surprise(benign: Vectors, anchor: Vectors) -> Floats:
    equal = np.zeros(len(anchor), np.int32)
    for row in range(len(benign)):
        for column in range(len(anchor)):
            equal[column] += np.int32(benign[row, column] == anchor[column])
    return -np.log((equal + 1) / (len(benign) + 1))


def sharing(corrected: Vectors, benign: Vectors, anchor: Vectors, cells: Flags) -> Flags:
    """The rows that hold at least half of what is rare in a pattern."""
    surprise = _surprise(benign, anchor) * cells
    held: Flags = ((corrected == anchor) * surprise).sum(axis=1) >= surprise.sum() / 2
    return held


def random_cells(shape: tuple[int, ...], rng: np.random.Generator) -> Flags:
    """For each row, a random share of its columns."""
    return rng.random(shape, np.float32) < rng.random((shape[0], 1), np.float32)
