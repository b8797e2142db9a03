"""A classifier with its threshold, and the file that holds it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import Field, ValidationError

from vendor_kit.common.arrays import Flags, Floats, Vectors
from vendor_kit.common.errors import InsituError
from vendor_kit.common.records import Record, describe_invalid
from vendor_kit.model import scoring
from vendor_kit.model.trees import Booster, Nodes, side_by_side, summed


@dataclass(frozen=True)
class Forest:
    """The sum of its boosters and its offset."""

    boosters: tuple[Booster, ...]
    offset: float = 0.0
    certified: bool = False


class _StoredForest(Record):
    offset: float = Field(allow_inf_nan=False)
    boosters: tuple[str, ...] = Field(min_length=1)


class _StoredModel(Record):
    format: Literal[1]
    columns: tuple[str, ...]
    threshold: float = Field(gt=0, lt=1)
    forests: tuple[_StoredForest, ...] = Field(min_length=1)


@dataclass(frozen=True)
class Model:
    """A row's margin is its highest forest's. It is malicious if its score reaches `threshold`."""

    columns: tuple[str, ...]
    forests: tuple[Forest, ...]
    threshold: float = 0.5

    def __post_init__(self) -> None:
        for booster in self._boosters:
            if len(booster.names) != len(self.columns):
                raise InsituError(
                    f"The model takes {len(booster.names)} columns, not {len(self.columns)}.",
                    "Give the columns that it was trained on.",
                )

    @property
    def _boosters(self) -> list[Booster]:
        return [booster for forest in self.forests for booster in forest.boosters]

    @cached_property
    def nodes(self) -> Nodes:
        return side_by_side(
            [summed([part.nodes for part in f.boosters], f.offset) for f in self.forests]
        )

    @property
    def raw_threshold(self) -> float:
        return math.log(self.threshold / (1 - self.threshold))

    @property
    def gains(self) -> Floats:
        """Each column's share of the split gain."""
        gains: Floats = np.sum([booster.gains for booster in self._boosters], axis=0)
        return gains / (gains.sum() or 1)

    def forest_margins(self, vectors: Vectors) -> Floats:
        if vectors.shape[1:] != (len(self.columns),):
            raise ValueError(f"expected {len(self.columns)} columns, got shape {vectors.shape}")
        # One array type keeps the kernel to one compilation.
        return scoring.forest_margins(self.nodes, np.require(vectors, np.float32, ["C", "W"]))

    def margins(self, vectors: Vectors) -> Floats:
        highest: Floats = self.forest_margins(vectors).max(axis=1)
        return highest

    def certifies(self, forest_margins: Floats) -> Flags:
        """Which rows a certified forest flags, so that no allowed change can clear them."""
        own = forest_margins[:, [forest.certified for forest in self.forests]]
        return self.verdicts(own.max(axis=1, initial=-np.inf))

    def verdicts(self, margins: Floats) -> Flags:
        return scoring.sigmoid(margins) >= self.threshold

    def flags(self, vectors: Vectors) -> Flags:
        return self.verdicts(self.margins(vectors))

    def over(self, columns: tuple[str, ...]) -> "Model | None":
        """For comparing only: this model on rows with other columns, if those include its own."""
        if columns == self.columns:
            return self
        place = {name: index for index, name in enumerate(columns)}
        if not place.keys() >= set(self.columns):
            return None
        places = np.array([place[name] for name in self.columns], np.int32)
        forests = tuple(
            Forest(tuple(part.moved(places, columns) for part in f.boosters), f.offset)
            for f in self.forests
        )
        return Model(columns, forests, self.threshold)

    def to_bytes(self) -> bytes:
        forests = tuple(
            _StoredForest(offset=f.offset, boosters=tuple(part.text for part in f.boosters))
            for f in self.forests
        )
        stored = _StoredModel(
            format=1, columns=self.columns, threshold=self.threshold, forests=forests
        )
        return stored.model_dump_json().encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Model":
        try:
            stored = _StoredModel.model_validate_json(content)
        except ValidationError as error:
            raise InsituError(
                f"The model cannot be read ({describe_invalid(error)}).",
                "If a newer insitu made it, upgrade insitu.",
            ) from error
        forests = tuple(
            Forest(tuple(map(Booster.parse, f.boosters)), f.offset) for f in stored.forests
        )
        return cls(stored.columns, forests, stored.threshold)
