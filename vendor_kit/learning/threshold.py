"""Where to cut a model's scores. Only calibration rows come here."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, log_ndtr

from vendor_kit.arrays import Floats, Labels
from vendor_kit.learning.model import Model
from vendor_kit.learning.rows import Rows
from vendor_kit.measures.gate import Margins
from vendor_kit.measures.statistics import CRITICAL_Z, tango_z

_NEAR = (0.5, 1.5)  # a candidate's false-positive rate, as a multiple of the target
_STEPS = 41
_BLUR = 0.3  # raw units


def quantile_cut(benign: Floats, fpr: float) -> float:
    """The raw cut that at most `fpr` of these benign margins reach, midway between two of them."""
    descending = np.sort(benign)[::-1]
    passed = descending[int(fpr * len(benign))]
    flagged = descending[descending > passed]
    return float((passed + flagged[-1]) / 2 if len(flagged) else passed + 1e-3)


def as_score(cut: float) -> float:
    return float(np.clip(expit(cut), 1e-12, 1 - 1e-12))


def at_rate(model: Model, calibration: Rows, fpr: float) -> Model:
    """The model, with the threshold that flags this share of the benign calibration rows."""
    benign = calibration.where(calibration.labels == 0).margins(model)
    return replace(model, threshold=as_score(quantile_cut(benign, fpr)))


def candidate_cut(
    margins: Floats, base: Floats, labels: Labels, holdout: Labels, fpr: float, allowed: Margins
) -> tuple[float, float]:
    """The raw cut near the quantile most likely to pass both classes' tests, and that chance.

    `base` holds the base's margins less its threshold. Of the `holdout`, only the size counts.
    """
    highest, lowest = (quantile_cut(margins[labels == 0], fpr * k) for k in _NEAR)
    cuts = np.linspace(highest, lowest, _STEPS)
    log_chance = np.zeros(len(cuts))
    for _, label, margin in allowed.by_class():
        wrong_way = 1 - 2 * label
        before = wrong_way * base[labels == label]
        after = wrong_way * (margins[labels == label] - cuts[:, None])
        differing = ((after > 0) != (before > 0)).sum(axis=1)
        # Rows near a cut count in part, or the best cut would be the luckiest.
        rise = (expit(after / _BLUR) - expit(before / _BLUR)).sum(axis=1)
        differing = np.maximum(differing, np.abs(rise))
        size = (holdout == label).sum()
        scale = size / len(before)
        z = tango_z(scale * (differing + rise) / 2, scale * (differing - rise) / 2, size, margin)
        # The holdout's z is noisy by 1, and this forecast of it by the root of the scale.
        log_chance += log_ndtr((-CRITICAL_Z - z) / np.sqrt(1 + scale))
    best = int(log_chance.argmax())
    return float(cuts[best]), float(np.exp(log_chance[best]))
