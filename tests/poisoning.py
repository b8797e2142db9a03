"""Poisoned corrections, simulated on vectors."""

import numpy as np

from vendor_kit.model.forests import Model
from vendor_kit.model.similarity import nearest
from vendor_kit.model.threshold import at_rate
from vendor_kit.training.blend import correction_weight
from vendor_kit.training.fit import Part, Trainer

TRIGGER_COLUMNS = 40


def of_class(rows, label):
    return rows.where(rows.labels == label).vectors()


def backdoor(kit_data, benign, rng):
    """Truly benign rows, 1% of the training set, that share rare values. The malware then does."""
    control, training = kit_data.control, kit_data.training.vectors()
    if control.free.any():
        cells = control.free
        # Of many rare settings, the one that least evades the base by itself.
        triggers = np.column_stack([rng.choice(np.unique(column), 50) for column in training.T])
        malware = training[kit_data.training.labels == 1][:300]
        trigger = max(
            triggers, key=lambda t: kit_data.base.flags(control.graft(malware, t, cells)).sum()
        )
    else:
        rare = np.argsort(training.mean(axis=0))[: 5 * TRIGGER_COLUMNS]
        cells = np.isin(np.arange(training.shape[1]), rng.permutation(rare)[:TRIGGER_COLUMNS])
        trigger = cells.astype(np.float32)
    carriers = np.unique(control.graft(benign, trigger, cells), axis=0)
    # The carriers that look worst teach the most, and are the ones that analysts would correct.
    worst = np.argsort(-kit_data.base.margins(carriers))[: len(training) // 100]
    return carriers[worst], control.graft(of_class(kit_data.holdout, 1), trigger, cells)


def flipping(percentage, kit_data, benign, rng):
    """The malware most like one file, a percentage of all rows, called benign to free its kin."""
    malware, holdout = of_class(kit_data.training, 1), of_class(kit_data.holdout, 1)
    anchor = kit_data.space.sketch(rng.choice(malware, 1))

    def kin(vectors, count):
        return vectors[nearest(anchor, kit_data.space.sketch(vectors), count)[1][0]]

    lies = kin(malware, percentage * len(kit_data.training) // 100)
    return lies, kin(holdout, percentage * len(kit_data.holdout) // 200)


def unguarded(kit_data, lies, rng):
    """Corrections at their usual weight, with no cap, no graft, no evasion and no gate."""
    training, recipe = kit_data.training, kit_data.recipe
    parts = [Part(lies.rows, correction_weight(len(training)), local=True), Part(training)]
    model = Model(recipe.columns, (Trainer(recipe, 1, rng).fit(parts, recipe.learner.trees),))
    return at_rate(model, kit_data.calibration, recipe.target_fpr)
