"""How a model would fare at the gate. Only calibration rows come here, and the holdout's size."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

from vendor_kit.common.arrays import Floats
from vendor_kit.gate.statistics import chance_of_passing
from vendor_kit.training.kit_data import KitData

_BLUR = 0.15  # raw units
_CERTIFIED_ERROR = 0.025  # between the shares certified on the calibration rows and the holdout


def flagged(excess: Floats) -> Floats:
    """A margin less its cut, as a verdict that counts in part when it is close.

    Otherwise the best of many settings would be the luckiest.
    """
    return np.asarray(expit(excess / _BLUR))


def certified_share(kit_data: KitData, excess: Floats) -> float:
    """Of the calibration malware. It is 0 if `excess` has no column but the main forest's."""
    return float((excess[kit_data.calibration.labels == 1, 1:] >= 0).any(axis=1).mean())


@dataclass(frozen=True)
class Forecast:
    """Compares models with the base. Margins are given less their model's threshold."""

    kit_data: KitData
    base: Floats  # its margins on the calibration rows
    certified: float  # the share of their malware that it certifies

    @classmethod
    def against(cls, kit_data: KitData, excess: Floats) -> Forecast:
        """`excess` has a column for each of the base's forests, the certified one last."""
        return cls(kit_data, excess.max(axis=1), certified_share(kit_data, excess))

    @property
    def target_fpr(self) -> float:
        """The recipe's, or the base's own rate where a vendor's threshold leaves that higher."""
        benign = self.base[self.kit_data.calibration.labels == 0]
        return max(self.kit_data.recipe.target_fpr, min(0.999, float((benign >= 0).mean())))

    def flips(self, model: Floats, label: int) -> tuple[float, float]:
        """The shares of one class that the model turns wrong, and right."""
        rows, wrong_way = self.kit_data.calibration.labels == label, 1 - 2 * label
        rise = flagged(wrong_way * model[rows]) - flagged(wrong_way * self.base[rows])
        return float(rise.clip(0).mean()), float((-rise).clip(0).mean())

    def chance(self, excess: Floats) -> float:
        """That a model is shown as good as the base on both classes, and certifies enough."""
        kit_data, margins = self.kit_data, self.kit_data.recipe.margins
        spare = certified_share(kit_data, excess) - self.certified + margins.certified
        chance = float(ndtr(spare / _CERTIFIED_ERROR))
        for _, label, margin in margins.by_class():
            total, seen = kit_data.evidence(label)
            flips = self.flips(excess.max(axis=1), label)
            chance *= float(chance_of_passing(*flips, total, margin, seen))
        return chance
