"""The vendor's own forests: a plain one, and the certified one that the base gains beside it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vendor_kit.common.progress import Progress, silent
from vendor_kit.model.forests import Forest, Model
from vendor_kit.model.rows import Rows
from vendor_kit.model.threshold import at_rate
from vendor_kit.training.fit import Part, Trainer
from vendor_kit.training.kit_data import KitData
from vendor_kit.training.settings import Recipe

_CERTIFIED_TREES = 200
_CERTIFIED_LEAVES = 31
# It is cut at a very low false-positive rate, where only the worst benign rows matter.
_BENIGN_WEIGHT = 4


def train_plain(
    recipe: Recipe,
    training: Rows,
    calibration: Rows,
    seed: int = 0,
    threads: int = 1,
    progress: Progress = silent,
    start: Forest | None = None,
) -> Model:
    """One ordinary LightGBM forest, at the target false-positive rate."""
    trainer = Trainer(recipe, threads, np.random.default_rng(seed), progress)
    forest = trainer.fit([Part(training)], recipe.learner.trees, start=start)
    return at_rate(Model(recipe.columns, (forest,)), calibration, recipe.target_fpr)


def reseeded(kit_data: KitData, seed: int, threads: int = 1, progress: Progress = silent) -> Model:
    """The control for hardening: the base's main forest, trained again with another seed."""
    recipe = kit_data.recipe
    shifted = replace(kit_data.base.forests[0], offset=kit_data.base_shift)
    start = shifted if recipe.on_top_of_base else None
    rows = kit_data.training, kit_data.calibration
    return train_plain(recipe, *rows, seed, threads, progress, start)


def train_certified(
    trainer: Trainer, parts: Sequence[Part], start: Forest | None = None, effort: float = 1.0
) -> Forest | None:
    """A forest that never sees a free column and can only rise with a growing one.

    None if the attacker sets every column. `start` must be certified under the same rules.
    """
    recipe = trainer.recipe
    control = recipe.control.over(recipe.columns)
    if control.free.all():
        return None
    weighted = [
        replace(part, weights=part.weights * np.where(part.rows.labels == 1, 1, _BENIGN_WEIGHT))
        for part in parts
    ]
    trees = int(effort * min(_CERTIFIED_TREES, recipe.learner.trees) / (2 if start else 1))
    settings = {
        "monotone_constraints": control.grow.astype(int),
        "num_leaves": min(_CERTIFIED_LEAVES, recipe.learner.leaves),
        "min_data_in_leaf": 5,
        "feature_fraction": 0.7,
        "lambda_l2": 1,
    }
    forest = trainer.fit(
        weighted, max(1, trees), start=start, columns=~control.free, settings=settings
    )
    return replace(forest, certified=recipe.control)
