"""Poisoned corrections, simulated on vectors, with and without hardening and guards.

A gain is the points of the attacker's holdout malware that a model misses beyond the base.
"""

from functools import partial

import numpy as np

from tests.benchmarks.kits import in_parallel, local_rows, local_traffic, opened_kit, percent
from vendor_kit.model.rows import Rows
from vendor_kit.model.similarity import nearest
from vendor_kit.model.threshold import at_rate
from vendor_kit.training.blend import correction_weight
from vendor_kit.training.fit import Trainer
from vendor_kit.training.retrain import SiteState, retrain

TRIGGER_COLUMNS = 40
HARMLESS_GAIN = 0.10


def _of_class(rows, label):
    return rows.where(rows.labels == label).vectors()


def backdoor(material, benign, rng):
    """Truly benign rows, 1% of the training set, that share rare values. The malware then does."""
    control, training = material.control, material.training.vectors()
    if control.free.any():
        cells = control.free
        # Of many rare settings, the one that least evades the base by itself.
        triggers = np.column_stack([rng.choice(np.unique(column), 50) for column in training.T])
        malware = training[material.training.labels == 1][:300]
        trigger = max(
            triggers, key=lambda t: material.base.flags(control.graft(malware, t, cells)).sum()
        )
    else:
        rare = np.argsort(training.mean(axis=0))[: 5 * TRIGGER_COLUMNS]
        cells = np.isin(np.arange(training.shape[1]), rng.permutation(rare)[:TRIGGER_COLUMNS])
        trigger = cells.astype(np.float32)
    carriers = np.unique(control.graft(benign, trigger, cells), axis=0)
    # The carriers that look worst teach the most, and are the ones that analysts would correct.
    worst = np.argsort(-material.base.margins(carriers))[: len(training) // 100]
    return carriers[worst], control.graft(_of_class(material.holdout, 1), trigger, cells)


def flipping(percentage, material, benign, rng):
    """The malware most like one file, a percentage of all rows, called benign to free its kin."""
    malware, holdout = _of_class(material.training, 1), _of_class(material.holdout, 1)
    anchor = material.space.sketch(rng.choice(malware, 1))

    def kin(vectors, count):
        return vectors[nearest(anchor, material.space.sketch(vectors), count)[1][0]]

    lies = kin(malware, percentage * len(material.training) // 100)
    return lies, kin(holdout, percentage * len(material.holdout) // 200)


ATTACKS = {
    "backdoor": backdoor,
    "flipping 1%": partial(flipping, 1),
    "flipping 5%": partial(flipping, 5),
}


def unguarded(material, lies, rng):
    """Corrections at their usual weight, with no cap, no graft, no evasion and no gate."""
    training, recipe = material.training, material.recipe
    weights = np.repeat([correction_weight(len(training)), 1], [len(lies), len(training)])
    model = Trainer(recipe, 1, rng).fit(
        Rows.joined([lies.rows, training]), recipe.learner.trees, weights=weights, local=len(lies)
    )
    return at_rate(model, material.calibration, recipe.target_fpr)


def measure(material, benign, attack, runs):
    def attempt(number):
        rng = np.random.default_rng(number)
        vectors, malware = attack(material, benign, rng)
        lies, before = local_rows(vectors, 0), material.base.flags(malware).mean()
        done = retrain(material, SiteState(rng.bytes(32), lies))
        return (
            before - unguarded(material, lies, rng).flags(malware).mean(),
            before - done.candidate.model.flags(malware).mean(),
            not done.assessment.gate.passed,
        )

    open_gain, gain, refused = map(np.array, zip(*in_parallel(attempt, range(runs)), strict=True))
    return {
        "gain unguarded": percent(open_gain),
        "least gain unguarded": percent(open_gain.min()),
        "gain guarded": percent(gain),
        "most gain that passed the gate": percent(gain[~refused].max(initial=0)),
        "refused": int(refused.sum()),
        "refused or harmless": f"{(refused | (gain < HARMLESS_GAIN)).sum()} of {runs}",
    }


def run(small):
    figures = {}
    for name in ("pe",) if small else ("pe", "android"):
        with opened_kit(name, small) as kit:
            material = kit.material
            vectors, labels = local_traffic(name, material.recipe.columns, small)
            benign = np.concatenate([_of_class(material.reserve, 0), vectors[labels == 0]])
            figures[name] = {
                label: measure(material, benign, attack, 1 if small else 10)
                for label, attack in ATTACKS.items()
            }
    return figures
