"""A site's two forests. A file is malicious if either flags it.

- The main forest learns the vendor's rows, the corrections and simulated evasions.
- The certified forest learns the first two, under rules that no attacker can turn against it.
"""

from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from vendor_kit.common.arrays import Flags, Vectors
from vendor_kit.common.progress import Progress, silent
from vendor_kit.common.side_jobs import Once, SideJobs
from vendor_kit.model.forests import Forest, Model
from vendor_kit.model.rewriting import scaled
from vendor_kit.model.rows import Rows
from vendor_kit.training import local
from vendor_kit.training.blend import correction_weight, most_local_weight
from vendor_kit.training.fit import Part, Trainer
from vendor_kit.training.harden import Hardener
from vendor_kit.training.keyed import keyed_rng
from vendor_kit.training.kit_data import KitData, LocalRows
from vendor_kit.training.plain import train_certified
from vendor_kit.training.settings import Hardening
from vendor_kit.training.shortlist import shortlist

_SAMPLE_PER_CLASS = 3000
_GRAFT_WEIGHT = 0.3  # of a correction's,
_HEAVIEST = 10  # counted up to so many vendor rows; heavier grafts cost a large kit its accuracy
_GRAFT_SHARE = 0.15  # of the vendor's weight, on top of the whole base
_CUSHION = 1.0  # raw units, since the candidate's threshold is not known yet


@dataclass(frozen=True)
class TrainingSet:
    """What one model learns from."""

    vendor: Rows
    corrections: LocalRows
    hardening: Hardening
    effort: float = 1.0  # the share of the usual number of trees

    @property
    def tree_factor(self) -> float:
        """Many corrections are much to learn, and take up to three times the trees."""
        filled = len(self.corrections) / most_local_weight(len(self.vendor))
        return self.effort * (1 + 2 * min(1, filled))


@dataclass(frozen=True)
class SiteTrainer:
    """Holds what all of one site's fits share. Every random choice comes from `secret`."""

    kit_data: KitData
    secret: bytes
    active: Model
    restraining: LocalRows  # see `local.restraining_scans`
    threads: int = 1
    progress: Progress = silent
    side_jobs: SideJobs = field(default_factory=SideJobs)

    # Neither refers back to the trainer, whose rows would then wait for the garbage collector.
    @cached_property
    def _hardener(self) -> Once[Hardener]:
        return Once(partial(_hardener, self.kit_data, keyed_rng(self.secret, "sample")))

    @cached_property
    def _evasions(self) -> Once[Rows]:
        rng = keyed_rng(self.secret, "evasions")
        return Once(partial(_evasions, self._hardener, self.kit_data, self.active, rng))

    def for_one_thread(self) -> SiteTrainer:
        """A copy for fits that run side by side. It shares the sample and the evasions."""
        single = copy(self)
        vars(single).update(threads=1, progress=self.side_jobs.until_closed, side_jobs=SideJobs())
        vars(single).update(_hardener=self._hardener, _evasions=self._evasions)
        return single

    def main_forest(self, training_set: TrainingSet) -> Forest:
        """Boosted on from a share of the base's main forest, if the hardening says so."""
        learner, hardening, vendor = (
            self.kit_data.recipe.learner,
            training_set.hardening,
            training_set.vendor,
        )
        grafts = self._hardener().grafts(
            training_set.corrections.of_class(0), keyed_rng(self.secret, "grafts")
        )
        parts = [
            local.local_part(self.kit_data, training_set.corrections, len(vendor)),
            self._restraint(self._main_cut, len(vendor)),
            # The whole base has learnt from far more rows, and would pick up only noise here.
            Part(vendor, anchored=hardening.base_share == 1),
            Part(_malicious(grafts), _graft_weight(training_set, len(grafts))),
        ]
        if hardening.evasions and hardening.base_weight:
            self.progress("Simulating evasions", 0, None)
            parts.append(Part(self._evasions(), hardening.base_weight))
        settings: dict[str, Any] = {
            "feature_fraction": learner.column_share * hardening.column_share
        }
        if hardening.gain_penalty:
            marks = keyed_rng(self.secret, "gain").random(vendor.width)
            settings["feature_contri"] = 1 - hardening.gain_penalty * marks
        start = _share_of(
            self.kit_data.base.forests[0], hardening.base_share, self.kit_data.base_shift
        )
        trees = max(1, int(training_set.tree_factor * learner.trees / (2 if start else 1)))
        return self._trainer("main").fit(
            parts, trees, start=start, columns=self._columns(training_set), settings=settings
        )

    def certified_forest(self, training_set: TrainingSet) -> Forest | None:
        """None if the hardening gives it no share, or the attacker sets every column."""
        if not training_set.hardening.certified_share:
            return None
        kit_data, vendor = self.kit_data, training_set.vendor
        like = self.active.certified_forest
        affordable = local.affordable_for_certified(kit_data, training_set.corrections)
        parts = [
            local.local_part(kit_data, training_set.corrections.where(affordable), len(vendor)),
            self._restraint(self.active.raw_threshold - like.offset if like else 0, len(vendor)),
            Part(vendor),
        ]
        start = _share_of(kit_data.base.certified_forest, training_set.hardening.base_share)
        return train_certified(self._trainer("certified"), parts, start, training_set.tree_factor)

    def _trainer(self, forest: str) -> Trainer:
        def progress(_: str, done: int, total: int | None) -> None:
            self.progress(f"Training the {forest} forest", done, total)

        rng = keyed_rng(self.secret, forest)
        return Trainer(self.kit_data.recipe, self.threads, rng, progress, self.side_jobs.busy)

    def _columns(self, training_set: TrainingSet) -> Flags | None:
        if not self.kit_data.recipe.learner.shortlist:
            return None
        return shortlist(
            self.kit_data, training_set.corrections, keyed_rng(self.secret, "shortlist")
        )

    @property
    def _main_cut(self) -> float:
        is_base = self.active is self.kit_data.base
        return self.active.raw_threshold + (self.kit_data.base_shift if is_base else 0)

    def _restraint(self, cut: float, vendor_rows: int) -> Part:
        """Unlabelled scans, held just under the `cut` at which the active model's forest alerts.

        Pushed any lower, they would teach that their flagged neighbours are benign.
        """
        scans = self.restraining
        weights = local.restraint_weights(self.kit_data, scans, vendor_rows)
        return Part(scans.rows, weights, cut - _CUSHION, local=True)


