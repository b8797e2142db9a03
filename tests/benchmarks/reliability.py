"""Whether unreliable verdicts hold the errors, and whether the alarm tells drift from none.

The model is the base of a kit from 2012, frozen. Each seed splits 2012 differently.
"""

import json

import numpy as np

from tests.android import UNTOUCHED, android
from vendor_kit.evaluation.bench import Bench
from vendor_kit.evaluation.slots import schedule
from vendor_kit.kit.plan import BuildSettings
from vendor_kit.monitoring.alarm import DriftState, Verdicts, assess_drift
from vendor_kit.monitoring.conformal import Conformal


def marking(reliable, wrong):
    among_unreliable, among_reliable = wrong[~reliable].mean(), wrong[reliable].mean()
    return {
        "marked": 1 - reliable.mean(),
        "errors_among_unreliable": among_unreliable,
        "errors_among_reliable": among_reliable,
        "ratio": among_unreliable / among_reliable,
    }


def judged_weeks(days, margins, flagged, reliable):
    weeks = assess_drift(0, Verdicts(days, margins, flagged, reliable)).weeks
    return [week for week in weeks if week.score_shift is not None]


def alarms(weeks):
    return {
        "shifted": np.mean([bool(week.signals) for week in weeks]),
        "alarm": np.mean([week.state is DriftState.ALARM for week in weeks]),
    }


def one_seed(table, planned, seed, shuffles):
    bench = Bench.prepare(table, planned, seed, 0.01, BuildSettings(), tune_ratio=False)
    kit_data, rows = bench.kit_data, np.concatenate(bench.slots)
    conformal = Conformal.fit(
        kit_data.base_calibration_margins, kit_data.calibration.labels, kit_data.base.raw_threshold
    )
    margins = np.concatenate(bench.base_margins)
    flagged, reliable = kit_data.base.verdicts(margins), conformal.assess(margins).reliable
    # The table gives only the month, so each row gets a random day of it.
    random, months = np.random.default_rng(seed), table.seen[rows].astype("M8[M]")
    firsts = months.astype("M8[D]")
    days = firsts + random.integers(
        ((months + np.timedelta64(1, "M")).astype("M8[D]") - firsts).astype(int)
    )
    real = judged_weeks(days, margins, flagged, reliable)
    shuffled = [
        week
        for _ in range(shuffles)
        for week in judged_weeks(random.permutation(days), margins, flagged, reliable)
    ]
    periods = {
        "2013-2014": lambda day: day < UNTOUCHED,
        "2015": lambda day: day >= UNTOUCHED,
        "whole": lambda day: day >= days.min(),
    }
    figures = {}
    for name, within in periods.items():
        kept = within(days)
        figures[name] = marking(reliable[kept], (flagged != table.labels[rows])[kept])
        for order, weeks in (("real", real), ("shuffled", shuffled)):
            found = alarms([week for week in weeks if within(np.datetime64(week.start))])
            figures[name] |= {f"{order}_weeks_{key}": share for key, share in found.items()}
    return figures, next((str(week.start) for week in real if week.state is DriftState.ALARM), None)


def run(small: bool) -> dict:
    table = android(small)
    planned, seeds, shuffles = schedule(table, 1), 1 if small else 5, 2 if small else 20
    figures, first_alarms = zip(
        *(one_seed(table, planned, seed, shuffles) for seed in range(seeds)), strict=True
    )

    def over_seeds(period, key):
        values = [own[period][key] for own in figures]
        return {how.__name__: round(float(how(values)), 4) for how in (np.mean, min, max)}

    summary = {
        period: {key: over_seeds(period, key) for key in found}
        for period, found in figures[0].items()
    }
    return {"seeds": seeds, "shuffles": shuffles, "first_alarm": first_alarms, **summary}


def check(figures):
    whole = {key: value["mean"] for key, value in figures["whole"].items()}
    assert 0.05 < whole["marked"] < 0.15
    assert whole["ratio"] > 5
    assert whole["shuffled_weeks_alarm"] == 0
    assert whole["real_weeks_alarm"] > 0.1


if __name__ == "__main__":
    print(json.dumps(run(small=False), indent=2))
