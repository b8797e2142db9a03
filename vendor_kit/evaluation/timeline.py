"""Play strategies through time, and sum each up with its costs."""

import itertools
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtrit

from vendor_kit.common.progress import Progress, silent
from vendor_kit.common.records import Record
from vendor_kit.evaluation.bench import Bench, cross_validated_f1
from vendor_kit.evaluation.decay import Counts, aut, benign_weight
from vendor_kit.evaluation.ratio import RatioSearch
from vendor_kit.evaluation.slots import Breach, Schedule, realistic
from vendor_kit.evaluation.strategies import Step, play
from vendor_kit.evaluation.strategy_names import Strategy
from vendor_kit.kit.plan import BuildSettings
from vendor_kit.tables.stored import AnyTable


@dataclass(frozen=True)
class TimelineExperiment:
    """The frozen model always runs."""

    strategies: Sequence[Strategy] = ()
    budget: int = 100
    seeds: int = 1
    fpr: float = 0.01
    settings: BuildSettings = field(default_factory=BuildSettings)
    search_ratio: bool = False
    cross_validate: bool = False


class Gain(Record):
    """The mean of differences paired by seed, and its 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, ours: Sequence[float | None], theirs: Sequence[float | None]) -> Gain | None:
        """The mean difference over seeds, with its interval."""
        gaps = np.array(ours, float) - np.array(theirs, float)
        if len(gaps) < 2 or np.isnan(gaps).any():
            return None
        reach = stdtrit(len(gaps) - 1, 0.975) * gaps.std(ddof=1) / np.sqrt(len(gaps))
        return cls(mean=gaps.mean(), low=gaps.mean() - reach, high=gaps.mean() + reach)


class Result(Record):
    """Means over the seeds. Every AUT is of F1; each series has an entry a slot."""

    strategy: Strategy
    aut: float | None
    aut_by_year: dict[str, float | None]
    aut_by_seed: tuple[float | None, ...]
    over_uncertainty: Gain | None = None
    labels: int
    quarantined: int
    quarantined_malware: int
    refused_updates: float
    f1: tuple[float | None, ...]
    f1_by_seed: tuple[tuple[float | None, ...], ...]
    recall: tuple[float | None, ...]
    false_positive_rate: tuple[float | None, ...]


class SlotSize(Record):
    """When a period starts, and how many rows it has."""

    start: str
    rows: int
    malware: int


class Timeline(Record):
    """All that `timeline` measured."""

    aut: float | None  # the frozen model's
    cross_validated_f1: float | None
    training_rows: int
    malware_share: float
    budget: int
    seeds: int
    slots: tuple[SlotSize, ...]
    ends_early: bool
    breaches: tuple[Breach, ...]
    ratio: RatioSearch | None  # of the first seed
    strategies: tuple[Result, ...]


def run_timeline(
    table: AnyTable,
    schedule: Schedule,
    experiment: TimelineExperiment,
    jobs: int = 1,
    progress: Progress = silent,
) -> Timeline:
    """Each run has one thread, so the figures do not depend on `jobs`."""
    strategies = [s for s in Strategy if s is Strategy.FROZEN or s in experiment.strategies]
    total = len(strategies) * experiment.seeds * len(schedule.slots)
    done, stopping = itertools.count(1), threading.Event()

    def prepare(seed: int) -> Bench:
        return Bench.prepare(
            table, schedule, seed, experiment.fpr, experiment.settings, experiment.search_ratio
        )

    def played(strategy: Strategy, bench: Bench) -> list[Step]:
        steps = []
        for step in play(strategy, bench, experiment.budget):
            if stopping.is_set():
                break
            steps.append(step)
            progress("Playing the slots", next(done), total)
        return steps

    progress("Training the first model", 0, None)
    threads = ThreadPoolExecutor(jobs)
    try:
        benches = list(threads.map(prepare, range(experiment.seeds)))
        progress("Playing the slots", 0, total)
        runs = {s: [threads.submit(played, s, bench) for bench in benches] for s in strategies}
        folds = (
            threads.submit(cross_validated_f1, benches[0]) if experiment.cross_validate else None
        )
        results = [
            _summed(strategy, table, schedule, [run.result() for run in by_seed])
            for strategy, by_seed in runs.items()
        ]
        misleading = folds.result() if folds else None
    finally:
        stopping.set()
        threads.shutdown(cancel_futures=True)
    return Timeline(
        aut=results[0].aut,
        cross_validated_f1=misleading,
        training_rows=len(schedule.training),
        malware_share=schedule.malware_share,
        budget=experiment.budget,
        seeds=experiment.seeds,
        slots=tuple(
            SlotSize(start=str(s.start), rows=len(s.rows), malware=table.labels[s.rows].sum())
            for s in schedule.slots
        ),
        ends_early=schedule.ends_early,
        breaches=schedule.breaches,
        ratio=benches[0].ratio,
        strategies=_compared(results),
    )


def _compared(results: Sequence[Result]) -> tuple[Result, ...]:
    """Set the other users of the label budget against uncertainty sampling."""
    yardstick = next((r.aut_by_seed for r in results if r.strategy is Strategy.UNCERTAINTY), None)
    return tuple(
        result.model_copy(update={"over_uncertainty": Gain.of(result.aut_by_seed, yardstick)})
        if yardstick and result.strategy in (Strategy.REVIEW, Strategy.INSITU)
        else result
        for result in results
    )


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def _summed(
    strategy: Strategy, table: AnyTable, schedule: Schedule, runs: Sequence[Sequence[Step]]
) -> Result:
    labels = [table.labels[slot.rows] for slot in schedule.slots]
    expected = schedule.malware_share
    counts: list[list[Counts]] = []
    quarantined = np.zeros(2)
    for steps in runs:
        counts.append([])
        for step, truth in zip(steps, labels, strict=True):
            share = float(truth.mean())
            weight = 1.0 if realistic(share, expected) else benign_weight(share, expected)
            kept = np.ones(len(truth), bool) if step.kept is None else step.kept
            counts[-1].append(Counts.of(step.flagged[kept], truth[kept], weight))
            quarantined += np.bincount(truth[~kept], minlength=2) / len(runs)

    def series(metric: str) -> tuple[float | None, ...]:
        return tuple(
            _mean([getattr(c, metric) for c in slot]) for slot in zip(*counts, strict=True)
        )

    f1 = series("f1")
    years = [str(slot.start)[:4] for slot in schedule.slots]
    return Result(
        strategy=strategy,
        aut=aut(f1),
        aut_by_year={
            year: aut([value for value, own in zip(f1, years, strict=True) if own == year])
            for year in years
        },
        aut_by_seed=tuple(aut([slot.f1 for slot in run]) for run in counts),
        labels=round(sum(step.labelled for steps in runs for step in steps) / len(runs)),
        quarantined=round(quarantined.sum()),
        quarantined_malware=round(quarantined[1]),
        refused_updates=sum(step.refused for steps in runs for step in steps) / len(runs),
        f1=f1,
        f1_by_seed=tuple(tuple(slot.f1 for slot in run) for run in counts),
        recall=series("recall"),
        false_positive_rate=series("false_positive_rate"),
    )
