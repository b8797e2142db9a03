"""Made-up malware rows that teach a model what evasion looks like."""

from dataclasses import dataclass

import numpy as np

from vendor_kit.attacks.attacker import Attack, Attacker
from vendor_kit.attacks.patterns import random_cells, shared_patterns
from vendor_kit.common.arrays import Vectors
from vendor_kit.model.forests import Model
from vendor_kit.model.guarantee import Control

# Each attack's share of the evasions, and its patience. The greedy attack is kept out, so that it
# shows what an unforeseen attack would get.
_MIX = {Attack.CLIMB: (0.4, 30), Attack.RETRIES: (0.3, 1), Attack.GRAFT: (0.3, 1)}
_DEEPEST = 10.0  # raw units past a source's threshold
_GRAFTS_PER_CORRECTION = 8
_GRAFTS_PER_PATTERN = 20
_MOST_PATTERN_GRAFTS = 1000
_GRAFT_ROWS = (200, 1500)


@dataclass(frozen=True)
class Hardener:
    """Works from samples of the vendor's training rows."""

    control: Control
    benign: Vectors
    malware: Vectors

    def _hosts(self, count: int, rng: np.random.Generator) -> Vectors:
        return self.malware[np.resize(rng.permutation(len(self.malware)), count)]

    def evasions(self, source: Model, count: int, rng: np.random.Generator) -> Vectors:
        """Malware altered to pass the source, at every depth that an attacker might choose."""
        found = []
        for attack, (share, patience) in _MIX.items():
            hosts = self._hosts(int(share * count), rng)
            depths = rng.uniform(0, _DEEPEST, len(hosts))
            attacker = Attacker(self.control, self.benign, patience)
            variants = attacker.evade([source], attack, hosts, depths, rng)
            found.append(variants[(variants != hosts).any(axis=1)])
        return np.concatenate(found)

    def grafts(self, corrected: Vectors, rng: np.random.Generator) -> Vectors:
        """Malware that borrows from benign corrections, so that borrowing does not pay."""
        if not len(corrected):
            return corrected
        count = int(np.clip(_GRAFTS_PER_CORRECTION * len(corrected), *_GRAFT_ROWS))
        donors = corrected[rng.integers(len(corrected), size=count)]
        cells = random_cells(donors.shape, rng)
        anchors, patterns = shared_patterns(corrected, self.benign, self.control, rng)
        picks = np.resize(
            np.arange(len(anchors)), min(_MOST_PATTERN_GRAFTS, _GRAFTS_PER_PATTERN * len(anchors))
        )
        donors = np.concatenate([donors, anchors[picks]])
        cells = np.concatenate([cells, patterns[picks]])
        return self.control.graft(self._hosts(len(donors), rng), donors, cells)
