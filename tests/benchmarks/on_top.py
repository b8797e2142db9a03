"""Sites that boost on top of a base from 2012-2014, with a tenth of its training rows."""

from tests.benchmarks.hardening import cohort_figures, experiment_on, transfer_figures
from tests.benchmarks.kits import opened_kit
from vendor_kit.evaluation.simulation import cohorts, transfer


def run(small):
    with opened_kit("shipped", small) as kit:
        experiment, findings = experiment_on(kit, "shipped", small), kit.manifest.findings
        assert kit.manifest.recipe.on_top_of_base
        return {
            "rows": {part: counts.model_dump() for part, counts in findings.sets.items()},
            "hardening": kit.manifest.recipe.hardening.model_dump(),
            "margins": kit.manifest.recipe.margins.model_dump(),
            "base": {kind: str(rate) for kind, rate in findings.holdout},
            **{cohort.name: cohort_figures(cohort) for cohort in cohorts.hardening(experiment)},
            "transfer": transfer_figures(transfer.from_base(experiment)),
        }
