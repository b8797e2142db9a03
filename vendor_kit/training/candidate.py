"""Train a site's model. The same inputs always give the same model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, log_ndtr

from vendor_kit.common.arrays import Floats, Labels
from vendor_kit.common.progress import Progress, silent
from vendor_kit.gate.checks import Margins
from vendor_kit.gate.statistics import CRITICAL_Z, tango_z
from vendor_kit.model.forests import Model
from vendor_kit.model.threshold import as_score, quantile_cut
from vendor_kit.training.blend import blend_rows
from vendor_kit.training.blend_names import Blend
from vendor_kit.training.keyed import keyed_rng
from vendor_kit.training.material import LocalRows, Material
from vendor_kit.training.workshop import Workshop

_NEAR = (0.5, 1.5)  # a candidate's false-positive rate, as a multiple of the target
_STEPS = 41
_BLUR = 0.3  # raw units


@dataclass(frozen=True)
class Candidate:
    model: Model
    calibration_margins: Floats
    chance_of_passing: float
    notes: tuple[str, ...] = ()


def train_candidate(
    material: Material,
    corrections: LocalRows,
    earlier: Sequence[Model],
    secret: bytes,
    blend: Blend,
    threads: int,
    progress: Progress = silent,
) -> Candidate:
    """`earlier` are the site's own models that an attacker may have learned."""
    progress("Blending", 0, None)
    blended = blend_rows(
        blend, material.training, material.reserve, corrections.labels, keyed_rng(secret, "blend")
    )
    workshop = Workshop(material, corrections, secret, threads)
    model = workshop.hardened_fit(blended.vendor, earlier, progress)
    return replace(with_site_threshold(material, model), notes=blended.notes)


def with_site_threshold(material: Material, model: Model) -> Candidate:
    margins = material.calibration.margins(model)
    cut, chance = candidate_cut(
        margins,
        material.base_calibration_margins - material.base.raw_threshold,
        material.calibration.labels,
        material.holdout.labels,
        material.recipe.target_fpr,
        material.recipe.margins,
    )
    return Candidate(replace(model, threshold=as_score(cut)), margins, chance)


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
