"""Candidates that the gate must refuse, and the gate's findings on any model."""

from dataclasses import dataclass, replace

import numpy as np

from vendor_kit.model.forests import Model
from vendor_kit.model.rows import vector_digests
from vendor_kit.model.similarity import clusters
from vendor_kit.model.threshold import as_score
from vendor_kit.training.assess import GateEvidence, HoldoutBaseline
from vendor_kit.training.candidate import Candidate
from vendor_kit.training.kit_data import LocalRows


@dataclass(frozen=True)
class Overruled(Model):
    """A model whose forests' margins are moved on some rows, by their digests."""

    moves: tuple = ()

    def forest_margins(self, vectors):
        moves, none = dict(self.moves), np.zeros(len(self.forests))
        moved = [moves.get(digest, none) for digest in vector_digests(vectors).tolist()]
        return super().forest_margins(vectors) + np.reshape(moved, (-1, len(none)))


def overruled(model, vectors, main, certified=None):
    """`main` and `certified` are added to those forests' margins on these vectors."""
    move = np.array([main, main if certified is None else certified])[: len(model.forests)]
    moves = tuple((digest, move) for digest in vector_digests(vectors).tolist())
    return Overruled(
        model.columns, model.forests, model.threshold, getattr(model, "moves", ()) + moves
    )


def missing_more(kit_data, model, points):
    """With the threshold at which it misses so much more holdout malware than the base."""
    malicious = kit_data.holdout.labels == 1
    missed = (~kit_data.base_holdout_flags[malicious]).mean() + points
    return replace(
        model, threshold=as_score(np.quantile(kit_data.holdout.margins(model)[malicious], missed))
    )


def examined(kit_data, model, corrections=None, recent=None, unseen=None, active=None, attempt=1):
    """`unseen` are the cross-validated verdicts on the corrections; the model's own if None."""
    none = LocalRows.none(len(model.columns))
    corrections, candidate = (
        corrections or none,
        Candidate(model, kit_data.calibration.margins(model), 1),
    )
    groups = clusters(kit_data.space.sketch(corrections.vectors))
    unseen = model.flags(corrections.vectors) if unseen is None else unseen
    evidence = corrections, groups, lambda: unseen, recent or none, b"secret"
    active = active or kit_data.base
    baseline = HoldoutBaseline.of(kit_data, active, corrections)
    return GateEvidence(kit_data, candidate, active, *evidence).assess(baseline, attempt)


def blocked_by(assessment):
    return [check.name for check in assessment.gate.checks if check.blocks]
