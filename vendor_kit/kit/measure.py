"""What `build` measures once, so that no site has to."""

from collections.abc import Callable
from functools import partial

import numpy as np

from vendor_kit.common.progress import Progress
from vendor_kit.common.side_jobs import SideJobs, results_of
from vendor_kit.gate.assessment import HoldoutResult
from vendor_kit.gate.diversity import Knowledge
from vendor_kit.gate.efficacy import Efficacy
from vendor_kit.gate.statistics import Rate
from vendor_kit.kit.manifest import ClassCounts, Findings
from vendor_kit.kit.split import PARTS, Cleaning
from vendor_kit.kit.tune import TunedKit
from vendor_kit.model.forests import Model
from vendor_kit.model.threshold import at_rate
from vendor_kit.training.assess import on_holdout
from vendor_kit.training.evasions import DEPTHS, OWN_SITES, AttackSet, Evasions
from vendor_kit.training.retrain import first_day_model


def measure_kit(
    tuned: TunedKit,
    seed_only: Callable[[], Model],
    cleaning: Cleaning,
    attacked: int,
    threads: int,
    progress: Progress,
) -> tuple[Findings, list[Evasions]]:
    """Attack a simulated site as each attacker would. The evasions go into the kit, so that every
    site can try them on its own model."""
    kit_data = tuned.kit_data
    base, holdout = kit_data.base, kit_data.holdout
    attack_set = AttackSet.on(holdout, kit_data.control, attacked, threads)
    with SideJobs(threads) as side_jobs:
        secrets = [f"survey {number}".encode() for number in range(OWN_SITES + 1)]
        train = partial(first_day_model, kit_data, progress=side_jobs.until_closed)
        sites = [side_jobs.start(partial(train, secret)) for secret in secrets]
        progress("Attacking the base", 0, None)
        of_base = attack_set.against([base], Knowledge.BASE)
        progress("Training simulated sites", 0, None)
        target, *own = results_of(sites)
    progress("Attacking simulated sites", 0, None)
    # Only an attack at full depth carries over well, and the others would triple the kit's part.
    evasions = of_base + attack_set.against(own[:1], Knowledge.ONE_SITE, DEPTHS[-1:])
    evasions += attack_set.against(own, Knowledge.OWN_SITES, DEPTHS[-1:])
    progress("Measuring on the holdout", 0, None)

    def measured(model: Model, evasions: list[Evasions]) -> HoldoutResult:
        return on_holdout(kit_data, model, holdout.forest_margins(model), evasions, attack_set)

    benign = kit_data.calibration.labels == 0
    false_positives = Rate.of(base.verdicts(kit_data.base_calibration_margins[benign]))
    plain = Model(base.columns, base.forests[:1])
    plain = at_rate(plain, kit_data.calibration, false_positives.rate or 0)
    control = at_rate(seed_only(), kit_data.calibration, kit_data.recipe.target_fpr)
    counts = {part: np.bincount(getattr(kit_data, part).labels, minlength=2) for part in PARTS}
    findings = Findings(
        cleaning=cleaning,
        sets={part: ClassCounts(benign=n[0], malicious=n[1]) for part, n in counts.items()},
        calibration_false_positives=false_positives,
        holdout=Efficacy.of(kit_data.base_holdout_flags, holdout.labels),
        seed_only=measured(control, of_base),
        chance_of_passing=tuned.chance_of_passing,
        affordability=tuned.tried,
        base=measured(base, of_base),
        site=measured(target, evasions),
        plain=Efficacy.of(holdout.flags(plain), holdout.labels),
        shortfalls=tuned.shortfalls,
    )
    return findings, evasions