def _graft_weight(training_set: TrainingSet, grafts: int) -> float:
    vendor_rows = len(training_set.vendor)
    # Once the corrections reach their cap each weighs less, and grafts must not drown them.
    capped = most_local_weight(vendor_rows) / max(1, len(training_set.corrections))
    weight = _GRAFT_WEIGHT * min(_HEAVIEST, correction_weight(vendor_rows), capped)
    if training_set.hardening.base_share < 1:
        return weight
    # Against the whole base, a few corrections take large steps, which light grafts cannot offset.
    return min(10 * weight, _GRAFT_SHARE * vendor_rows / max(1, grafts))


def _hardener(kit_data: KitData, rng: np.random.Generator) -> Hardener:
    sample = kit_data.training.sample(_SAMPLE_PER_CLASS, rng).in_memory()
    benign, malware = (sample.where(sample.labels == y).vectors() for y in (0, 1))
    return Hardener(kit_data.control, benign, malware)


def _evasions(
    hardener: Once[Hardener], kit_data: KitData, active: Model, rng: np.random.Generator
) -> Rows:
    """Of the base, which every attacker has, and of the active model, which may be stolen."""
    count = kit_data.recipe.hardening.evasions
    own = 0 if active is kit_data.base else count // 4
    found = [hardener().evasions(kit_data.base, count - own, rng)]
    if own:
        found.append(hardener().evasions(active, own, rng))
    return _malicious(np.concatenate(found))


def _share_of(forest: Forest | None, share: float, shift: float = 0) -> Forest | None:
    """Training starts from exactly the trees that are then served."""
    if not forest or not share:
        return None
    return Forest(tuple(scaled(booster, share) for booster in forest.boosters), share * shift)


def _malicious(vectors: Vectors) -> Rows:
    return Rows.of(vectors, np.ones(len(vectors), np.int8))
