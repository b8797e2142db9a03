"""Where to cut a model's scores. Only calibration rows come here."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from vendor_kit.common.arrays import Floats
from vendor_kit.model.forests import Model
from vendor_kit.model.rows import Rows

_FLAGGED = np.inf  # the margin of a row that another forest flags anyway


def quantile_cut(benign: Floats, fpr: float) -> float:
    """The raw cut that at most `fpr` of these benign margins reach, midway between two of them."""
    descending = np.sort(benign)[::-1]
    passed = descending[int(fpr * len(benign) + 1e-9)]
    flagged = descending[(descending > passed) & (descending < _FLAGGED)]
    return float((passed + flagged[-1]) / 2 if len(flagged) else passed + 1e-3)


def shared_cuts(benign: Floats, fpr: float, share: float) -> Floats:
    """A raw cut for each forest, at which they together flag `fpr` of these benign rows.

    `benign` has a column for the main forest and perhaps one for the certified forest. That gets
    its `share` of the false positives, and the main forest the rest. A row is paid for only once.
    """
    if benign.shape[1] == 1:
        return np.array([quantile_cut(benign[:, 0], fpr)])
    certified = quantile_cut(benign[:, 1], share * fpr)
    main = quantile_cut(np.where(benign[:, 1] >= certified, _FLAGGED, benign[:, 0]), fpr)
    return np.array([main, certified])


def with_cuts(model: Model, cuts: Floats) -> Model:
    """The model with one threshold that stands at each forest's cut. The first keeps its scale."""
    threshold = as_score(cuts[0])
    forests = (
        replace(forest, offset=forest.offset + (float(logit(threshold) - cut) if place else 0))
        for place, (forest, cut) in enumerate(zip(model.forests, cuts, strict=True))
    )
    return Model(model.columns, tuple(forests), threshold)


def as_score(cut: float) -> float:
    """A raw cut as a threshold, strictly between 0 and 1."""
    return float(np.clip(expit(cut), 1e-12, 1 - 1e-12))


def at_rate(model: Model, calibration: Rows, fpr: float) -> Model:
    """The model, with the threshold that flags this share of the benign calibration rows."""
    benign = calibration.where(calibration.labels == 0).margins(model)
    return replace(model, threshold=as_score(quantile_cut(benign, fpr)))
