"""What groups of sites achieve: on unseen local rows, on the holdout, and in diversity."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from vendor_kit.common.arrays import Flags
from vendor_kit.common.records import Record
from vendor_kit.evaluation.pairwise import as_cells, dice_matrix, mean_of_pairs
from vendor_kit.evaluation.sharing import Sharing
from vendor_kit.evaluation.simulation.experiment import Experiment, SimulatedSite
from vendor_kit.evaluation.simulation.pooling import Pooled, Tally
from vendor_kit.gate.diversity import Diversity
from vendor_kit.training.blend_names import Blend

HARDENED, UNHARDENED, SEED_ONLY = "with hardening", "without hardening", "with a new seed alone"
_SHARES = (0, 1 / 8, 1 / 4, 1 / 2, 1)  # of the corrections that a site could make


class Cohort(Record):
    """Sites that were treated alike. Those that did not pass the gate count too."""

    name: str
    sites: int
    corrections: int  # at each site
    passed: int | None  # None for the control, which meets no gate
    blocked_by: dict[str, int]  # sites, by the gate's check
    missed: Pooled  # on the vendor's holdout
    false_positives: Pooled
    local_missed: Pooled  # on each site's unseen half of the local rows
    local_false_positives: Pooled
    still_missed: Pooled  # of the base's errors in that half
    still_flagged: Pooled
    with_base: Sharing
    between_sites: Sharing


class Pairwise(Record):
    """Dice overlap of mistakes on the holdout. The base comes first, then each site."""

    name: str
    dice: list[list[float | None]]
    mean_between_sites: float | None


def cohort(
    experiment: Experiment, name: str, sites: Sequence[SimulatedSite], corrections: int
) -> Cohort:
    """Pool these sites' results."""
    kit_data, traffic = experiment.kit_data, experiment.traffic
    labels = kit_data.holdout.labels
    wrong = [site.holdout_flags != labels for site in sites]
    malicious = traffic.rows.labels == 1

    def unseen(rows: Flags) -> Pooled:
        return Pooled.of(
            [
                Tally((n,), rows & s.unseen, rows & s.unseen & (s.local_flags != malicious))
                for n, s in enumerate(sites)
            ]
        )

    base = kit_data.base.gains, kit_data.base_holdout_flags
    models = [(site.model.gains, site.holdout_flags) for site in sites]
    with_base, between_sites = (
        Sharing.of([Diversity.of((a[0], b[0]), (a[1], b[1]), labels) for a, b in pairs])
        for pairs in ([(base, model) for model in models], combinations(models, 2))
    )
    gates = [site.gate for site in sites if site.gate]
    return Cohort(
        name=name,
        sites=len(sites),
        corrections=corrections,
        passed=sum(gate.passed for gate in gates) if gates else None,
        blocked_by=Counter(check.name for gate in gates for check in gate.checks if check.blocks),
        missed=Pooled.over_sites(wrong, labels == 1),
        false_positives=Pooled.over_sites(wrong, labels == 0),
        local_missed=unseen(malicious),
        local_false_positives=unseen(~malicious),
        still_missed=unseen(malicious & traffic.base_wrong),
        still_flagged=unseen(~malicious & traffic.base_wrong),
        with_base=with_base,
        between_sites=between_sites,
    )


def correction_curve(experiment: Experiment) -> list[Cohort]:
    """Each step adds to the corrections of the step before."""
    default = experiment.default
    counts = sorted({round(share * default.corrections) for share in _SHARES})
    treatments = [replace(default, corrections=count) for count in counts]
    fleets = experiment.fleets("Corrections", treatments, experiment.controls)
    return [
        cohort(experiment, f"{count} corrections", sites, count)
        for count, sites in zip(counts, fleets, strict=True)
    ]


def blends(experiment: Experiment) -> list[Cohort]:
    """A cohort for each way to blend corrections in."""
    default = experiment.default
    treatments = [replace(default, blend=blend) for blend in Blend]
    fleets = experiment.fleets("Blends", treatments, experiment.controls)
    return [
        cohort(experiment, blend, sites, default.corrections)
        for blend, sites in zip(Blend, fleets, strict=True)
    ]


def compared_fleets(experiment: Experiment) -> dict[str, list[SimulatedSite]]:
    """Sites with hardening, without it, and with a new seed alone."""
    return {
        HARDENED: experiment.fleet(experiment.default),
        UNHARDENED: experiment.fleet(experiment.unhardened),
        SEED_ONLY: experiment.seed_only,
    }


def hardening(experiment: Experiment) -> list[Cohort]:
    """A cohort for each of the compared fleets."""
    return [
        cohort(experiment, name, sites, experiment.default.corrections if sites[0].gate else 0)
        for name, sites in compared_fleets(experiment).items()
    ]


def pairwise(experiment: Experiment) -> list[Pairwise]:
    """The overlap of mistakes within each of the compared fleets."""
    kit_data, matrices = experiment.kit_data, []
    for name, sites in compared_fleets(experiment).items():
        flags = np.array([kit_data.base_holdout_flags, *(site.holdout_flags for site in sites)])
        dice = dice_matrix(flags != kit_data.holdout.labels)
        mean = mean_of_pairs(dice[1:, 1:])
        matrices.append(Pairwise(name=name, dice=as_cells(dice), mean_between_sites=mean))
    return matrices
