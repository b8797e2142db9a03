"""Ten sites from each default kit: the gate, efficacy, diversity and every kind of transfer."""

from tests.benchmarks.kits import CORES, local_traffic, opened_kit
from vendor_kit.evaluation.simulation import cohorts, transfer
from vendor_kit.evaluation.simulation.experiment import Experiment, Treatment
from vendor_kit.evaluation.simulation.traffic import Traffic


def cohort_figures(cohort):
    return {
        "passed": f"{cohort.passed} of {cohort.sites}",
        "blocked by": cohort.blocked_by,
        "corrections": cohort.corrections,
        "missed": str(cohort.missed),
        "false positives": str(cohort.false_positives),
        "local false positives left": str(cohort.still_flagged),
        "local misses left": str(cohort.still_missed),
        "shared with the base": cohort.with_base.model_dump(),
        "shared between sites": cohort.between_sites.model_dump(),
    }


def transfer_figures(scenarios):
    return {
        f"{scenario.source} -> {scenario.target}": {
            a.label: f"{a.transferred} of {a.evasions}; succeeded {a.succeeded or 0:.0%}"
            for a in scenario.attacks
        }
        for scenario in scenarios
    }


def experiment_on(kit, name, small):
    material = kit.material
    traffic = Traffic.of(material, *local_traffic(name, material.recipe.columns, small))
    sites, attacked = (2, 5) if small else (10, 200)
    return Experiment(material, kit.evasions, traffic, sites, attacked_rows=attacked, jobs=CORES)


def measure(name, small):
    with opened_kit(name, small) as kit:
        experiment, findings = experiment_on(kit, name, small), kit.manifest.findings
        rekeyed = cohorts.cohort(experiment, "rekeyed", experiment.rekeyed, 0)
        first_day = cohorts.cohort(experiment, "first day", experiment.fleet(Treatment(0)), 0)
        scenarios = [
            *transfer.from_base(experiment),
            transfer.site_to_site(experiment),
            transfer.after_rekey(experiment),
            transfer.from_attackers_sites(experiment),
        ]
        return {
            "hardening": kit.manifest.recipe.hardening.model_dump(),
            "base": {kind: str(rate) for kind, rate in findings.holdout},
            **{
                c.name: cohort_figures(c)
                for c in (*cohorts.hardening(experiment), rekeyed, first_day)
            },
            "transfer": transfer_figures(scenarios),
        }


def run(small):
    return {name: measure(name, small) for name in (("pe",) if small else ("pe", "android"))}
