"""A simulation in words."""

from collections.abc import Sequence

from vendor_kit.cli.shares import percent
from vendor_kit.cli.terminal import print_table, say
from vendor_kit.evaluation.sharing import Sharing
from vendor_kit.evaluation.simulation.cohorts import Cohort
from vendor_kit.evaluation.simulation.goals import goals
from vendor_kit.evaluation.simulation.results import Simulation

_MET = {True: "met", False: "MISSED", None: ""}


def print_simulation(result: Simulation) -> None:
    """The goals first, and then each section's figures."""
    say(f"{result.sites} sites; {result.local_rows} distinct local rows. Intervals are 95%.")
    print_table(
        ("Goal", "wanted", "measured", ""),
        ((f"  {g.question}", g.wanted, g.measured, _MET[g.met]) for g in goals(result)),
    )
    say(f"Certified, so that no allowed change clears it: {result.end_to_end.certified}")
    say()
    for rows, base in (("holdout", result.base), ("local rows", result.base_local)):
        say(f"The base on the {rows}: misses {base.missed}, flags {base.false_positives}")
    _print_cohorts("Corrections", result.corrections)
    _print_cohorts("Blend", result.blends)
    _print_cohorts("Fleet", (*result.hardening, result.rekeyed))
    say()
    print_table(
        ("Mistakes / split gain shared", "with the base", "between sites"),
        ((f"  {c.name}", _shared(c.with_base), _shared(c.between_sites)) for c in result.hardening),
    )
    for scenario in result.transfer:
        say()
        say(f"Evasions of {scenario.source}, tried on sites {scenario.target}:")
        print_table(
            ("  attack", "found for", "evasions", "still pass"),
            (
                (f"  {a.label}", percent(a.succeeded), a.evasions, a.transferred or "too few")
                for a in scenario.attacks
            ),
        )


def _print_cohorts(heading: str, cohorts: Sequence[Cohort]) -> None:
    say()
    print_table(
        (
            heading,
            "gate",
            "local false alarms left",
            "local misses left",
            "holdout missed",
            "holdout false positives",
        ),
        (
            (
                f"  {c.name}",
                "" if c.passed is None else f"{c.passed}/{c.sites}",
                c.still_flagged,
                c.still_missed,
                c.missed,
                c.false_positives,
            )
            for c in cohorts
        ),
    )


def _shared(sharing: Sharing) -> str:
    return f"{percent(sharing.mistakes)} / {percent(sharing.gain)}"
