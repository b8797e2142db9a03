"""A classifier with its threshold, and the file that holds it."""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import Field, ValidationError

from vendor_kit.common.arrays import Flags, Floats, Vectors
from vendor_kit.common.errors import InsituError
from vendor_kit.common.records import Record, describe_invalid
from vendor_kit.features.kernels import kernel_input
from vendor_kit.model import scoring
from vendor_kit.model.guarantee import ControlRules, breaking_columns
from vendor_kit.model.trees import Booster, Nodes, side_by_side, summed


@dataclass(frozen=True)
class Forest:
    """The sum of its boosters and its offset.

    A certified forest names the rules under which an attacker cannot lower its score.
    """

    boosters: tuple[Booster, ...]
    offset: float = 0.0
    certified: ControlRules | None = None

    @cached_property
    def nodes(self) -> Nodes:
        """Its trees, ready to score."""
        return summed([booster.nodes for booster in self.boosters], self.offset)


class _StoredForest(Record):
    offset: float = Field(allow_inf_nan=False)
    boosters: tuple[str, ...] = Field(min_length=1)
    certified: ControlRules | None = None


class _StoredModel(Record):
    format: Literal[1, 2]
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
        for forest in self.forests:
            rules = forest.certified
            if rules and (broken := breaking_columns(forest.nodes, rules.over(self.columns))):
                raise InsituError(
                    f"The model's certified forest breaks its guarantee: a change to"
                    f" {self.columns[broken[0]]} could lower its score.",
                    "Do not use this model; build the kit again, or retrain.",
                )

    @property
    def certified_forest(self) -> Forest | None:
        """None in a model without rows to train one on, or from release 0.1.0."""
        return next((forest for forest in self.forests if forest.certified), None)

    @property
    def _boosters(self) -> list[Booster]:
        return [booster for forest in self.forests for booster in forest.boosters]

    @cached_property
    def nodes(self) -> Nodes:
        """Its forests' trees, ready to score."""
        return side_by_side([forest.nodes for forest in self.forests])

    @property
    def raw_threshold(self) -> float:
        """The threshold as a margin."""
        return math.log(self.threshold / (1 - self.threshold))

    @property
    def gains(self) -> Floats:
        """Each column's share of the split gain."""
        gains: Floats = np.sum([booster.gains for booster in self._boosters], axis=0)
        return gains / (gains.sum() or 1)

    def forest_margins(self, vectors: Vectors) -> Floats:
        """A row for each vector, and a column for each forest."""
        if vectors.shape[1:] != (len(self.columns),):
            raise ValueError(f"expected {len(self.columns)} columns, got shape {vectors.shape}")
        return scoring.forest_margins(self.nodes, kernel_input(vectors))

    def margins(self, vectors: Vectors) -> Floats:
        """Each vector's raw score, in log-odds."""
        highest: Floats = self.forest_margins(vectors).max(axis=1)
        return highest

    def certifies(self, forest_margins: Floats) -> Flags:
        """Which rows a certified forest flags, so that no allowed change can clear them."""
        own = forest_margins[:, [bool(forest.certified) for forest in self.forests]]
        return self.verdicts(own.max(axis=1, initial=-np.inf))

    def verdicts(self, margins: Floats) -> Flags:
        """Which of these margins are malicious."""
        return scoring.sigmoid(margins) >= self.threshold

    def flags(self, vectors: Vectors) -> Flags:
        """Which of these vectors are malicious."""
        return self.verdicts(self.margins(vectors))

    def over(self, columns: tuple[str, ...]) -> Model | None:
        """For comparing only: this model on rows with other columns, if those include its own."""
        if columns == self.columns:
            return self
        place = {name: index for index, name in enumerate(columns)}
        if not place.keys() >= set(self.columns):
            return None
        places = np.array([place[name] for name in self.columns], np.int32)
        forests = tuple(
            replace(f, boosters=tuple(part.moved(places, columns) for part in f.boosters))
            for f in self.forests
        )
        return Model(columns, forests, self.threshold)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of its file."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def to_bytes(self) -> bytes:
        """Its file, in the oldest format that can hold it."""
        forests = tuple(
            _StoredForest(
                offset=f.offset,
                boosters=tuple(part.text for part in f.boosters),
                certified=f.certified,
            )
            for f in self.forests
        )
        stored = _StoredModel(
            format=2 if self.certified_forest else 1,
            columns=self.columns,
            threshold=self.threshold,
            forests=forests,
        )
        return stored.model_dump_json(exclude_none=True).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Model:
        """Read a file of any format, and check the guarantee."""
        try:
            stored = _StoredModel.model_validate_json(content)
        except ValidationError as error:
            raise InsituError(
                f"The model cannot be read ({describe_invalid(error)}).",
                "If a newer insitu made it, upgrade insitu.",
            ) from error
        forests = tuple(
            Forest(tuple(map(Booster.parse, f.boosters)), f.offset, f.certified)
            for f in stored.forests
        )
        return cls(stored.columns, forests, stored.threshold)
