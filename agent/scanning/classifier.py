"""Stored models, loaded and ready to score; and which of them answers."""

import logging
import threading
import time
from dataclasses import dataclass, replace

import numpy as np

from agent.scanning.verdict import Verdict
from agent.store import models
from agent.store.database import Connection
from agent.store.site import Site
from agent.store.vectors import places
from vendor_kit.common.arrays import Flags, Floats, Indices, Vectors
from vendor_kit.common.errors import InsituError
from vendor_kit.features.kernels import stop_interpreting
from vendor_kit.features.result import Extraction
from vendor_kit.model.forests import Model
from vendor_kit.model.scoring import sigmoid
from vendor_kit.monitoring.conformal import Conformal, Reliability

_RETRY_SECONDS = 1
_log = logging.getLogger("insitu")


@dataclass(frozen=True)
class Scored:
    """A model's opinion of several rows, with one entry a row."""

    margins: Floats
    scores: Floats
    malicious: Flags
    certified: Flags
    trust: Reliability | None  # None if the kit has no rows to calibrate on


@dataclass(frozen=True)
class Classifier:
    """One of the site's models with its calibration: it turns vectors into verdicts."""

    number: int
    model: Model
    conformal: Conformal | None
    column_indices: Indices | None  # among the extractor's columns; None if it cannot scan files

    @classmethod
    def load(cls, site: Site, connection: Connection, number: int | None = None) -> Classifier:
        """The active model, unless `number` is given."""
        number = models.active_number(connection) if number is None else number
        model = models.load(site, models.entry(connection, number))
        conformal = models.detail(connection, number, "conformal")
        return cls(
            number, model, conformal and Conformal.from_bytes(conformal), places(model.columns)
        )

    def warm(self) -> None:
        """Load the compiled code now, and not at the first file."""
        stop_interpreting()
        self.score(np.zeros((1, len(self.model.columns)), np.float32))

    def score(self, vectors: Vectors) -> Scored:
        """`vectors` have the model's columns."""
        by_forest = self.model.forest_margins(vectors)
        margins = by_forest.max(axis=1)
        trust = self.conformal.assess(margins) if self.conformal else None
        malicious, certified = self.model.verdicts(margins), self.model.certifies(by_forest)
        return Scored(margins, sigmoid(margins), malicious, certified, trust)

    def verdict(self, sha256: str, row: Vectors | None) -> tuple[Verdict, float | None]:
        """The verdict before corrections, and its margin. Without a row it is an error."""
        if row is None:
            return Verdict(None, sha256, "error", None, self.model.threshold, self.number), None
        scored = self.score(row[None])
        trust = scored.trust
        verdict = Verdict(
            path=None,
            sha256=sha256,
            verdict="malicious" if scored.malicious[0] else "benign",
            score=float(scored.scores[0]),
            threshold=self.model.threshold,
            model=self.number,
            certified=bool(scored.certified[0]),
            reliable=bool(trust.reliable[0]) if trust else None,
            credibility=float(trust.credibility[0]) if trust else None,
            confidence=float(trust.confidence[0]) if trust else None,
        )
        return verdict, float(scored.margins[0])

    def of_extraction(self, sha256: str, found: Extraction) -> tuple[Verdict, float | None]:
        """The same, for a file that has been to the parser."""
        if found.vector is None:
            return self.verdict(sha256, None)[0].as_error(found.cause, found.error), None
        verdict, margin = self.verdict(sha256, found.vector[self.column_indices])
        return replace(verdict, cut=True) if found.cut else verdict, margin


class ServingModel:
    """The active model or, while that cannot be loaded, the one before. `fault` says why."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._loading = threading.Lock()
        self._retry_at = 0.0
        self.fault: str | None = None
        with site.local.reading() as connection:
            activation = self._activation = models.last_activation(connection)
            self.classifier = Classifier.load(site, connection, activation.model)

    def current(self, connection: Connection) -> Classifier:
        """The model that answers now. It loads one that has just been approved."""
        activation = models.last_activation(connection)
        with self._loading:
            is_retry = self.fault and time.monotonic() >= self._retry_at
            if is_retry or (activation.id, activation.at) != (
                self._activation.id,
                self._activation.at,
            ):
                # Read anew: a thread with an older view of the database must not undo a change.
                with self._site.local.reading() as latest:
                    self._activation = models.last_activation(latest)
                    self._load(latest, self._activation.model)
            return self.classifier

    def _load(self, connection: Connection, number: int) -> None:
        try:
            # A server's site may have been restored, and have given that number to another.
            if number != self.classifier.number or self._site.link:
                self.classifier = Classifier.load(self._site, connection, number)
                _log.info("Model %d is serving.", number)
            self.fault = None
        except (InsituError, OSError) as error:
            fault = f"Model {self.classifier.number} serves in place of model {number}: {error}"
            if fault != self.fault:
                _log.error(fault)
            self.fault, self._retry_at = fault, time.monotonic() + _RETRY_SECONDS
