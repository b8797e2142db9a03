"""Ten sites from each default kit, with and without corrections: how much malware gets in."""

from tests.benchmarks.kits import CORES, opened_kit, percent
from tests.traffic import local_traffic
from vendor_kit.evaluation.simulation import cohorts
from vendor_kit.evaluation.simulation.evasion import end_to_end
from vendor_kit.evaluation.simulation.experiment import Experiment, Treatment
from vendor_kit.evaluation.simulation.traffic import Traffic
from vendor_kit.gate.diversity import Knowledge


def fleet_figures(experiment, treatment):
    sites = experiment.fleet(treatment)
    cohort = cohorts.cohort(experiment, "", sites, treatment.corrections)
    found = end_to_end(experiment, sites)
    evaded = [each.evaded.rate for each in found.attackers]
    assert found.missed.rate - 0.2 < evaded[0] <= max(evaded) < 1.2 - found.certified.rate
    return {
        "corrections": cohort.corrections,
        "passed": f"{cohort.passed} of {cohort.sites}",
        "blocked by": cohort.blocked_by,
        "gets in": {each.attacker: f"{each.evaded}, {each.attack}" for each in found.attackers},
        "certified": str(found.certified),
        "missed at the target rate": str(found.missed),
        "the same by one plain forest": str(found.plain_missed),
        "missed as deployed": str(cohort.missed),
        "false positives as deployed": str(cohort.false_positives),
        "local false positives left": str(cohort.still_flagged),
        "local misses left": str(cohort.still_missed),
        "shared with the base": {key: percent(share or 0) for key, share in cohort.with_base},
    }


def measure(name, small):
    with opened_kit(name, small) as kit:
        kit_data, findings = kit.kit_data, kit.manifest.findings
        rows = local_traffic(name.partition("-")[0], kit_data.recipe.columns, small)
        of_base = [found for found in kit.evasions if found.attacker is Knowledge.BASE]
        sites, attacked = (2, 20) if small else (10, 200)
        experiment = Experiment(
            kit_data,
            of_base,
            Traffic.of(kit_data, *rows),
            sites,
            attacked_rows=attacked,
            jobs=CORES,
        )
        return {
            "hardening": kit_data.recipe.hardening.model_dump(),
            "margins": kit_data.recipe.margins.model_dump(),
            "the base": {kind: str(rate) for kind, rate in findings.holdout},
            "the base on novel rows": {kind: str(rate) for kind, rate in findings.base.novel},
            "gets past the base": str(findings.base.evasion[-1].evaded),
            "first day": fleet_figures(experiment, Treatment(0)),
            "with corrections": fleet_figures(experiment, experiment.default),
        }


def run(small):
    names = ("pe",) if small else ("pe", "pe-lenient", "android", "shipped")
    return {name: measure(name, small) for name in names}
