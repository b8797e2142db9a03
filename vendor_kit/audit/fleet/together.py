"""Compare sites by the holdout rows that they get wrong."""

from collections.abc import Mapping, Sequence

import numpy as np

from vendor_kit.audit.fleet.intake import wrong_flags
from vendor_kit.audit.fleet.results import Nearest, Together
from vendor_kit.evaluation.pairwise import as_cells, dice_matrix, mean_of_pairs
from vendor_kit.gate.statistics import Rate
from vendor_kit.training.kit_data import KitData


def compare(
    wrong_rows: Mapping[str, Sequence[int]], kit_data: KitData
) -> tuple[Together, dict[str, Nearest]]:
    """Sites are given by name. Also returns the site that each is most like."""
    names, malicious = tuple(wrong_rows), kit_data.holdout.labels == 1
    wrong = np.array([wrong_flags(rows, len(malicious)) for rows in wrong_rows.values()])
    base_missed, wrong_at = malicious & ~kit_data.base_holdout_flags, wrong.sum(axis=0)
    caught = ~wrong[:, base_missed]
    dice = dice_matrix(wrong).round(4)
    together = Together(
        sites=names,
        dice=as_cells(dice),
        mean_overlap=mean_of_pairs(dice),
        base_misses_caught=Rate.of(wrong_at[base_missed] < len(names)),
        base_misses_caught_by_one=float(caught.mean()) if caught.size else None,
        missed_by_all=Rate.of(wrong_at[malicious] == len(names)),
        flagged_by_any=Rate.of(wrong_at[~malicious] > 0),
    )
    others = np.nan_to_num(dice, nan=-1)
    np.fill_diagonal(others, -1)
    nearest = {
        name: Nearest(site=names[row.argmax()], overlap=row.max())
        for name, row in zip(names, others, strict=True)
        if row.max() >= 0
    }
    return together, nearest
