"""The one place that trains with LightGBM."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from vendor_kit.common.arrays import Flags, Floats, Vectors
from vendor_kit.common.progress import Progress, silent
from vendor_kit.features.kernels import kernel
from vendor_kit.model.forests import Forest, Model
from vendor_kit.model.rewriting import widened
from vendor_kit.model.rows import Rows, batch_rows
from vendor_kit.model.scoring import sigmoid
from vendor_kit.training.settings import Learner, Recipe

_CELLS_FOR_THREADS = 1 << 24  # below this, waking threads costs more than they save
_CELLS_HELD = 1 << 26  # past this, rows are read again rather than kept
_BINNED_CELLS = 1 << 23
_FEWEST_BINNED_ROWS = 3000
_SECONDS_WATCHED = 0.5
_LEAST_USE = 0.6  # of each thread's core
_STIFFNESS = 0.25  # of the hinge; the log loss is never stiffer


class _Stream:
    """Hands LightGBM consecutive slices, so that it never holds more than binned rows.

    It first asks for single rows to set the bins by, and gets those of `sample`.
    """

    def __init__(self, rows: Rows, sample: Vectors) -> None:
        self._sample = iter(sample)
        self.batch_size = batch_rows(rows.width)
        self._length = len(rows)
        self._batches: Iterator[Vectors] = rows.batches()
        self._pending: Vectors = np.empty((0, rows.width), np.float32)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rows: Any) -> Vectors | Floats:
        if not isinstance(rows, slice):
            return np.array(next(self._sample), float)
        wanted = rows.stop - rows.start
        while len(self._pending) < wanted:
            batch = next(self._batches)
            self._pending = np.concatenate([self._pending, batch]) if len(self._pending) else batch
        served, self._pending = self._pending[:wanted], self._pending[wanted:]
        return served


def parameters(learner: Learner, seed: int) -> dict[str, Any]:
    """LightGBM's settings, chosen so that the same inputs give the same model."""
    return {
        "objective": "binary",
        "num_leaves": learner.leaves,
        "learning_rate": learner.rate,
        "min_data_in_leaf": learner.rows_per_leaf,
        "feature_fraction": learner.column_share,
        "max_bin": learner.bins,
        "lambda_l2": learner.l2,
        "feature_pre_filter": False,
        "enable_bundle": False,  # bundles are chosen on a sample, and lose other rows' values
        "seed": seed,
        "deterministic": True,
        "verbosity": -1,
    }


@cache
def load_lightgbm() -> Any:
    """The module. It takes over a second to import, which a caller may spend on other work."""
    import lightgbm

    lightgbm.Sequence.register(_Stream)
    return lightgbm


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _use_threads(count: int) -> None:
    """For the calling thread's fits. LightGBM's own setting holds for the whole process, and
    changing it during a fit changes the columns that are drawn."""
    _openmp().limit(limits=count)


@dataclass(frozen=True)
class Part:
    """Rows to learn from. Those with a `ceiling` have no label: they only push their margin down,
    and only while it is above that."""

    rows: Rows
    weights: Floats | float = 1.0
    ceiling: float = np.inf
    local: bool = False  # few rows, whose values still need bins of their own
    anchored: bool = False  # they aim at the score that training starts from, not at their label


@kernel
def _gradients(
    margins: Floats, labels: Floats, weights: Floats, ceilings: Floats
) -> tuple[Vectors, Vectors]:
    """The first and second derivatives of the log loss, and of a hinge at each finite ceiling."""
    first, second = np.zeros(len(labels), np.float32), np.zeros(len(labels), np.float32)
    for row in range(len(labels)):
        if np.isinf(ceilings[row]):
            score = 1 / (1 + np.exp(-margins[row]))
            first[row] = weights[row] * (score - labels[row])
            second[row] = weights[row] * score * (1 - score)
        elif margins[row] > ceilings[row]:
            first[row] = weights[row] * _STIFFNESS * (margins[row] - ceilings[row])
            second[row] = weights[row] * _STIFFNESS
    return first, second


