"""The steps of one keyed retrain, and the made-up malware rows that they gather."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from vendor_kit.common.arrays import Floats, Vectors
from vendor_kit.common.progress import Progress, silent
from vendor_kit.model.forests import Model
from vendor_kit.model.rows import Rows
from vendor_kit.model.similarity import clusters
from vendor_kit.model.threshold import at_rate
from vendor_kit.training.blend import correction_weight, local_weights
from vendor_kit.training.fit import Trainer
from vendor_kit.training.harden import Hardener
from vendor_kit.training.keyed import keyed_rng
from vendor_kit.training.material import LocalRows, Material
from vendor_kit.training.shortlist import shortlist

_SAMPLE_PER_CLASS = 3000
_LOCK_TREES = 150
_KNOWN_IN_LOCK = 0.02  # the weight of an evasion of the base, beside one of the site's own
_ROWS_ABOVE_CUT = 100  # benign calibration rows that are enough to place a forest's cut
_GRAFT_WEIGHT = 0.15  # of a correction's
_USUAL_MALWARE = 2500  # training rows, beside which an evasion has its stated weight


class Workshop:
    def __init__(
        self, material: Material, corrections: LocalRows, secret: bytes, threads: int
    ) -> None:
        self._material, self._corrections = material, corrections
        self._settings = material.recipe.hardening
        self._rng = keyed_rng(secret, "harden")
        self._sample = material.training.sample(_SAMPLE_PER_CLASS, self._rng).in_memory()
        columns = None
        if material.recipe.learner.shortlist:
            columns = shortlist(material, corrections, keyed_rng(secret, "shortlist"))
        self._trainer = Trainer(material.recipe, threads, self._rng, columns)
        benign, malware = (self._sample.where(self._sample.labels == y).vectors() for y in (0, 1))
        self._hardener = Hardener(self._settings.depth, material.control, benign, malware, threads)
        self._clusters = clusters(material.space.sketch(corrections.vectors))
        self._grafts = _malicious(self._hardener.grafts(corrections.of_class(0), self._rng))
        share = material.recipe.learner.column_share * self._settings.column_share
        self.levers: dict[str, Any] = {"feature_fraction": share}
        if penalty := self._settings.gain_penalty:
            kept = 1 - penalty * keyed_rng(secret, "gain").random(material.training.width)
            self.levers["feature_contri"] = kept.tolist()

    def hardened_fit(
        self, vendor: Rows, earlier: Sequence[Model], progress: Progress = silent
    ) -> Model:
        material, settings = self._material, self._settings
        progress("Hardening", 0, None)
        known = self._evasions([material.base, *(() if settings.lock else earlier)])
        graft_weight = _GRAFT_WEIGHT * correction_weight(len(vendor))
        main = self._fit(
            vendor,
            [(self._grafts, graft_weight), (known, settings.base_weight * _evasion_scale(vendor))],
            material.recipe.learner.trees,
            material.start,
            self.levers,
            progress,
        )
        if not settings.lock:
            return main
        progress("Attacking the main forest", 0, None)
        return self._with_lock(main, known, earlier)

    def _with_lock(self, main: Model, known: Rows, earlier: Sequence[Model]) -> Model:
        """Add a small forest that has learned the main forest's evasions. Either one can flag.

        Teaching the main forest these, which lie close to benign rows, would blunt it.
        """
        settings, recipe = self._settings, self._material.recipe
        own = self._evasions([at_rate(main, self._benign, recipe.target_fpr), *earlier])
        weight = settings.lock_weight * _evasion_scale(self._sample)
        made_up = [(known, weight * _KNOWN_IN_LOCK), (own, weight)]
        # Few columns and small leaves make one site's lock unlike another's.
        columns = self.levers["feature_fraction"] / 2
        levers = {**self.levers, "feature_fraction": columns, "min_data_in_leaf": 3}
        if settings.monotone_lock:
            levers["monotone_constraints"] = self._material.control.grow.astype(int).tolist()
        lock = self._fit(
            self._sample, made_up, min(_LOCK_TREES, recipe.learner.trees), None, levers
        )
        # About half of what the lock flags, the main forest flags too.
        share = recipe.target_fpr * settings.lock
        offset = at_rate(main, self._benign, recipe.target_fpr - share / 2).raw_threshold
        offset -= at_rate(lock, self._benign, share).raw_threshold
        return replace(main, forests=(*main.forests, replace(lock.forests[0], offset=offset)))

    def _evasions(self, sources: Sequence[Model]) -> Rows:
        """The sources share one budget, so a later retrain costs what `build` measured."""
        count = self._settings.evasions // len(sources)
        found = [self._hardener.evasions(source, count, self._rng) for source in sources]
        return _malicious(np.concatenate(found))

    @cached_property
    def _benign(self) -> Rows:
        calibration = self._material.calibration
        benign = calibration.where(calibration.labels == 0)
        return benign.sample(
            int(_ROWS_ABOVE_CUT / self._material.recipe.target_fpr), self._rng
        ).in_memory()

    def _fit(
        self,
        vendor: Rows,
        made_up: Sequence[tuple[Rows, float]],
        trees: int,
        start: Model | None,
        levers: dict[str, Any],
        progress: Progress = silent,
    ) -> Model:
        parts: list[tuple[Rows, Floats | float]] = [
            (self._corrections.rows, local_weights(self._clusters, len(vendor))),
            (vendor, 1),
            *made_up,
        ]
        rows = Rows.joined([rows for rows, _ in parts])
        weights = np.concatenate([np.broadcast_to(weight, len(rows)) for rows, weight in parts])
        return self._trainer.fit(
            rows,
            trees,
            weights=weights,
            local=len(self._corrections),
            start=start,
            levers=levers,
            progress=progress,
        )


def _evasion_scale(vendor: Rows) -> float:
    malware = vendor.labels.sum() / _USUAL_MALWARE
    return float(min(malware, np.sqrt(malware)))


def _malicious(vectors: Vectors) -> Rows:
    return Rows.of(vectors, np.ones(len(vectors), np.int8))
