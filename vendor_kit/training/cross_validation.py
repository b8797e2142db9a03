"""How well corrections carry over to files that a model has not seen."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from vendor_kit.common.arrays import Flags, Indices
from vendor_kit.training.candidate import Forests
from vendor_kit.training.keyed import keyed_rng
from vendor_kit.training.kit_data import LocalRows
from vendor_kit.training.site_forests import SiteTrainer, TrainingSet

_FOLDS = 3
_FEWEST_CLUSTERS = 6
_CELLS_IN_FULL = 1 << 25
_QUICK_EFFORT = 0.3
_FALSE_POSITIVES_FOR_A_CUT = 50


def cross_validate(trainer: SiteTrainer, corrections: LocalRows, clusters: Indices) -> Flags | None:
    """Each correction's verdict from a model trained without it and its near-duplicates.

    None if they form too few clusters. In a large kit these models learn a sample of the vendor's
    rows, and take the rest from the base.
    """
    kit_data, rng = trainer.kit_data, keyed_rng(trainer.secret, "folds")
    leaders, cluster = np.unique(clusters, return_inverse=True)
    if len(leaders) < _FEWEST_CLUSTERS:
        return None
    fold_of = (rng.permutation(len(leaders)) % _FOLDS)[cluster]
    usual = TrainingSet(kit_data.training, corrections, kit_data.recipe.hardening)
    if len(kit_data.training) * kit_data.training.width > _CELLS_IN_FULL:
        from_base = usual.hardening.without_evasions().model_copy(
            update={"base_share": max(0.5, usual.hardening.base_share)}
        )
        usual = TrainingSet(kit_data.reference, corrections, from_base, _QUICK_EFFORT)
    benign = kit_data.calibration.where(kit_data.calibration.labels == 0)
    enough = int(_FALSE_POSITIVES_FOR_A_CUT / kit_data.recipe.target_fpr)
    calibration = benign.sample(enough, rng).in_memory()
    flags, quiet = np.empty(len(corrections), bool), trainer.for_one_thread()

    def judge(fold: int) -> None:
        training_set = replace(usual, corrections=corrections.where(fold_of != fold))
        model = Forests.train(quiet, training_set).at_target(kit_data, calibration)
        flags[fold_of == fold] = model.flags(corrections.vectors[fold_of == fold])

    with ThreadPoolExecutor(trainer.threads) as pool:
        list(pool.map(judge, range(_FOLDS)))
    return flags
