"""Where to cut a model's scores. Only calibration rows come here."""

import numpy as np
from scipy.special import expit, log_ndtr

from vendor_kit.arrays import Flags, Floats, Labels
from vendor_kit.measures.gate import Margins
from vendor_kit.measures.statistics import CRITICAL_Z, tango_z

_NEAR = (0.5, 1.5)  # a candidate's false-positive rate, as a multiple of the target
_STEPS = 41


def quantile_cut(benign: Floats, fpr: float) -> float:
    """The raw cut that at most `fpr` of these benign margins reach, midway between two of them."""
    descending = np.sort(benign)[::-1]
    passed = descending[int(fpr * len(benign))]
    flagged = descending[descending > passed]
    return float((passed + flagged[-1]) / 2 if len(flagged) else passed + 1e-3)


def as_score(cut: float) -> float:
    return float(np.clip(expit(cut), 1e-12, 1 - 1e-12))


def candidate_cut(
    margins: Floats, base_flags: Flags, labels: Labels, fpr: float, allowed: Margins
) -> tuple[float, float]:
    """The raw cut near the quantile most likely to pass both classes' tests, and that chance."""
    cuts = np.unique(
        [quantile_cut(margins[labels == 0], fpr * k) for k in np.linspace(*_NEAR, _STEPS)]
    )
    log_chance = np.zeros(len(cuts))
    for _, label, margin in allowed.by_class():
        members = labels == label
        base_wrong = base_flags[members] != label
        wrong = (margins[members] >= cuts[:, None]) != label
        worse, better = (wrong & ~base_wrong).sum(axis=1), (~wrong & base_wrong).sum(axis=1)
        z = tango_z(worse, better, len(base_wrong), margin)
        # Both this estimate and the holdout's z are noisy, each by about 1.
        log_chance += log_ndtr((-CRITICAL_Z - z) / np.sqrt(2))
    best = int(log_chance.argmax())
    return float(cuts[best]), float(np.exp(log_chance[best]))
