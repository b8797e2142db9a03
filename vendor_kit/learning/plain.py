"""A model with no hardening: the base, and the baselines that sites are compared with."""

import numpy as np

from vendor_kit.learning.fit import Trainer
from vendor_kit.learning.model import Model
from vendor_kit.learning.rows import Rows
from vendor_kit.learning.settings import Recipe
from vendor_kit.learning.threshold import at_rate
from vendor_kit.progress import Progress, silent

_BINNED_PER_CLASS = 5000


def train_plain(
    recipe: Recipe,
    training: Rows,
    calibration: Rows,
    seed: int = 0,
    threads: int = 1,
    progress: Progress = silent,
    start: Model | None = None,
) -> Model:
    rng = np.random.default_rng(seed)
    trainer = Trainer.binned_like(training.sample(_BINNED_PER_CLASS, rng), recipe, threads)
    model = trainer.fit(training, recipe.learner.trees, rng, start=start, progress=progress)
    return at_rate(model, calibration, recipe.target_fpr)
