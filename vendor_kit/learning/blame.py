"""Which corrections pulled a candidate the wrong way. The holdout never comes here."""

import numpy as np

from vendor_kit.arrays import Floats, Labels, Vectors
from vendor_kit.learning import scoring
from vendor_kit.learning.material import LocalRows
from vendor_kit.learning.model import Model


def blame(
    model: Model, corrections: LocalRows, reference: Vectors, wrong: Vectors, truth: Labels
) -> Floats:
    """Each correction's share of the `wrong` rows.

    A correction pulls on a row through the leaves they share, and the more so the fewer
    `reference` rows are there. Only corrections of the opposite label pull the wrong way.
    """
    nodes = model.nodes
    size = len(nodes.column)
    local = scoring.leaves(nodes, corrections.vectors)
    crowd = np.bincount(scoring.leaves(nodes, reference).ravel(), minlength=size)
    crowd += np.bincount(local.ravel(), minlength=size)
    shares = np.zeros(len(corrections))
    for label, direction in ((0, -1), (1, 1)):
        victims = scoring.leaves(nodes, wrong[truth != label])
        harm = np.bincount(victims.ravel(), minlength=size) * (direction * nodes.value).clip(0)
        members = corrections.labels == label
        pull = (harm / crowd.clip(1))[local[members]].sum(axis=1)
        shares[members] = pull / (pull.sum() or 1) * len(victims) / max(1, len(wrong))
    return shares
