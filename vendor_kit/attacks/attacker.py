"""Simulated evasion, on vectors only."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from vendor_kit.attacks import edits, search
from vendor_kit.common.arrays import Floats, Indices, Vectors
from vendor_kit.features.columns import COLUMNS
from vendor_kit.features.kernels import kernel_input
from vendor_kit.model.forests import Model
from vendor_kit.model.guarantee import Control
from vendor_kit.model.scoring import forest_margins
from vendor_kit.model.trees import Nodes, side_by_side

_CELLS_PER_COLUMN = 16
_GREEDY_SWEEPS = 6
_TRIES_PER_EDIT = 6  # a whole edit costs as much as so many other tries
_LEAST_GAIN = 0.02  # raw units
_SLACK = 1e-5


class Attack(StrEnum):
    """How an attacker searches for a variant."""

    RETRIES = "random retries"
    CLIMB = "hill climbing"
    GREEDY = "greedy"
    GRAFT = "graft"


# The chance that each kind of edit is part of one try.
_EDITS_AT_ONCE = {Attack.RETRIES: 0.5, Attack.CLIMB: 0.2, Attack.GREEDY: 0.35, Attack.GRAFT: 1.0}


@dataclass(frozen=True)
class Attacker:
    """Someone with copies of the source models, benign files to borrow from, and patience."""

    control: Control
    donors: Vectors
    patience: int = 150  # fruitless tries in a row, after which an attack has stalled

    def evade(
        self,
        sources: Sequence[Model],
        attack: Attack,
        malware: Vectors,
        depths: Floats,
        rng: np.random.Generator,
    ) -> Vectors:
        """Each row's variant: its depth below every source's threshold, or as near as it got."""
        nodes = side_by_side(
            [m.nodes._replace(offsets=m.nodes.offsets - m.raw_threshold) for m in sources]
        )
        variants = np.array(malware, np.float32)
        offsets = nodes.offsets + depths[:, None]
        # A certified forest's score cannot fall, so there the aim is only not to raise it.
        certified = [bool(forest.certified) for m in sources for forest in m.forests]
        excess = (forest_margins(nodes, kernel_input(variants)) + depths[:, None] + _SLACK).clip(0)
        offsets -= excess * certified
        columns = np.flatnonzero(self.control.controlled)
        if sources[0].columns == COLUMNS:
            self._edit(nodes, offsets, attack, variants, rng)
            columns = np.intersect1d(columns, edits.HEADER_FIELDS)
        if len(tested := np.intersect1d(columns, nodes.column)):
            self._search(nodes, offsets, attack, variants, columns, tested, rng)
        return variants

    def _edit(
        self,
        nodes: Nodes,
        offsets: Floats,
        attack: Attack,
        variants: Vectors,
        rng: np.random.Generator,
    ) -> None:
        """Make whole edits, which move many columns together, and keep those that help."""

        def excess(vectors: Vectors, rows: Indices) -> Floats:
            totals = forest_margins(nodes, kernel_input(vectors)) - nodes.offsets + offsets[rows]
            return np.asarray(totals.clip(0).sum(axis=1))

        originals, least = variants.copy(), excess(variants, np.arange(len(variants)))
        futile = np.zeros(len(variants), int)
        while len(rows := np.flatnonzero((least > 0) & (futile < self.patience))):
            donors = self.donors[rng.integers(len(self.donors), size=len(rows))]
            afresh = attack in (Attack.RETRIES, Attack.GRAFT)
            hosts = (originals if afresh else variants)[rows]
            chosen = rng.random((len(rows), len(edits.EDITS))) < _EDITS_AT_ONCE[attack]
            edited = self.control.graft(hosts, edits.edited(hosts, donors, chosen, rng))
            found = excess(edited, rows)
            better, gained = found < least[rows], found < least[rows] - _LEAST_GAIN
            futile[rows] = np.where(gained, 0, futile[rows] + _TRIES_PER_EDIT)
            variants[rows[better]], least[rows[better]] = edited[better], found[better]

    def _search(
        self,
        nodes: Nodes,
        offsets: Floats,
        attack: Attack,
        variants: Vectors,
        columns: Indices,
        tested: Indices,
        rng: np.random.Generator,
    ) -> None:
        """Change columns one by one."""
        places = np.full(variants.shape[1] + 1, -1, np.int32)  # the last stands for a leaf's -1
        places[columns] = np.arange(len(columns))
        donors, grow = self.donors.take(columns, axis=1), self.control.grow[columns]
        if attack is Attack.GREEDY:
            moved, cells = self._moves(nodes, tested)
            moved = np.searchsorted(columns, moved)
        tested = np.searchsorted(columns, tested)
        seeds = rng.integers(2**32, size=len(variants))
        for variant, aims, seed in zip(variants, offsets, seeds, strict=True):
            trees = search.restricted(nodes._replace(offsets=aims), variant, places)
            vector = variant[columns]
            floor, drawn = np.where(grow, vector, -np.inf), (donors, self.patience, seed)
            if attack is Attack.GREEDY:
                search.greedy(trees, vector, floor, moved, cells, _GREEDY_SWEEPS)
            elif attack is Attack.CLIMB:
                search.climb(trees, vector, floor, tested, *drawn)
            else:
                search.retry(trees, vector, floor, attack is Attack.GRAFT, *drawn)
            variant[columns] = vector

    def _moves(self, nodes: Nodes, tested: Indices) -> tuple[Indices, Vectors]:
        """For each column, one benign value from each stretch between the model's splits."""
        columns, cells = [], []
        for column in tested:
            splits = np.unique(nodes.value[nodes.column == column])
            seen = np.unique(self.donors[:, column])
            if np.isin(seen, (0, 1)).all():
                seen = np.array([0, 1], np.float32)
            values = seen[np.unique(np.searchsorted(splits, seen), return_index=True)[1]]
            spread = np.linspace(0, len(values) - 1, min(len(values), _CELLS_PER_COLUMN))
            cells.append(values[spread.round().astype(int)])
            columns.append(np.full(len(spread), column, np.intp))
        return np.concatenate(columns), np.concatenate(cells)
