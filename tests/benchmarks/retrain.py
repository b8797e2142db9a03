"""A whole `insitu retrain` on synthetic full-width rows, beside one stock LightGBM fit."""

import tempfile
import time
from pathlib import Path

import lightgbm
from sklearn.metrics import roc_auc_score

from tests.benchmarks import wide
from tests.benchmarks.kits import CORES
from vendor_kit.kit.kit_file import open_kit
from vendor_kit.kit.plan import BuildSettings

EMBER2024 = {
    "objective": "binary",
    "learning_rate": 0.1,
    "num_leaves": 64,
    "min_data_in_leaf": 100,
    "bagging_fraction": 0.9,
    "bagging_freq": 1,
    "feature_fraction": 0.9,
    "lambda_l2": 1,
    "num_threads": CORES,
    "verbosity": -1,
}


def stock_fit(kit_data, trees):
    """From rows already in memory. Returns its seconds and its AUC on the holdout."""
    vectors, labels = kit_data.training.vectors(), kit_data.training.labels
    started = time.perf_counter()
    rows = lightgbm.Dataset(vectors, labels, categorical_feature=kit_data.recipe.categorical_places)
    booster = lightgbm.train(EMBER2024, rows, trees)
    seconds, holdout = time.perf_counter() - started, kit_data.holdout
    return seconds, roc_auc_score(holdout.labels, booster.predict(holdout.vectors()))


def run(small):
    rows, settings = (400, wide.SMALL) if small else (40_000, BuildSettings())
    with tempfile.TemporaryDirectory() as scratch:
        figures = wide.retrain_figures(Path(scratch), rows, settings, repeats=1 if small else 3)
        with open_kit(Path(scratch) / "kit", None) as kit:
            seconds, auc = stock_fit(kit.kit_data, 5 if small else 500)
    return figures | {
        "stock seconds": round(seconds, 1),
        "stock AUC": round(auc, 5),
        "times faster": round(seconds / figures["seconds"], 2),
    }
