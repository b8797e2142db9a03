"""A whole `insitu retrain` on synthetic full-width rows, beside one stock LightGBM fit.

The same kit then gives the times on a busy host, and those of `build` and `simulate`.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import lightgbm
from sklearn.metrics import roc_auc_score

from tests import support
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


def beside_busy_processes(home, count):
    with ExitStack() as stack:
        for _ in range(count):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        return wide.timed_retrain(home)[0]


def simulate_seconds(folder, sites):
    local = wide.local_table(folder / "traffic.parquet", 4000)
    started = time.perf_counter()
    support.vendor("simulate", folder / "kit", local, "--sites", sites)
    return time.perf_counter() - started


def run(small):
    rows, settings = (400, wide.SMALL) if small else (40_000, BuildSettings())
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        figures = wide.retrain_figures(folder, rows, settings, repeats=1 if small else 3)
        with open_kit(folder / "kit", None) as kit:
            seconds, auc = stock_fit(kit.kit_data, 5 if small else 500)
        figures |= {
            "stock seconds": round(seconds, 1),
            "stock AUC": round(auc, 5),
            "times faster": round(seconds / figures["seconds"], 2),
        }
        if small:
            return figures
        times = {f"beside {n} busy": beside_busy_processes(folder / "site", n) for n in (2, 8)}
        times["build"] = figures["build seconds"]
        times["simulate, for each of ten sites"] = simulate_seconds(folder, 10) / 10
    return figures | {
        "in retrains": {k: round(t / figures["seconds"], 2) for k, t in times.items()}
    }
