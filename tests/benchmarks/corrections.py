"""What corrections fix among files that nobody corrected."""

from collections import Counter

import numpy as np

from tests.android import android_between
from tests.benchmarks.kits import in_parallel, opened_kit, percent
from tests.traffic import local_rows, local_traffic
from vendor_kit.training.blend_names import Blend
from vendor_kit.training.retrain import SiteState, retrain


def false_alarms(small):
    """Each site calls a random half of the real files that the PE kit flags benign."""
    with opened_kit("pe", small) as kit:
        kit_data, base = kit.kit_data, kit.base
        vectors, _ = local_traffic("pe", base.columns, small)
        alarms = np.flatnonzero(base.flags(vectors))
        if small:  # its base flags too few
            alarms = np.argsort(-base.margins(vectors))[:40]
        malware = kit_data.holdout.where(kit_data.holdout.labels == 1).vectors()
        borrowed = np.array([c == "header.timestamp" or ".dll_flag." in c for c in base.columns])

        def site(number):
            rng = np.random.default_rng(number)
            corrected, unseen = np.array_split(rng.permutation(alarms), 2)
            state = SiteState(
                rng.bytes(32),
                corrections=local_rows(vectors[corrected], 0),
                recent=local_rows(np.delete(vectors, corrected, axis=0), -1),
            )
            done = retrain(kit_data, state)
            model = done.candidate.model
            disguised = np.where(borrowed, vectors[rng.choice(corrected, len(malware))], malware)
            return (
                done.assessment.gate.passed,
                model.flags(vectors[unseen]).mean(),
                1 - model.flags(disguised).mean(),
                1 - base.flags(disguised).mean(),
            )

        passed, flagged, hole, base_hole = zip(
            *in_parallel(site, range(2 if small else 5)), strict=True
        )
    return {
        "false alarms": f"{len(alarms)} of {len(vectors)}",
        "passed": f"{sum(passed)} of {len(passed)}",
        "unseen half still flagged, %": percent(flagged),
        "missed with a corrected file's timestamp and DLL flags, %": percent(hole),
        "the same, by the base, %": percent(base_hole),
    }


def missed_family(small):
    """Half of the 2013 family that the 2012 base misses most is corrected, under each blend."""
    table = android_between("2013", "2014", small)
    table = table.take(table.labels == 1)
    table = table.take(np.unique(table.vectors, axis=0, return_index=True)[1])
    with opened_kit("android", small) as kit:
        kit_data = kit.kit_data
        named = ~np.isin(table.family, ("", "unknown"))
        missed = Counter(table.family[named & ~kit.base.flags(table.vectors)])
        family = missed.most_common(1)[0][0]
        members = np.random.default_rng(0).permutation(table.vectors[table.family == family])
        corrected, unseen = np.array_split(members, 2)

        def site(blend):
            done = retrain(
                kit_data, SiteState(blend.encode(), local_rows(corrected, 1)), blend=blend
            )
            left = int((~done.candidate.model.flags(unseen)).sum())
            return {"missed": left, "passed": done.assessment.gate.passed}

        return {
            "family": family,
            "unseen": len(unseen),
            "missed by the base": int((~kit.base.flags(unseen)).sum()),
            **dict(zip(Blend, in_parallel(site, Blend), strict=True)),
        }


def run(small):
    figures = {"false alarms": false_alarms(small), "a missed family": missed_family(small)}
    family = figures["a missed family"]
    assert all(family[blend]["missed"] < family["missed by the base"] for blend in Blend)
    return figures
