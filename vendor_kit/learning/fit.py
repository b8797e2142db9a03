"""The one place that trains with LightGBM."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np

from vendor_kit.arrays import Floats, Vectors
from vendor_kit.learning.rows import Rows, batch_rows
from vendor_kit.learning.settings import Learner, Recipe
from vendor_kit.learning.trees import Booster
from vendor_kit.progress import Progress, silent


class _Stream(lightgbm.Sequence):
    """Hands LightGBM consecutive slices, so that it never holds more than binned rows."""

    def __init__(self, rows: Rows) -> None:
        self.batch_size = batch_rows(rows.width)
        self._length = len(rows)
        self._batches: Iterator[Vectors] = rows.batches()
        self._pending: Vectors = np.empty((0, rows.width), np.float32)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rows: Any) -> Vectors:
        wanted = rows.stop - rows.start
        while len(self._pending) < wanted:
            batch = next(self._batches)
            self._pending = np.concatenate([self._pending, batch]) if len(self._pending) else batch
        served, self._pending = self._pending[:wanted], self._pending[wanted:]
        return served


def parameters(learner: Learner, threads: int, seed: int) -> dict[str, Any]:
    return {
        "objective": "binary",
        "num_leaves": learner.leaves,
        "learning_rate": learner.rate,
        "min_data_in_leaf": learner.rows_per_leaf,
        "feature_fraction": learner.column_share,
        "max_bin": learner.bins,
        "lambda_l2": learner.l2,
        "feature_pre_filter": False,
        "seed": seed,
        "num_threads": threads,
        # Left to choose a layout, LightGBM times both, and the model depends on which won.
        "deterministic": True,
        "force_row_wise" if learner.column_share > 0.5 else "force_col_wise": True,
        "verbosity": -1,
    }


@dataclass(frozen=True)
class Trainer:
    learner: Learner
    threads: int
    bins: lightgbm.Dataset

    @classmethod
    def binned_like(cls, sample: Vectors, recipe: Recipe, threads: int) -> "Trainer":
        settings = parameters(recipe.learner, threads, 0)
        categorical = [recipe.columns.index(name) for name in recipe.categorical]
        bins = lightgbm.Dataset(sample, params=settings, categorical_feature=categorical)
        return cls(recipe.learner, threads, bins.construct())

    def dataset(
        self, rows: Rows, weights: Floats | None = None, start: Floats | None = None
    ) -> lightgbm.Dataset:
        """`start` holds the margins that boosting goes on from."""
        return lightgbm.Dataset(
            _Stream(rows),
            rows.labels,
            reference=self.bins,
            weight=weights,
            init_score=start,
            params=parameters(self.learner, self.threads, 0),
        )

    def fit(
        self,
        dataset: lightgbm.Dataset,
        rng: np.random.Generator,
        trees: int,
        levers: Mapping[str, Any] = {},
        progress: Progress = silent,
    ) -> Booster:
        settings = parameters(self.learner, self.threads, int(rng.integers(2**31)))
        booster = lightgbm.Booster({**settings, **levers}, dataset)
        for tree in range(trees):
            booster.update()
            progress("Training", tree + 1, trees)
        return Booster.parse(booster.model_to_string())
