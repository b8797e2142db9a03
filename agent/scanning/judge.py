"""A stored model, loaded and ready to score."""

from dataclasses import dataclass

from sqlalchemy import Connection

from agent.store import models
from agent.store.site import Site
from agent.store.vectors import places
from vendor_kit.arrays import Flags, Floats, Indices, Vectors
from vendor_kit.drift.conformal import Assessment, Conformal
from vendor_kit.learning.model import Model
from vendor_kit.learning.scoring import sigmoid


@dataclass(frozen=True)
class Scored:
    margins: Floats
    scores: Floats
    malicious: Flags
    trust: Assessment | None  # None if the kit has no rows to calibrate on


@dataclass(frozen=True)
class Judge:
    number: int
    model: Model
    conformal: Conformal | None
    places: Indices | None  # of its columns among the extractor's; None if it cannot scan files

    @classmethod
    def load(cls, site: Site, connection: Connection, number: int | None = None) -> "Judge":
        """The active model, unless `number` is given."""
        number = models.active_number(connection) if number is None else number
        model = models.load(site, models.entry(connection, number))
        conformal = models.detail(connection, number, "conformal")
        return cls(
            number, model, conformal and Conformal.from_bytes(conformal), places(model.columns)
        )

    def score(self, vectors: Vectors) -> Scored:
        """`vectors` have the model's columns."""
        margins = self.model.margins(vectors)
        trust = self.conformal.assess(margins) if self.conformal else None
        return Scored(margins, sigmoid(margins), self.model.verdicts(margins), trust)
