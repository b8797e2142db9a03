"""The whole experiment."""

from typing import Literal

from vendor_kit.common.records import Record
from vendor_kit.evaluation.simulation import cohorts, transfer
from vendor_kit.evaluation.simulation.cohorts import HARDENED, Cohort, Pairwise
from vendor_kit.evaluation.simulation.evasion import EndToEnd, end_to_end
from vendor_kit.evaluation.simulation.experiment import Experiment
from vendor_kit.evaluation.simulation.transfer import Scenario, Source
from vendor_kit.gate.efficacy import Efficacy


class Simulation(Record):
    """All that `simulate` measured."""

    format: Literal[2] = 2
    sites: int
    seed: int
    benign_training_rows: int
    local_rows: int
    local_rows_left_out: int  # repeats, rows with both labels, and rows of the holdout
    base: Efficacy  # on the holdout
    base_local: Efficacy
    end_to_end: EndToEnd
    corrections: tuple[Cohort, ...]
    blends: tuple[Cohort, ...]
    hardening: tuple[Cohort, ...]  # with it, without it, and the control
    rekeyed: Cohort
    pairwise: tuple[Pairwise, ...]
    transfer: tuple[Scenario, ...]

    def against_hardened(self, source: Source) -> Scenario:
        """The transfer from this source to the sites with hardening."""
        return next(s for s in self.transfer if (s.source, s.target) == (source, HARDENED))


def simulate(experiment: Experiment) -> Simulation:
    """Train and attack the sites, and gather every section's figures."""
    kit_data, traffic = experiment.kit_data, experiment.traffic
    return Simulation(
        sites=experiment.sites,
        seed=experiment.seed,
        benign_training_rows=(kit_data.training.labels == 0).sum(),
        local_rows=len(traffic.rows),
        local_rows_left_out=traffic.left_out,
        base=Efficacy.of(kit_data.base_holdout_flags, kit_data.holdout.labels),
        base_local=Efficacy.of(traffic.base_flags, traffic.rows.labels),
        hardening=tuple(cohorts.hardening(experiment)),
        end_to_end=end_to_end(experiment, experiment.fleet(experiment.default)),
        corrections=tuple(cohorts.correction_curve(experiment)),
        blends=tuple(cohorts.blends(experiment)),
        rekeyed=cohorts.cohort(experiment, "rekeyed", experiment.rekeyed, traffic.correctable),
        pairwise=tuple(cohorts.pairwise(experiment)),
        transfer=(
            *transfer.from_base(experiment),
            transfer.site_to_site(experiment),
            transfer.after_rekey(experiment),
            transfer.from_attackers_sites(experiment),
        ),
    )
