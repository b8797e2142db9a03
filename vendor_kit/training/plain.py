"""A model with no hardening: the base, and the baselines that sites are compared with."""

import numpy as np

from vendor_kit.common.progress import Progress, silent
from vendor_kit.model.forests import Model
from vendor_kit.model.rows import Rows
from vendor_kit.model.threshold import at_rate
from vendor_kit.training.fit import Trainer
from vendor_kit.training.settings import Recipe


def train_plain(
    recipe: Recipe,
    training: Rows,
    calibration: Rows,
    seed: int = 0,
    threads: int = 1,
    progress: Progress = silent,
    start: Model | None = None,
) -> Model:
    trainer = Trainer(recipe, threads, np.random.default_rng(seed))
    model = trainer.fit(training, recipe.learner.trees, start=start, progress=progress)
    return at_rate(model, calibration, recipe.target_fpr)
