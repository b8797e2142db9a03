"""Where to cut a model's scores. Only calibration rows come here."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from vendor_kit.common.arrays import Floats
from vendor_kit.model.forests import Model
from vendor_kit.model.rows import Rows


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
