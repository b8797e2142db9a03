"""What `build` measures once, so that no site has to."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from vendor_kit.common.progress import Progress
from vendor_kit.gate.assessment import Standing
from vendor_kit.gate.diversity import Knowledge
from vendor_kit.gate.efficacy import Efficacy
from vendor_kit.gate.statistics import Rate
from vendor_kit.kit.manifest import ClassCounts, Findings
from vendor_kit.kit.settle import Settled
from vendor_kit.kit.split import PARTS, Cleaning
from vendor_kit.model.forests import Model
from vendor_kit.model.threshold import at_rate
from vendor_kit.training.assess import standing
from vendor_kit.training.evasions import DEPTHS, OWN_SITES, Campaign, Evasions
from vendor_kit.training.plain import reseeded
from vendor_kit.training.retrain import first_day_model


def survey(
    settled: Settled, cleaning: Cleaning, attacked: int, threads: int, progress: Progress
) -> tuple[Findings, list[Evasions]]:
    """Attack a simulated site as each attacker would. The evasions go into the kit, so that every
    site can try them on its own model."""
    material = settled.material
    base, holdout = material.base, material.holdout
    sites = []
    with ThreadPoolExecutor(threads) as pool:
        secrets = [f"survey {number}".encode() for number in range(OWN_SITES + 1)]
        progress("Training simulated sites", 0, len(secrets))
        for model in pool.map(lambda secret: first_day_model(material, secret), secrets):
            sites.append(model)
            progress("Training simulated sites", len(sites), len(secrets))
    target, *own = sites
    campaign = Campaign.on(holdout, material.control, attacked, threads)
    progress("Attacking", 0, 3)
    of_base = campaign.against([base], Knowledge.BASE)
    # Only an attack at full depth carries over well, and the others would triple the kit's part.
    progress("Attacking", 1, 3)
    evasions = of_base + campaign.against(own[:1], Knowledge.ONE_SITE, DEPTHS[-1:])
    progress("Attacking", 2, 3)
    evasions += campaign.against(own, Knowledge.OWN_SITES, DEPTHS[-1:])
    seed_only = reseeded(material, 1, threads, progress)

    def measured(model: Model, evasions: list[Evasions]) -> Standing:
        return standing(material, model, holdout.forest_margins(model), evasions, campaign)

    benign = material.calibration.labels == 0
    false_positives = Rate.of(base.verdicts(material.base_calibration_margins[benign]))
    plain = Model(base.columns, base.forests[:1])
    plain = at_rate(plain, material.calibration, false_positives.rate or 0)
    counts = {part: np.bincount(getattr(material, part).labels, minlength=2) for part in PARTS}
    findings = Findings(
        cleaning=cleaning,
        sets={part: ClassCounts(benign=n[0], malicious=n[1]) for part, n in counts.items()},
        calibration_false_positives=false_positives,
        holdout=Efficacy.of(material.base_holdout_flags, holdout.labels),
        seed_only=measured(seed_only, of_base),
        chance_of_passing=settled.chance_of_passing,
        affordability=settled.tried,
        base=measured(base, of_base),
        site=measured(target, evasions),
        plain=Efficacy.of(holdout.flags(plain), holdout.labels),
        shortfalls=settled.shortfalls,
    )
    return findings, evasions