def _binning_sample(rows: Rows, local: Flags, size: int, rng: np.random.Generator) -> Vectors:
    """Rows to set each column's bins by. Some `local` rows are always among them.

    It must be close to uniform: LightGBM sizes its buffers by this sample's share of zeros, and
    crashes on rows that are a tenth denser.
    """
    drawn = rng.permutation(len(rows))[:size], rng.permutation(np.flatnonzero(local))[: size // 20]
    return rows.only(np.concatenate(drawn)).vectors()


def _layout(sample: Vectors, column_share: float) -> dict[str, Any]:
    """By row, LightGBM reads every cell that is not zero; by column, all of a tree's columns.

    Left to choose, it times both, and the model depends on which won.
    """
    by_row = column_share > min(0.5, np.count_nonzero(sample) / sample.size)
    layout = "force_row_wise" if by_row else "force_col_wise"
    return {layout: True, "bin_construct_sample_cnt": len(sample)}


@dataclass(frozen=True)
class Trainer:
    """Fits one forest at a time, with the recipe's learner."""

    recipe: Recipe
    threads: int
    rng: np.random.Generator
    progress: Progress = silent
    busy: Callable[[], int] = int  # how many of the threads have other work just now

    def fit(
        self,
        parts: Sequence[Part],
        trees: int,
        *,
        start: Forest | None = None,
        columns: Flags | None = None,
        settings: Mapping[str, Any] = {},
    ) -> Forest:
        """`start` and the new trees, which use only `columns`.

        `settings` are LightGBM's; an array among them has a value for each of the recipe's columns.
        """
        lightgbm, width = load_lightgbm(), len(self.recipe.columns)
        places = np.arange(width) if columns is None else np.flatnonzero(columns)
        rows = Rows.joined([part.rows for part in parts])
        begun = rows.margins(Model(self.recipe.columns, (start,))) if start else None
        rows = rows.narrowed(places)
        if len(rows) * rows.width <= _CELLS_HELD:
            rows = rows.in_memory()

        def for_each_row(values: Sequence[Any]) -> Any:
            pairs = zip(values, parts, strict=True)
            return np.concatenate([np.broadcast_to(v, len(part.rows)) for v, part in pairs])

        labels = rows.labels.clip(0).astype(float)
        anchored = for_each_row([part.anchored for part in parts])
        if begun is not None:
            labels = np.where(anchored, sigmoid(begun), labels)
        weights = for_each_row([part.weights for part in parts]).astype(float)
        ceilings = for_each_row([part.ceiling for part in parts])

        def objective(margins: Any, _: object) -> tuple[Any, Any]:
            return _gradients(margins, labels, weights, ceilings)

        own_loss = np.isfinite(ceilings).any() or anchored.any()
        threads = self.threads if len(rows) * rows.width > _CELLS_FOR_THREADS else 1
        _use_threads(threads)
        chosen = parameters(self.recipe.learner, int(self.rng.integers(2**31)))
        if own_loss:
            chosen["objective"] = "none"
        if start:
            # Rows that `start` is sure of have next to no curvature, so a first step would be huge.
            chosen["lambda_l2"] = max(1, chosen["lambda_l2"])
        for key, value in settings.items():
            chosen[key] = value[places].tolist() if isinstance(value, np.ndarray) else value
        ordered = np.array(chosen.get("monotone_constraints", 0), bool)
        categorical = np.isin(places, self.recipe.categorical_places) & ~ordered
        binned = max(_FEWEST_BINNED_ROWS, _BINNED_CELLS // width)
        local = for_each_row([part.local for part in parts])
        sample = _binning_sample(rows, local, binned, self.rng)
        chosen |= _layout(sample, chosen["feature_fraction"])
        # Binning from a stream ignores `verbosity`, and would warn on the standard output.
        lightgbm.Dataset(sample[:1, :1], params={"verbosity": -1}).construct()
        dataset = lightgbm.Dataset(
            _Stream(rows, sample),
            labels,
            weight=weights,
            init_score=begun,
            params=chosen,
            categorical_feature=np.flatnonzero(categorical).tolist(),
        )
        booster = lightgbm.Booster(chosen, dataset.construct())
        for tree in self._on_free_threads(range(trees), threads):
            booster.update(fobj=objective if own_loss else None)
            self.progress("Training", tree + 1, trees)
        new = widened(booster.model_to_string(), places, width)
        return Forest((*start.boosters, new), start.offset) if start else Forest((new,))

    def _on_free_threads(self, trees: range, most: int) -> Iterator[int]:
        """Give each tree the threads that have a core to run on. Their number changes no tree."""
        threads, began = most, (time.perf_counter(), time.process_time())
        for tree in trees:
            if threads != (free := max(1, min(most, self.threads - self.busy()))):
                _use_threads(threads := free)
                began = time.perf_counter(), time.process_time()
            yield tree
            if threads > 1 and (wall := time.perf_counter() - began[0]) > _SECONDS_WATCHED:
                # On a busy host, threads mostly wait for each other.
                if (cores := (time.process_time() - began[1]) / wall) < _LEAST_USE * threads:
                    most = max(1, int(cores))
                began = time.perf_counter(), time.process_time()
