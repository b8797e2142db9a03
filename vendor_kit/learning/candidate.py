"""Train a site's model. The same inputs always give the same model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vendor_kit.arrays import Floats, Vectors
from vendor_kit.learning.blend import blend_rows, local_weights
from vendor_kit.learning.blend_names import Blend
from vendor_kit.learning.fit import Trainer
from vendor_kit.learning.harden import Hardener
from vendor_kit.learning.keyed import keyed_rng
from vendor_kit.learning.material import LocalRows, Material
from vendor_kit.learning.model import Forest, Model
from vendor_kit.learning.rows import Rows
from vendor_kit.learning.similarity import clusters
from vendor_kit.learning.threshold import as_score, candidate_cut, quantile_cut
from vendor_kit.progress import Progress, silent

SAMPLE_PER_CLASS = 3000


@dataclass(frozen=True)
class Candidate:
    model: Model
    calibration_margins: Floats
    chance_of_passing: float
    notes: tuple[str, ...]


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
    recipe = material.recipe
    settings = recipe.hardening
    progress("Blending", 0, None)
    sample = material.training.sample(SAMPLE_PER_CLASS, keyed_rng(secret, "sample"))
    vectors = sample.vectors()
    blended = blend_rows(
        blend, material.training, material.reserve, corrections.labels, keyed_rng(secret, "blend")
    )
    groups = clusters(material.space.sketch(corrections.vectors))
    local = local_weights(groups, len(blended.vendor))
    trainer = Trainer.binned_like(
        np.concatenate([vectors, corrections.vectors[:SAMPLE_PER_CLASS]]),
        recipe,
        threads,
    )
    hardener = Hardener(
        settings, material.control, vectors[sample.labels == 0], vectors[sample.labels == 1]
    )
    rng = keyed_rng(secret, "harden")
    progress("Hardening", 0, None)
    made = [hardener.grafts(corrections.of_class(0), rng)]
    made += [hardener.evasions(source, rng) for source in (material.base, *earlier)]

    def fit(vendor: Rows, trees: int, progress: Progress) -> Model:
        extra: Vectors = np.concatenate(made)
        rows = Rows.joined([vendor, corrections.rows, Rows.of(extra, np.ones(len(extra), np.int8))])
        weights = np.concatenate(
            [np.ones(len(vendor)), local, np.full(len(extra), settings.weight)]
        )
        booster = trainer.fit(trainer.dataset(rows, weights), rng, trees, {}, progress)
        return Model(recipe.columns, (Forest((booster,)),))

    calibration = material.calibration
    for _ in range(settings.drafts):
        draft = fit(blended.vendor, recipe.learner.trees // 2, silent)
        cut = quantile_cut(calibration.margins(draft)[calibration.labels == 0], recipe.target_fpr)
        made.append(hardener.evasions(replace(draft, threshold=as_score(cut)), rng))
    model = fit(blended.vendor, recipe.learner.trees, progress)
    margins = calibration.margins(model)
    cut, chance = candidate_cut(
        margins,
        material.base.verdicts(material.base_calibration_margins),
        calibration.labels,
        recipe.target_fpr,
        recipe.margins,
    )
    return Candidate(replace(model, threshold=as_score(cut)), margins, chance, blended.notes)
