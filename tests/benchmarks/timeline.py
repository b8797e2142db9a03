"""Every strategy on the Android table, and our own loop against uncertainty sampling.

The full run takes about 25 minutes of CPU time.
"""

import json
import os
import time
from dataclasses import replace

import numpy as np

from tests.android import UNTOUCHED, android
from vendor_kit.evaluation.decay import aut
from vendor_kit.evaluation.slots import schedule
from vendor_kit.evaluation.strategy_names import Strategy
from vendor_kit.evaluation.timeline import Gain, TimelineExperiment, run_timeline
from vendor_kit.kit.plan import BuildSettings

BUDGET = TimelineExperiment().budget
HALF_SEEDS = 3
QUICK = BuildSettings(
    learner={"trees": 10},
    hardening={"evasions": 20},
    margins={"missed": 0.3, "false_positives": 0.1, "graft": 1.0},
)


def periods(timeline, result):
    """AUT(F1) of each seed."""
    later = np.array([slot.start for slot in timeline.slots], "M8[M]") >= UNTOUCHED
    slots = {"2013-2014": ~later, "2015": later, "whole": slice(None)}
    return {
        name: [aut(list(np.array(f1, object)[kept])) for f1 in result.f1_by_seed]
        for name, kept in slots.items()
    }


def row(timeline, result, yardstick=None):
    found = periods(timeline, result)
    figures = {name: round(float(np.mean(values)), 4) for name, values in found.items()}
    figures |= result.model_dump(include={"labels", "quarantined", "refused_updates"})
    if yardstick:
        figures["over_uncertainty"] = {
            name: Gain.of(values, yardstick[name][: len(values)]).model_dump()
            for name, values in found.items()
        }
    return figures


def run(small: bool) -> dict:
    table = android(small)
    planned = schedule(table, 1)
    if small:
        planned = replace(planned, slots=planned.slots[22:26])  # two months each side of 2015
    jobs = 1 if small else len(os.sched_getaffinity(0))
    settings, seeds = (QUICK, 2) if small else (BuildSettings(), 5)

    def play(*strategies, **options):
        experiment = TimelineExperiment(strategies, settings=settings, **options)
        timeline = run_timeline(table, planned, experiment, jobs)
        return timeline, {result.strategy: result for result in timeline.strategies}

    wall, cpu = time.perf_counter(), time.process_time()
    timeline, results = play(*Strategy, cross_validate=True)
    figures = {
        "every_strategy_s": round(time.perf_counter() - wall),
        "every_strategy_cpu_s": round(time.process_time() - cpu),
        "cross_validated_f1": round(timeline.cross_validated_f1, 4),
        "every_strategy": {name: row(timeline, result) for name, result in results.items()},
    }
    timeline, results = play(Strategy.UNCERTAINTY, Strategy.INSITU, seeds=seeds)
    yardstick = periods(timeline, results[Strategy.UNCERTAINTY])
    half = play(Strategy.INSITU, seeds=min(seeds, HALF_SEEDS), budget=BUDGET // 2)[1]
    return figures | {
        "seeds": seeds,
        "uncertainty": row(timeline, results[Strategy.UNCERTAINTY]),
        "insitu": row(timeline, results[Strategy.INSITU], yardstick),
        "insitu_half_labels": row(timeline, half[Strategy.INSITU], yardstick),
    }


def check(figures):
    played = figures["every_strategy"]
    frozen = played["frozen"]["whole"]
    assert 0.6 < frozen < figures["cross_validated_f1"] - 0.05  # the table drifts
    assert min(played[name]["whole"] for name in ("full", "uncertainty", "review")) > frozen
    assert [played[name]["labels"] for name in ("frozen", "uncertainty", "insitu")] == [0, 400, 400]
    assert played["reject-quartile"]["quarantined"] > played["reject"]["quarantined"] > 0


if __name__ == "__main__":
    print(json.dumps(run(small=False), indent=2))
