"""The parts of a recipe that can be chosen only once there is a base."""

import numpy as np

from vendor_kit.common.progress import Progress, silent
from vendor_kit.gate.checks import Margins
from vendor_kit.gate.efficacy import Efficacy
from vendor_kit.gate.statistics import Rate
from vendor_kit.kit.plan import BuildSettings
from vendor_kit.training.afford import afford
from vendor_kit.training.material import Material
from vendor_kit.training.settings import Affordability

_MARGIN_DEVIATIONS = 6


def settle(
    material: Material, settings: BuildSettings, threads: int = 1, progress: Progress = silent
) -> tuple[Material, tuple[Affordability, ...]]:
    """Fill in the margins and the hardening, where the vendor left them open."""
    if settings.margins is None:
        material = material.with_recipe(margins=_narrowed_margins(material))
    if settings.hardening is not None:
        return material, ()
    hardening, tried = afford(material, threads, progress)
    return material.with_recipe(hardening=hardening), tried


def _narrowed_margins(material: Material) -> Margins:
    """The default margins, or less where the holdout can tell smaller differences.

    They leave room for a model that errs as often as the base but on other rows.
    """

    def margin(default: float, errors: Rate, label: int) -> float:
        deviation = np.sqrt(2 * errors.high / (material.holdout.labels == label).sum())
        return min(default, round(float(_MARGIN_DEVIATIONS * deviation), 4))

    flags = material.base.verdicts(material.base_calibration_margins)
    calibration, default = Efficacy.of(flags, material.calibration.labels), Margins()
    return Margins(
        missed=margin(default.missed, calibration.missed, 1),
        false_positives=margin(default.false_positives, calibration.false_positives, 0),
    )
