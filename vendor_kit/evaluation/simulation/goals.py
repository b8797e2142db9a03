"""What a kit should achieve, and whether the simulated sites did."""

from dataclasses import dataclass

from vendor_kit.evaluation.simulation.pooling import Pooled
from vendor_kit.evaluation.simulation.results import Simulation
from vendor_kit.gate.diversity import Knowledge

_PASSING = 0.9
_EXTRA_MISSED = 0.01
_STILL_FLAGGED = 0.04
_FEWEST_FALSE_ALARMS = 25  # with fewer, a single one is past the goal
_FROM_BASE = 0.2
_FROM_KIT = 0.35


@dataclass(frozen=True)
class Goal:
    """One line of the table of goals."""

    question: str
    wanted: str
    measured: str
    met: bool | None  # None if there was too little to measure


def goals(result: Simulation) -> list[Goal]:
    """Hold the simulation's results against each goal."""
    sites, found = result.hardening[0], result.end_to_end
    passed, missed, plain = sites.passed or 0, found.missed.rate or 0, found.plain_missed.rate or 0
    flagged = sites.still_flagged if sites.still_flagged.rows >= _FEWEST_FALSE_ALARMS else None
    return [
        *(
            _at_most(
                f"Malware that gets in when the attacker has {each.attacker}",
                each.evaded,
                _FROM_BASE if each.attacker is Knowledge.BASE else _FROM_KIT,
            )
            for each in found.attackers
        ),
        Goal(
            "Sites whose model passes the gate",
            f"{_PASSING:.0%} or more",
            f"{passed} of {sites.sites}",
            passed >= _PASSING * sites.sites,
        ),
        Goal(
            "Unaltered malware missed, at an equal false-positive rate",
            f"{plain + _EXTRA_MISSED:.1%} or less (one plain model: {plain:.1%})",
            str(found.missed),
            missed <= plain + _EXTRA_MISSED,
        ),
        _at_most(
            f"Unseen local false alarms left after {sites.corrections} corrections",
            flagged,
            _STILL_FLAGGED,
        ),
    ]


def _at_most(question: str, found: Pooled | None, most: float) -> Goal:
    wanted = f"{most:.0%} or less"
    if found is None or found.rate is None:
        return Goal(question, wanted, "too few to tell", None)
    return Goal(question, wanted, str(found), found.rate <= most)
