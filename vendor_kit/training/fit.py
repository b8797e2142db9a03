"""The one place that trains with LightGBM."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np

from vendor_kit.common.arrays import Flags, Floats, Vectors
from vendor_kit.common.progress import Progress, silent
from vendor_kit.model.forests import Forest, Model
from vendor_kit.model.rows import Rows, batch_rows
from vendor_kit.model.trees import Booster
from vendor_kit.training.settings import Learner, Recipe

# Rows that a model is sure of have next to no curvature, so its first corrections would be huge.
_ON_TOP = {"lambda_l2": 1.0}
# It is also too sure of rows that it was trained on, and they would not resist any change.
_TRUST_IN_START = 0.5
_CELLS_FOR_THREADS = 1 << 24  # below this, waking threads costs more than they save
_BINNED_CELLS = 1 << 23
_FEWEST_BINNED_ROWS = 3000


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


def binning_sample(rows: Rows, rng: np.random.Generator, local: int = 0) -> Vectors:
    """Rows to set each column's bins by. Some of the first `local` rows are always among them.

    It must be close to uniform: LightGBM sizes its buffers by this sample's share of zeros, and
    crashes on rows that are a tenth denser.
    """
    size = max(_FEWEST_BINNED_ROWS, _BINNED_CELLS // rows.width)
    drawn = rng.permutation(len(rows))[:size], rng.permutation(local)[: size // 20]
    return rows.only(np.concatenate(drawn)).vectors()


@dataclass(frozen=True)
class Trainer:
    recipe: Recipe
    threads: int
    rng: np.random.Generator
    columns: Flags | None = None  # that may be used; all, if None

    def fit(
        self,
        rows: Rows,
        trees: int,
        *,
        weights: Floats | None = None,
        local: int = 0,
        start: Model | None = None,
        levers: Mapping[str, Any] = {},
        progress: Progress = silent,
    ) -> Model:
        """Boosting goes on from `start`, a model of one forest, if there is one."""
        threads = self.threads if len(rows) * rows.width > _CELLS_FOR_THREADS else 1
        settings = parameters(self.recipe.learner, threads, int(self.rng.integers(2**31)))
        sample = binning_sample(rows, self.rng, local)
        if self.columns is not None:
            sample[:, ~self.columns] = 0  # LightGBM drops a column that looks constant
        bins = lightgbm.Dataset(
            sample,
            params=settings,
            categorical_feature=self.recipe.categorical_places,
        )
        dataset = lightgbm.Dataset(
            _Stream(rows),
            rows.labels,
            reference=bins.construct(),
            weight=weights,
            init_score=_TRUST_IN_START * rows.margins(start) if start else None,
            params=settings,
        )
        settings = {**settings, **(_ON_TOP if start else {}), **levers}
        booster = lightgbm.Booster(settings, dataset.construct())
        for tree in range(trees):
            booster.update()
            progress("Training", tree + 1, trees)
        before = start.forests[0].boosters if start else ()
        forest = Forest((*before, Booster.parse(booster.model_to_string())))
        return Model(self.recipe.columns, (forest,))
