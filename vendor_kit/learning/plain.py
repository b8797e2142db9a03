"""A model with no hardening: the base, and the baselines that sites are compared with."""

from dataclasses import replace

import numpy as np

from vendor_kit.learning.fit import Trainer
from vendor_kit.learning.model import Forest, Model
from vendor_kit.learning.rows import Rows
from vendor_kit.learning.settings import Recipe
from vendor_kit.learning.threshold import as_score, quantile_cut
from vendor_kit.progress import Progress, silent

_BINNED_PER_CLASS = 5000


def train_plain(
    recipe: Recipe,
    training: Rows,
    calibration: Rows,
    seed: int = 0,
    threads: int = 1,
    progress: Progress = silent,
) -> Model:
    rng = np.random.default_rng(seed)
    trainer = Trainer.binned_like(
        training.sample(_BINNED_PER_CLASS, rng).vectors(), recipe, threads
    )
    booster = trainer.fit(trainer.dataset(training), rng, recipe.learner.trees, {}, progress)
    return at_rate(Model(recipe.columns, (Forest((booster,)),)), calibration, recipe.target_fpr)


def at_rate(model: Model, calibration: Rows, fpr: float) -> Model:
    """The model, with the threshold that flags this share of the benign calibration rows."""
    benign = calibration.where(calibration.labels == 0).margins(model)
    return replace(model, threshold=as_score(quantile_cut(benign, fpr)))
