"""Train a site's model. The same inputs always give the same model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vendor_kit.arrays import Floats
from vendor_kit.learning.blend import blend_rows
from vendor_kit.learning.blend_names import Blend
from vendor_kit.learning.keyed import keyed_rng
from vendor_kit.learning.material import LocalRows, Material
from vendor_kit.learning.model import Model
from vendor_kit.learning.threshold import as_score, candidate_cut
from vendor_kit.learning.workshop import Workshop
from vendor_kit.progress import Progress, silent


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
