"""The four ways to put corrections into the vendor's rows."""

from dataclasses import dataclass

import numpy as np

from vendor_kit.common.arrays import Flags, Floats, Indices, Labels
from vendor_kit.model.rows import Rows
from vendor_kit.training.blend_names import Blend

LOCAL_SHARE = 0.2  # of the training weight, at most
CLUSTER_CAP = 5  # corrections' worth of weight for one cluster of near-duplicates
_CORRECTION_SHARE = 1 / 2000  # of the vendor's weight, so that one matters in a large kit
CLASS_NAMES = ("benign", "malicious")


@dataclass(frozen=True)
class Blended:
    """The vendor's rows for one retrain, and what the admin should know of them."""

    vendor: Rows
    notes: tuple[str, ...]


def blend_rows(
    blend: Blend, training: Rows, reserve: Rows, local: Labels, rng: np.random.Generator
) -> Blended:
    """The vendor's rows that stand beside local rows with these labels."""
    added = np.bincount(local, minlength=2)
    parts, notes = [], []
    if blend in (Blend.BALANCED_ADDITION, Blend.BALANCED_REPLACEMENT):
        short, wanted = int(added.argmin()), int(np.ptp(added))
        filling = rng.permutation(np.flatnonzero(reserve.labels == short))[:wanted]
        parts.append(reserve.only(filling))
        added[short] += len(filling)
        if wanted:
            lack = f", all it has of the {wanted} wanted" if len(filling) < wanted else ""
            notes.append(f"Added {len(filling)} {CLASS_NAMES[short]} rows from the reserve{lack}.")
    kept: Flags = np.ones(len(training), bool)
    if blend in (Blend.UNBALANCED_REPLACEMENT, Blend.BALANCED_REPLACEMENT):
        for label, count in enumerate(added):
            members = rng.permutation(np.flatnonzero(training.labels == label))
            # Local rows' weight is capped, so they cannot stand in for more than this.
            most = int(len(members) * LOCAL_SHARE)
            kept[members[: min(count, most)]] = False
            if count > most:
                notes.append(f"Replaced only {most} {CLASS_NAMES[label]} rows, a fifth of them.")
    return Blended(Rows.joined([training.where(kept), *parts]), tuple(notes))


def correction_weight(vendor_rows: int) -> float:
    """The weight of a correction that no cap touches, where a vendor row weighs 1."""
    return max(1, vendor_rows * _CORRECTION_SHARE)


def most_local_weight(vendor_rows: int) -> float:
    """The weight that all corrections together may have."""
    return vendor_rows * LOCAL_SHARE / (1 - LOCAL_SHARE)


def local_weights(clusters: Indices, vendor_rows: int, part: float = 1) -> Floats:
    """A weight for each local row, within the caps. Together they get `part` of their share."""
    sizes = np.bincount(clusters)[clusters]
    weights: Floats = np.minimum(1, CLUSTER_CAP / sizes) * correction_weight(vendor_rows)
    most = part * most_local_weight(vendor_rows)
    return weights * (most / max(most, weights.sum()))
