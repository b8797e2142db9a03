"""Which corrections test a candidate instead of training it."""

import numpy as np

from vendor_kit.common.arrays import Flags, Indices
from vendor_kit.training.keyed import keyed_digest
from vendor_kit.training.material import LocalRows

FEWEST_CORRECTIONS = 25
_SHARE = 0.2


def held_out(corrections: LocalRows, clusters: Indices, new: Flags, secret: bytes) -> Flags:
    """A keyed fifth of the `new` corrections, in whole clusters.

    Only corrections that the active model never met are held out. That keeps the comparison with
    it fair, and means that every correction is trained on sooner or later.
    """
    held = np.zeros(len(corrections), bool)
    if new.sum() < FEWEST_CORRECTIONS:
        return held
    sizes = np.bincount(clusters)
    room = int(_SHARE * new.sum())
    # A large cluster is the very thing that the site needs the model to learn.
    small = sizes <= room // 2
    leaders = [c for c in np.setdiff1d(clusters, clusters[~new]) if small[c]]
    leaders.sort(key=lambda leader: keyed_digest(secret, corrections.names[leader].encode()))
    chosen = np.array(leaders, np.intp)
    return np.isin(clusters, chosen[np.cumsum(sizes[chosen]) <= room])
