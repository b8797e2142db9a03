"""Simulated evasion, on vectors only."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from vendor_kit.attacks import search
from vendor_kit.attacks.control import Control
from vendor_kit.common.arrays import Flags, Floats, Indices, Vectors
from vendor_kit.model.forests import Model
from vendor_kit.model.trees import Nodes, side_by_side

_CELLS_PER_COLUMN = 24
_GREEDY_SWEEPS = 8


class Attack(StrEnum):
    RETRIES = "random retries"
    CLIMB = "hill climbing"
    GREEDY = "greedy"
    GRAFT = "graft"


@dataclass(frozen=True)
class Attacker:
    """Someone with copies of the source models, benign files to borrow from, and patience."""

    control: Control
    donors: Vectors
    tries: int = 2000
    threads: int = 1  # the results do not depend on it

    def evade(
        self,
        sources: Sequence[Model],
        attack: Attack,
        malware: Vectors,
        depths: Floats,
        rng: np.random.Generator,
    ) -> tuple[Vectors, Flags]:
        """Each row's variant, and whether it lies its depth below every source's threshold."""
        nodes = side_by_side(
            [m.nodes._replace(offsets=m.nodes.offsets - m.raw_threshold) for m in sources]
        )
        variants = np.array(malware, np.float32)
        reached = np.zeros(len(variants), bool)
        columns = np.flatnonzero(self.control.controlled)
        tested = np.intersect1d(columns, nodes.column)
        if not len(tested):
            return variants, reached
        moves = self._moves(nodes, tested) if attack is Attack.GREEDY else None
        seeds = rng.integers(2**32, size=len(variants))

        def search_rows(first: int) -> None:
            at = search.new_position(nodes, variants.shape[1])
            for row in range(first, len(variants), self.threads):
                aim = nodes._replace(offsets=nodes.offsets + depths[row])
                at.totals[:] = aim.offsets
                floor = np.where(self.control.grow, variants[row], -np.inf)
                start, effort = (aim, at, variants[row], floor), (self.tries, seeds[row])
                if moves:
                    reached[row] = search.greedy(*start, *moves, _GREEDY_SWEEPS)
                elif attack is Attack.CLIMB:
                    reached[row] = search.climb(*start, tested, self.donors, *effort)
                else:
                    whole = attack is Attack.GRAFT
                    reached[row] = search.retry(*start, columns, self.donors, whole, *effort)

        with ThreadPoolExecutor(self.threads) as pool:
            list(pool.map(search_rows, range(self.threads)))
        return variants, reached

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
