"""The steps of one keyed retrain, and the made-up malware rows that they gather."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from vendor_kit.arrays import Floats, Vectors
from vendor_kit.learning.blend import correction_weight, local_weights
from vendor_kit.learning.fit import Trainer
from vendor_kit.learning.harden import Hardener
from vendor_kit.learning.keyed import keyed_rng
from vendor_kit.learning.material import LocalRows, Material
from vendor_kit.learning.model import Model
from vendor_kit.learning.rows import Rows
from vendor_kit.learning.similarity import clusters
from vendor_kit.learning.threshold import at_rate
from vendor_kit.progress import Progress, silent

_SAMPLE_PER_CLASS = 3000
_SMALL_TREES = 100  # in a draft or a backstop, at most
_ROWS_ABOVE_CUT = 100  # benign calibration rows that are enough to place a small forest's cut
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
        self._trainer = Trainer(material.recipe, threads, self._rng)
        benign, malware = (self._sample.where(self._sample.labels == y).vectors() for y in (0, 1))
        self._hardener = Hardener(self._settings.depth, material.control, benign, malware, threads)
        self._clusters = clusters(material.space.sketch(corrections.vectors))
        self._grafts = _malicious(self._hardener.grafts(corrections.of_class(0), self._rng))
        self._evasions: list[tuple[Rows, float]] = []
        share = material.recipe.learner.column_share * self._settings.column_share
        self._levers: dict[str, Any] = {"feature_fraction": share}
        if penalty := self._settings.gain_penalty:
            kept = 1 - penalty * keyed_rng(secret, "gain").random(material.training.width)
            self._levers["feature_contri"] = kept.tolist()

    def harden_against(self, source: Model, sources: int, weight: float) -> None:
        """`source` is one of so many `sources` that share a budget of evasions."""
        found = self._hardener.evasions(source, self._settings.evasions // sources, self._rng)
        self._evasions.append((_malicious(found), weight))

    def draft(self) -> Model:
        draft = self._fit(self._sample, self._small_trees, self._material.start, self._levers)
        return at_rate(draft, self._benign, self._material.recipe.target_fpr)

    def full_fit(self, vendor: Rows, progress: Progress) -> Model:
        trees = self._material.recipe.learner.trees
        return self._fit(vendor, trees, self._material.start, self._levers, progress)

    def with_backstop(self, model: Model) -> Model:
        """Add a small forest whose score no growing column can lower. Either forest can flag."""
        growing = self._material.control.grow.astype(int).tolist()
        levers = {**self._levers, "monotone_constraints": growing}
        backstop = self._fit(self._sample, self._small_trees, None, levers)
        fpr, share = self._material.recipe.target_fpr, self._settings.backstop
        # About half of what the backstop flags, the main forest flags too.
        offset = at_rate(model, self._benign, fpr * (1 - share / 2)).raw_threshold
        offset -= at_rate(backstop, self._benign, fpr * share).raw_threshold
        return replace(model, forests=(*model.forests, replace(backstop.forests[0], offset=offset)))

    @property
    def _small_trees(self) -> int:
        return min(_SMALL_TREES, -(-self._material.recipe.learner.trees // 2))

    @cached_property
    def _benign(self) -> Rows:
        calibration = self._material.calibration
        benign = calibration.where(calibration.labels == 0)
        return benign.sample(int(_ROWS_ABOVE_CUT / self._material.recipe.target_fpr), self._rng)

    def _fit(
        self,
        vendor: Rows,
        trees: int,
        start: Model | None,
        levers: dict[str, Any],
        progress: Progress = silent,
    ) -> Model:
        malware = vendor.labels.sum() / _USUAL_MALWARE
        scale = min(malware, np.sqrt(malware))
        parts: list[tuple[Rows, Floats | float]] = [
            (self._corrections.rows, local_weights(self._clusters, len(vendor))),
            (vendor, 1),
            (self._grafts, _GRAFT_WEIGHT * correction_weight(len(vendor))),
            *((rows, weight * scale) for rows, weight in self._evasions),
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


def _malicious(vectors: Vectors) -> Rows:
    return Rows.of(vectors, np.ones(len(vectors), np.int8))
