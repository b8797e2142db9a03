"""Which corrections pulled a candidate the wrong way. The holdout never comes here."""

import numpy as np
from scipy.special import expit

from vendor_kit.common.arrays import Floats
from vendor_kit.model.similarity import nearest
from vendor_kit.training.candidate import Candidate
from vendor_kit.training.kit_data import KitData, LocalRows

_NEIGHBOURS = 8
_WITNESSES = 2000  # of each class
_SOFTNESS = 4.0  # raw units; harm counts for less the farther from the threshold it falls


def blame_for_errors(kit_data: KitData, candidate: Candidate, corrections: LocalRows) -> Floats:
    """Each correction's share of the harm to calibration rows.

    A row whose score moved the wrong way blames its nearest corrections of the other label.
    """
    calibration, sketch = kit_data.calibration, kit_data.space.sketch
    before = expit((kit_data.base_calibration_margins - kit_data.base.raw_threshold) / _SOFTNESS)
    after = expit((candidate.calibration_margins - candidate.model.raw_threshold) / _SOFTNESS)
    harm = ((after - before) * (1 - 2 * calibration.labels)).clip(0)
    shares = np.zeros(len(corrections))
    for label in (0, 1):
        accused = np.flatnonzero(corrections.labels != label)
        harmed = np.flatnonzero((calibration.labels == label) & (harm > 0))
        witnesses = np.sort(harmed[np.argsort(-harm[harmed], kind="stable")[:_WITNESSES]])
        if len(accused) and len(witnesses):
            distances, near = nearest(
                sketch(calibration.only(witnesses).vectors()),
                sketch(corrections.vectors[accused]),
                _NEIGHBOURS,
            )
            np.add.at(shares, accused[near], harm[witnesses, None] * np.exp(-4 * distances))
    return shares / (shares.sum() or 1)
