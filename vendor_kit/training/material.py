"""What a retrain works from: the vendor's part and the site's."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vendor_kit.attacks.control import Control
from vendor_kit.common.arrays import Flags, Floats, Labels, Vectors
from vendor_kit.model.forests import Model
from vendor_kit.model.rows import Rows
from vendor_kit.model.similarity import Space
from vendor_kit.training.settings import Recipe

_REFERENCE_PER_CLASS = 1000


@dataclass(frozen=True)
class Material:
    """A kit's contents, wherever they are kept."""

    recipe: Recipe
    base: Model
    training: Rows
    reserve: Rows
    calibration: Rows
    holdout: Rows

    def with_recipe(self, **changes: object) -> "Material":
        return replace(self, recipe=self.recipe.model_copy(update=changes))

    @property
    def start(self) -> Model | None:
        """What a site's boosting goes on from."""
        return self.base if self.recipe.on_top_of_base else None

    @cached_property
    def control(self) -> Control:
        return self.recipe.control.over(self.recipe.columns)

    @cached_property
    def reference(self) -> Rows:
        """A fixed sample of the training rows, in memory."""
        return self.training.sample(_REFERENCE_PER_CLASS, np.random.default_rng(0)).in_memory()

    @cached_property
    def benign(self) -> Vectors:
        return self.reference.where(self.reference.labels == 0).vectors()

    @cached_property
    def space(self) -> Space:
        return Space.of(self.reference.vectors())

    @cached_property
    def base_calibration_margins(self) -> Floats:
        return self.calibration.margins(self.base)

    @cached_property
    def base_holdout_flags(self) -> Flags:
        return self.holdout.flags(self.base)


@dataclass(frozen=True)
class LocalRows:
    """Files at a site, in a fixed order. `names` are their SHA-256 in hex."""

    names: tuple[str, ...]
    vectors: Vectors
    labels: Labels

    @classmethod
    def none(cls, width: int) -> "LocalRows":
        return cls((), np.empty((0, width), np.float32), np.empty(0, np.int8))

    def __len__(self) -> int:
        return len(self.names)

    def where(self, kept: Flags) -> "LocalRows":
        names = tuple(self.names[row] for row in np.flatnonzero(kept))
        return LocalRows(names, self.vectors[kept], self.labels[kept])

    def of_class(self, label: int) -> Vectors:
        vectors: Vectors = self.vectors[self.labels == label]
        return vectors

    @cached_property
    def rows(self) -> Rows:
        return Rows.of(self.vectors, self.labels)
