"""What all strategies of one seed share: the rows, the kit's split and the first model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from vendor_kit.arrays import Floats, Indices
from vendor_kit.drift.decay import Counts, benign_weight
from vendor_kit.drift.ratio import RatioSearch, fit_and_flag, rebalance
from vendor_kit.drift.slots import Schedule
from vendor_kit.kit import plan
from vendor_kit.kit.settle import settle
from vendor_kit.kit.split import split_rows
from vendor_kit.model.forests import Model
from vendor_kit.model.rows import DIGEST, Rows, batch_rows, vector_digests
from vendor_kit.tables.table import Table
from vendor_kit.training.material import Material
from vendor_kit.training.plain import train_plain
from vendor_kit.training.settings import Hardening

FOLDS = 5


def rows_of(table: Table, rows: Indices) -> Rows:
    """Those rows, copied out of the table only a batch at a time."""
    step = batch_rows(len(table.columns))
    parts = np.split(rows, np.arange(step, len(rows), step))
    digests = np.concatenate([vector_digests(table.vectors[part]) for part in parts])
    return Rows(
        len(table.columns),
        table.labels[rows],
        digests,
        lambda: (table.vectors[part] for part in parts),
    )


@dataclass(frozen=True)
class Bench:
    table: Table
    schedule: Schedule
    seed: int
    settings: plan.BuildSettings
    material: Material
    ratio: RatioSearch | None

    @classmethod
    def prepare(
        cls,
        table: Table,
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
        masked = (window.digests.view(np.uint8).reshape(len(window), -1) ^ mask).view(DIGEST)
        window = replace(window, digests=masked[:, 0])
        split, ratio = split_rows(window, seen), None
        recipe = plan.make_recipe(table.columns, split.training, fpr, settings)
        if tune_ratio:
            split, ratio = rebalance(recipe, split, window, seen, seed)
        training, reserve, calibration, holdout = (
            Rows.of(part.vectors(), part.labels)
            for part in (split.training, split.reserve, split.calibration, split.holdout)
        )
        base = train_plain(recipe, training, calibration, seed)
        material = Material(recipe, base, training, reserve, calibration, holdout)
        unhardened = settings.model_copy(update={"hardening": Hardening.off()})
        return cls(table, schedule, seed, settings, settle(material, unhardened)[0], ratio)

    def kit(self) -> Material:
        """With the hardening that `build` would choose, which takes many fits to find."""
        return settle(self.material, self.settings)[0]

    @property
    def slots(self) -> list[Indices]:
        return [slot.rows for slot in self.schedule.slots]

    def margins(self, model: Model, rows: Indices) -> Floats:
        step = batch_rows(len(self.table.columns))
        parts = np.split(rows, np.arange(step, len(rows), step))
        return np.concatenate([model.margins(self.table.vectors[part]) for part in parts])

    @cached_property
    def base_margins(self) -> list[Floats]:
        return [self.margins(self.material.base, rows) for rows in self.slots]


def cross_validated_f1(bench: Bench) -> float | None:
    """The figure that would have misled: folds dealt at random across the whole period."""
    rows = rows_of(bench.table, np.concatenate([bench.schedule.training, *bench.slots]))
    shuffled = np.random.default_rng(bench.seed).permutation(len(rows))
    dealt = shuffled[np.argsort(rows.labels[shuffled], kind="stable")]
    run, flagged = fit_and_flag(bench.material.recipe, rows, bench.seed), np.empty(len(rows), bool)
    for fold in range(FOLDS):
        testing = dealt[fold::FOLDS]
        flagged[testing] = run(np.delete(dealt, np.s_[fold::FOLDS]), testing)
    weight = benign_weight(float(rows.labels.mean()), bench.schedule.malware_share)
    return Counts.of(flagged, rows.labels, weight).f1
