"""How well corrections carry over to files that a model has not seen."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from vendor_kit.common.arrays import Flags, Indices
from vendor_kit.common.side_jobs import results_of
from vendor_kit.training.candidate import Forests
from vendor_kit.training.keyed import keyed_rng
from vendor_kit.training.kit_data import LocalRows
from vendor_kit.training.site_forests import SiteTrainer, TrainingSet

_FOLDS = 3
_FEWEST_CLUSTERS = 6
_QUICK_EFFORT = 0.3
_FALSE_POSITIVES_FOR_A_CUT = 50


def start_cross_validation(
    trainer: SiteTrainer, corrections: LocalRows, clusters: Indices
) -> Callable[[], Flags | None]:
    """What it returns gives each correction's verdict from a model trained without it and its
    near-duplicates, or None if they form too few clusters.

    In a large kit these models learn a sample of the vendor's rows, and the rest from the base.
    """
    kit_data, rng = trainer.kit_data, keyed_rng(trainer.secret, "folds")
    leaders, cluster = np.unique(clusters, return_inverse=True)
    if len(leaders) < _FEWEST_CLUSTERS:
        return lambda: None
    fold_of = (rng.permutation(len(leaders)) % _FOLDS)[cluster]
    usual = TrainingSet(kit_data.training, corrections, kit_data.recipe.hardening)
    if kit_data.is_large:
        from_base = usual.hardening.without_evasions().model_copy(
            update={"base_share": max(0.5, usual.hardening.base_share)}
        )
        usual = TrainingSet(kit_data.reference, corrections, from_base, _QUICK_EFFORT)
    benign = kit_data.calibration.where(kit_data.calibration.labels == 0)
    enough = int(_FALSE_POSITIVES_FOR_A_CUT / kit_data.recipe.target_fpr)
    calibration, single = benign.sample(enough, rng).kept_once_read(), trainer.for_one_thread()

    def judge(fold: int) -> Flags:
        training_set = replace(usual, corrections=corrections.where(fold_of != fold))
        model = Forests.train(single, training_set).at_target(kit_data, calibration)
        return model.flags(corrections.vectors)

    folds = [trainer.side_jobs.start(partial(judge, fold)) for fold in range(_FOLDS)]
    return lambda: np.choose(fold_of, results_of(folds))
