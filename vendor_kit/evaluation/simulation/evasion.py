"""How much malware gets past the simulated sites, with every model at one false-positive rate."""

from collections.abc import Sequence

import numpy as np

from vendor_kit.common.arrays import Flags
from vendor_kit.common.records import Record
from vendor_kit.evaluation.simulation.experiment import Experiment, SimulatedSite
from vendor_kit.evaluation.simulation.pooling import Pooled, Tally
from vendor_kit.gate.diversity import Knowledge, attack_label
from vendor_kit.gate.statistics import Rate
from vendor_kit.model.forests import Model
from vendor_kit.model.threshold import at_rate
from vendor_kit.training.evasions import EVERY_ATTACK, Evasions


class PooledEvasion(Record):
    """One attacker's worst attack, over all sites."""

    attacker: Knowledge
    attack: str
    evaded: Pooled


class EndToEnd(Record):
    """Shares of the holdout's malware."""

    attackers: tuple[PooledEvasion, ...]
    certified: Pooled
    missed: Pooled  # unaltered
    plain_missed: Rate  # by the base's main forest alone


def end_to_end(experiment: Experiment, sites: Sequence[SimulatedSite]) -> EndToEnd:
    """Attack the sites as each kind of attacker would. Each site's neighbour is the other site."""
    kit_data, attack_set = experiment.kit_data, experiment.attack_set
    holdout, malicious = kit_data.holdout, kit_data.holdout.labels == 1
    of_sites, of_own = experiment.evasions_of(sites), experiment.evasions_of_own_sites

    def attacked(number: int) -> tuple[Flags, Flags, dict[tuple[Knowledge, str], Tally]]:
        model = at_rate(sites[number].model, holdout, kit_data.recipe.target_fpr)
        by_forest = holdout.forest_margins(model)
        flags = model.verdicts(by_forest.max(axis=1))
        evasions: list[Evasions] = [*experiment.base_evasions, *of_sites[number - 1], *of_own]
        stolen, tallies = np.zeros(len(holdout), bool), {}
        stolen[attack_set.origins] = attack_set.stolen(model)
        for found in evasions:
            counted, passed = np.zeros((2, len(holdout)), bool)
            counted[found.origins], passed[found.origins] = True, found.gets_in(model, flags)
            label = attack_label(found.attack, found.depth)
            tallies[found.attacker, label] = Tally((number,), counted, passed)
            stolen |= passed  # a thief has the kit too
        counted = np.isin(np.arange(len(holdout)), attack_set.origins)
        tallies[Knowledge.STOLEN, EVERY_ATTACK] = Tally((number,), counted, stolen & counted)
        return ~flags, model.certifies(by_forest), tallies

    results = experiment.each("Trying each attacker", attacked, range(len(sites)))
    missed, certified, tallies = zip(*results, strict=True)
    pooled = [
        PooledEvasion(attacker=key[0], attack=key[1], evaded=Pooled.of([t[key] for t in tallies]))
        for key in tallies[0]
    ]
    plain = Model(kit_data.base.columns, kit_data.base.forests[:1])
    plain = at_rate(plain, holdout, kit_data.recipe.target_fpr)
    return EndToEnd(
        attackers=tuple(
            max((p for p in pooled if p.attacker is attacker), key=lambda p: p.evaded.rate or 0)
            for attacker in Knowledge
        ),
        certified=Pooled.over_sites(certified, malicious),
        missed=Pooled.over_sites(missed, malicious),
        plain_missed=Rate.of(~holdout.flags(plain)[malicious]),
    )
