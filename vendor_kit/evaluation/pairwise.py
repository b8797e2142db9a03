"""How much each two of many models' mistakes overlap."""

import numpy as np

from vendor_kit.common.arrays import Flags, Floats


def dice_matrix(wrong: Flags) -> Floats:
    """`wrong` has a row for each model. Two models without any mistake give NaN."""
    # Most files are nobody's mistake, and float32 counts exactly far past a holdout's size.
    marks = wrong[:, wrong.any(axis=0)].astype(np.float32)
    shared = (marks @ marks.T).astype(np.float64)
    sizes = shared.diagonal()
    with np.errstate(invalid="ignore"):
        dice: Floats = 2 * shared / (sizes[:, None] + sizes)
    return dice


def mean_of_pairs(matrix: Floats) -> float | None:
    """The mean above the diagonal, over the cells that have a value."""
    pairs = matrix[np.triu_indices(len(matrix), 1)]
    pairs = pairs[~np.isnan(pairs)]
    return float(pairs.mean()) if len(pairs) else None


def as_cells(matrix: Floats) -> list[list[float | None]]:
    """For JSON, which has no NaN."""
    return [[cell if cell == cell else None for cell in row] for row in matrix.tolist()]
