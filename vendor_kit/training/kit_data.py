"""What a retrain works from: the vendor's part and the site's."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from vendor_kit.common.arrays import Flags, Floats, Labels, Vectors
from vendor_kit.gate.statistics import mean_cluster_size
from vendor_kit.model.forests import Model
from vendor_kit.model.guarantee import Control
from vendor_kit.model.rows import Rows
from vendor_kit.model.similarity import Groups, Space, clusters, group_rows, nearest
from vendor_kit.training.settings import Recipe

_REFERENCE_PER_CLASS = 1000
_WITHIN_FAMILY = 0.9
_FAR = 40  # raw units
_LARGE_CELLS = 1 << 25
_CELLS_KEPT = 160_000_000  # 640 MB


@dataclass(frozen=True)
class KitData:
    """A kit's contents, wherever they are kept."""

    recipe: Recipe
    base: Model
    training: Rows
    reserve: Rows
    calibration: Rows
    holdout: Rows
    known_groups: Groups | None = None  # of the holdout, where `build` has worked them out

    def with_recipe(self, **changes: object) -> KitData:
        """The same rows and base, with these fields of the recipe changed."""
        return replace(self, recipe=self.recipe.model_copy(update=changes))

    def for_training(self, local_rows: int = 0) -> KitData:
        """The same, with those of its sets kept in memory that fit beside so many other rows."""
        room, kept = _CELLS_KEPT - local_rows * self.training.width, {}
        for name in ("training", "calibration", "holdout"):
            rows = getattr(self, name)
            if (cells := len(rows) * rows.width) <= room:
                room, kept[name] = room - cells, rows.kept_once_read()
        return replace(self, **kept)

    @property
    def is_large(self) -> bool:
        """Whether a fit takes so long that only those that matter most are made in full."""
        return len(self.training) * self.training.width > _LARGE_CELLS

    @cached_property
    def groups(self) -> Groups:
        """Which holdout rows are near-duplicates of each other, and which of no training row."""
        return self.known_groups or group_rows(self.holdout, self.training, self.space)

    @cached_property
    def control(self) -> Control:
        """What an attacker controls, column by column."""
        return self.recipe.control.over(self.recipe.columns)

    @cached_property
    def reference(self) -> Rows:
        """A fixed sample of the training rows, in memory."""
        return self.training.sample(_REFERENCE_PER_CLASS, np.random.default_rng(0)).in_memory()

    @cached_property
    def benign(self) -> Vectors:
        """A fixed sample of benign training rows."""
        return self.reference.where(self.reference.labels == 0).vectors()

    @cached_property
    def space(self) -> Space:
        """In which near-duplicates are found."""
        return Space.of(self.reference.vectors())

    @cached_property
    def base_calibration(self) -> Floats:
        """The margin of each of the base's forests, for each calibration row."""
        return self.calibration.forest_margins(self.base)

    @property
    def base_calibration_margins(self) -> Floats:
        """The base's margin for each calibration row."""
        return np.asarray(self.base_calibration.max(axis=1))

    @cached_property
    def base_shift(self) -> float:
        """Added to the margins of the base's main forest, it makes them log-odds for these rows.

        A vendor's own model may have learnt other shares or weights of the two classes.
        """
        if not self.recipe.on_top_of_base:
            return 0.0
        from scipy.optimize import brentq

        margins, share = self.base_calibration[:, 0], self.calibration.labels.mean()
        bounds = -margins.max() - _FAR, -margins.min() + _FAR
        return float(brentq(lambda shift: expit(margins + shift).mean() - share, *bounds))

    @cached_property
    def base_holdout(self) -> Floats:
        """The same for the holdout."""
        return self.holdout.forest_margins(self.base)

    @cached_property
    def base_holdout_flags(self) -> Flags:
        """The base's verdict on each holdout row."""
        return self.base.verdicts(self.base_holdout.max(axis=1))

    def evidence(self, label: int) -> tuple[float, float]:
        """How many independent rows of this class the holdout and the calibration set are worth."""
        size = self._design_effects[label]
        counts = ((rows.labels == label).sum() / size for rows in (self.holdout, self.calibration))
        return float(next(counts)), float(next(counts))

    @cached_property
    def _design_effects(self) -> list[float]:
        """As the gate will find them, judged by how the base's calibration errors cluster."""
        labels = self.calibration.labels
        wrong = self.base.verdicts(self.base_calibration_margins) != labels
        sketches = self.space.sketch(self.calibration.where(wrong).vectors())
        groups = (clusters(sketches[labels[wrong] == label]) for label in (0, 1))
        return [mean_cluster_size(group) for group in groups]

    @cached_property
    def family_radius(self) -> float:
        """Nine in ten of the kit's malware rows lie this near to another, in squared distance."""
        malware = self.space.sketch(self.reference.where(self.reference.labels == 1).vectors())
        return float(np.quantile(nearest(malware, malware, 2)[0][:, -1], _WITHIN_FAMILY))


@dataclass(frozen=True)
class LocalRows:
    """Files at a site, in a fixed order. `names` are their SHA-256 in hex."""

    names: tuple[str, ...]
    vectors: Vectors
    labels: Labels

    @classmethod
    def none(cls, width: int) -> LocalRows:
        """No files."""
        return cls((), np.empty((0, width), np.float32), np.empty(0, np.int8))

    def __len__(self) -> int:
        return len(self.names)

    def where(self, kept: Flags) -> LocalRows:
        """Only the marked files."""
        names = tuple(self.names[row] for row in np.flatnonzero(kept))
        return LocalRows(names, self.vectors[kept], self.labels[kept])

    def of_class(self, label: int) -> Vectors:
        """The vectors with this label."""
        vectors: Vectors = self.vectors[self.labels == label]
        return vectors

    @cached_property
    def rows(self) -> Rows:
        """In the form that training takes."""
        return Rows.of(self.vectors, self.labels)
