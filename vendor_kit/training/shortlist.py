"""The columns that a site trains on, in a kit too wide to train on all of them quickly."""

import numpy as np

from vendor_kit.common.arrays import Flags
from vendor_kit.training.kit_data import KitData, LocalRows

_LOCAL_PART = 0.25  # of the shortlist, for what sets the corrections apart


def shortlist(kit_data: KitData, corrections: LocalRows, rng: np.random.Generator) -> Flags:
    """A keyed draw of what the base gains most from, and whatever an attacker cannot change."""
    size, reference = kit_data.recipe.learner.shortlist, kit_data.reference
    chosen = ~kit_data.control.controlled
    gains = (kit_data.base.gains + 1e-12) * rng.lognormal(0, 0.5, len(chosen))
    chosen[np.argsort(-gains)[:size]] = True
    for label in np.unique(corrections.labels):
        others = reference.where(reference.labels != label).vectors().astype(float)
        own = corrections.of_class(label).astype(float)
        spread = np.sqrt(own.var(axis=0) + others.var(axis=0)) + 1e-9
        apart = np.abs(own.mean(axis=0) - others.mean(axis=0)) / spread
        chosen[np.argsort(-apart, kind="stable")[: int(_LOCAL_PART * size)]] = True
    return chosen
