"""What a kit should achieve, and whether the simulated sites did."""

from dataclasses import dataclass

from vendor_kit.evaluation.sharing import MOST_FROM_BASE
from vendor_kit.evaluation.simulation.pooling import Pooled
from vendor_kit.evaluation.simulation.results import Simulation
from vendor_kit.evaluation.simulation.transfer import Source

_PASSING = 0.9
_EXTRA_MISSED = 0.01
_STILL_FLAGGED = 0.04
_FEWEST_FALSE_ALARMS = 25  # with fewer, a single one is past the goal
_FROM_SITE = 0.5


@dataclass(frozen=True)
class Goal:
    question: str
    wanted: str
    measured: str
    met: bool | None  # None if there was too little to measure


def goals(result: Simulation) -> list[Goal]:
    sites, base = result.hardening[0], result.base.missed.rate or 0
    passed, missed = sites.passed or 0, sites.missed.rate or 0
    flagged = sites.still_flagged if sites.still_flagged.rows >= _FEWEST_FALSE_ALARMS else None
    return [
        Goal(
            "Sites whose model passes the gate",
            f"{_PASSING:.0%} or more",
            f"{passed} of {sites.sites}",
            passed >= _PASSING * sites.sites,
        ),
        Goal(
            "Malware missed on the vendor's holdout",
            f"{base + _EXTRA_MISSED:.1%} or less (the base: {base:.1%})",
            str(sites.missed),
            missed <= base + _EXTRA_MISSED,
        ),
        _at_most(
            f"Unseen local false alarms left after {sites.corrections} corrections",
            flagged,
            _STILL_FLAGGED,
        ),
        _at_most(
            "Evasions of the base that pass a site, worst attack",
            result.against_hardened(Source.BASE).worst(),
            MOST_FROM_BASE,
        ),
        _at_most(
            "Bare evasions of one site that pass another, worst attack",
            result.against_hardened(Source.SITE).worst(deep=False),
            _FROM_SITE,
        ),
        _at_most(
            "Bare evasions of a site that survive its rekey, worst attack",
            result.against_hardened(Source.BEFORE_REKEY).worst(deep=False),
            _FROM_SITE,
        ),
    ]


def _at_most(question: str, found: Pooled | None, most: float) -> Goal:
    wanted = f"{most:.0%} or less"
    if found is None or found.rate is None:
        return Goal(question, wanted, "too few to tell", None)
    return Goal(question, wanted, str(found), found.rate <= most)
