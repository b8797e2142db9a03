"""What a site's own files may teach: corrections in full, and unlabelled scans only restraint."""

import numpy as np

from vendor_kit.common.arrays import Flags, Floats, Vectors
from vendor_kit.model.forests import Model
from vendor_kit.model.similarity import clusters, nearest
from vendor_kit.training.blend import local_weights
from vendor_kit.training.fit import Part
from vendor_kit.training.kit_data import KitData, LocalRows

_MOST_RESTRAINING = 2000
_RESTRAINT_SHARE = 0.25  # of the most weight that corrections may have
_CERTIFIED_SAMPLE = 1000


def resembles_malicious(kit_data: KitData, corrections: LocalRows, vectors: Vectors) -> Flags:
    """Which rows lie within the kit's family radius of a malicious correction, and nearer to it
    than to any benign row that is known."""
    malicious, sketch = corrections.of_class(1), kit_data.space.sketch
    if not len(malicious) or not len(vectors):
        return np.zeros(len(vectors), bool)
    known = np.concatenate([malicious, corrections.of_class(0), kit_data.benign])
    distances, rows = nearest(sketch(vectors), sketch(known))
    return np.asarray((rows[:, 0] < len(malicious)) & (distances[:, 0] <= kit_data.family_radius))


def restraining_scans(
    kit_data: KitData, active: Model, corrections: LocalRows, recent: LocalRows
) -> LocalRows:
    """The recent files on which a candidate should not begin to alert, in the order of their names.

    A file that the active model flags is never among them, so that sending a file cannot clear it.
    """
    margins = active.margins(recent.vectors)
    quiet = np.flatnonzero(~active.verdicts(margins))
    quiet = quiet[~resembles_malicious(kit_data, corrections, recent.vectors[quiet])]
    nearest_to_alert = quiet[np.argsort(-margins[quiet], kind="stable")[:_MOST_RESTRAINING]]
    chosen = sorted(nearest_to_alert, key=lambda row: recent.names[row])
    names = tuple(recent.names[row] for row in chosen)
    return LocalRows(names, recent.vectors[chosen], recent.labels[chosen])


def local_part(kit_data: KitData, rows: LocalRows, vendor_rows: int) -> Part:
    """Corrections, weighted so that no cluster of near-duplicates outweighs the rest."""
    weights = local_weights(clusters(kit_data.space.sketch(rows.vectors)), vendor_rows)
    return Part(rows.rows, weights, local=True)


def restraint_weights(kit_data: KitData, scans: LocalRows, vendor_rows: int) -> Floats:
    """As for corrections, but within a smaller share of the whole."""
    groups = clusters(kit_data.space.sketch(scans.vectors))
    return local_weights(groups, vendor_rows, _RESTRAINT_SHARE)


def affordable_for_certified(kit_data: KitData, corrections: LocalRows) -> Flags:
    """The corrections that the certified forest may learn.

    To pass a benign file, that forest must pass all malware that an attacker could grow into it.
    It learns the cheapest files first, and stops at half of the gate's margin. The others are
    still decided by their hash, and teach the other forests.
    """
    base, control, calibration = kit_data.base, kit_data.control, kit_data.calibration
    affordable = np.ones(len(corrections), bool)
    flagged = base.certifies(base.forest_margins(corrections.vectors)) & (corrections.labels == 0)
    certified = base.certifies(kit_data.base_calibration) & (calibration.labels == 1)
    if not flagged.any() or not certified.any():
        return affordable
    sample = calibration.where(certified).sample(_CERTIFIED_SAMPLE, np.random.default_rng(0))
    malware = sample.vectors()
    fixed, growing = malware[:, ~control.controlled], malware[:, control.grow]
    freed = {
        row: (fixed == corrections.vectors[row, ~control.controlled]).all(axis=1)
        & (growing <= corrections.vectors[row, control.grow]).all(axis=1)
        for row in np.flatnonzero(flagged)
    }
    share = certified.sum() / calibration.labels.sum()
    lost = np.zeros(len(malware), bool)
    for row in sorted(freed, key=lambda row: freed[row].sum()):
        affordable[row] = (
            lost | freed[row]
        ).mean() * share <= kit_data.recipe.margins.certified / 2
        lost |= freed[row] & affordable[row]
    return affordable
