"""What all strategies of one seed share: the rows, the kit's split and the first model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vendor_kit.common.arrays import Floats, Indices, Labels, Vectors
from vendor_kit.evaluation.decay import Counts, benign_weight
from vendor_kit.evaluation.ratio import RatioSearch, fit_and_flag, rebalance
from vendor_kit.evaluation.slots import Schedule
from vendor_kit.kit import plan
from vendor_kit.kit.split import split_rows
from vendor_kit.kit.tune import tune_kit
from vendor_kit.model.forests import Model
from vendor_kit.model.rows import DIGEST, Rows, batch_rows, vector_digests
from vendor_kit.tables.stored import AnyTable, StoredVectors
from vendor_kit.training.kit_data import KitData
from vendor_kit.training.plain import train_plain

FOLDS = 5
_MOST_CELLS_HELD = 1 << 26  # of a training window that is kept in memory


def batches_at(vectors: Vectors | StoredVectors, rows: Indices) -> Iterator[Vectors]:
    """Those rows' vectors, in that order, a batch at a time."""
    step = batch_rows(vectors[rows[:0]].shape[1])
    return (vectors[part] for part in np.split(rows, np.arange(step, len(rows), step)))


def rows_at(vectors: Vectors | StoredVectors, labels: Labels, rows: Indices) -> Rows:
    """Those rows, copied out only a batch at a time."""
    batches = partial(batches_at, vectors, rows)
    digests = np.concatenate([vector_digests(batch) for batch in batches()])
    return Rows(vectors[rows[:0]].shape[1], labels[rows], digests, batches)


def rows_of(table: AnyTable, rows: Indices) -> Rows:
    """Those rows of the table, with their labels."""
    return rows_at(table.vectors, table.labels, rows)


def _masked(rows: Rows, mask: NDArray[np.uint8]) -> Rows:
    """Doing this twice gives the rows' own digests again."""
    masked = rows.digests.view(np.uint8).reshape(len(rows), DIGEST.itemsize) ^ mask
    return replace(rows, digests=masked.view(DIGEST)[:, 0])


@dataclass(frozen=True)
class Bench:
    """One seed's rows and base, for every strategy to start from."""

    table: AnyTable
    schedule: Schedule
    seed: int
    settings: plan.BuildSettings
    kit_data: KitData
    ratio: RatioSearch | None

    @classmethod
    def prepare(
        cls,
        table: AnyTable,
        schedule: Schedule,
        seed: int,
        fpr: float,
        settings: plan.BuildSettings,
        tune_ratio: bool,
    ) -> Self:
        """Seed 0 splits the training window as `build` would; others deal it differently."""
        rng = np.random.default_rng(seed)
        window, seen = rows_of(table, schedule.training), table.seen[schedule.training]
        # The split follows the digests' order, so a mask on them changes it.
        mask = rng.integers(256, size=DIGEST.itemsize, dtype=np.uint8) * (seed > 0)
        window = _masked(window, mask)
        split, ratio = split_rows(window, seen), None
        recipe = plan.make_recipe(table.columns, split.training, fpr, settings)
        if tune_ratio:
            split, ratio = rebalance(recipe, split, window, seen, seed)
        small = len(window) * window.width <= _MOST_CELLS_HELD
        training, reserve, calibration, holdout = (
            _masked(part.in_memory() if small else part, mask)
            for part in (split.training, split.reserve, split.calibration, split.holdout)
        )
        base = train_plain(recipe, training, calibration, seed)
        kit_data = KitData(recipe, base, training, reserve, calibration, holdout)
        return cls(table, schedule, seed, settings, kit_data, ratio)

    def kit(self) -> KitData:
        """As `build` would settle it, which takes many fits."""
        return tune_kit(self.kit_data, self.settings).kit_data

    @property
    def slots(self) -> list[Indices]:
        """The periods that are tested, in order."""
        return [slot.rows for slot in self.schedule.slots]

    def margins(self, model: Model, rows: Indices) -> Floats:
        """A model's raw scores on those rows of the table."""
        return np.concatenate(list(map(model.margins, batches_at(self.table.vectors, rows))))

    @cached_property
    def base_margins(self) -> list[Floats]:
        """The base's raw scores, worked out once."""
        return [self.margins(self.kit_data.base, rows) for rows in self.slots]


def cross_validated_f1(bench: Bench) -> float | None:
    """The figure that would have misled: folds dealt at random across the whole period."""
    rows = rows_of(bench.table, np.concatenate([bench.schedule.training, *bench.slots]))
    shuffled = np.random.default_rng(bench.seed).permutation(len(rows))
    dealt = shuffled[np.argsort(rows.labels[shuffled], kind="stable")]
    run, flagged = fit_and_flag(bench.kit_data.recipe, rows, bench.seed), np.empty(len(rows), bool)
    for fold in range(FOLDS):
        testing = dealt[fold::FOLDS]
        flagged[testing] = run(np.delete(dealt, np.s_[fold::FOLDS]), testing)
    weight = benign_weight(float(rows.labels.mean()), bench.schedule.malware_share)
    return Counts.of(flagged, rows.labels, weight).f1
