import json
import tomllib
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import ttest_rel

from tests.browser import opened
from tests.dated_rows import dated, monthly
from tests.support import invoke
from vendor_kit.evaluation import strategies
from vendor_kit.evaluation.bench import Bench
from vendor_kit.evaluation.decay import Counts, aut
from vendor_kit.evaluation.slots import schedule
from vendor_kit.evaluation.strategy_names import Strategy
from vendor_kit.evaluation.timeline import Gain, TimelineExperiment, run_timeline
from vendor_kit.gate.checks import Tolerances
from vendor_kit.kit.plan import BuildSettings
from vendor_kit.tables.write import TableWriter

vendor = partial(invoke, "insitu-vendor")

SETTINGS = """
[learner]
trees = 25
[hardening]
evasions = 50
[margins]
missed = 0.2
false_positives = 0.1
graft = 1.0
"""


@pytest.fixture(scope="module")
def settings():
    return BuildSettings(**tomllib.loads(SETTINGS))


@pytest.fixture(scope="module")
def table():
    """Synthetic: from the fifth month, half of the malware is a family with other features."""
    random = np.random.default_rng(0)
    seen, labels = monthly(*[(640, 160)] * 8, first="2020-07")
    new = (labels == 1) & (seen >= np.datetime64("2020-11")) & (random.random(len(seen)) < 0.5)
    chance = np.full((len(labels), 60), 0.15)
    chance[(labels == 1) & ~new, :12] = 0.8
    chance[new, 12:30] = 0.9
    return dated(seen, labels, random.random(chance.shape) < chance)


def test_the_loop_matches_the_reference(known):
    answers = known("tesseract")
    setup = answers["timeline_setup"]
    values = np.concatenate([setup["x_train"], *setup["x_tests"]])
    labels = np.concatenate([setup["y_train"], *setup["y_tests"]])
    training, slots = np.arange(6), np.arange(6, 21).reshape(3, 5)
    choosers = (
        partial(strategies.most_uncertain, 0),
        strategies.everything,
        partial(strategies.most_uncertain, 2),
    )
    for case, choose in zip(answers["timeline"], choosers, strict=False):
        middles = []

        def refit(labelled, _slot, middles=middles):
            rows = np.concatenate([training, labelled])
            middle = np.mean([values[rows][labels[rows] == label].mean() for label in (0, 1)])
            middles.append(middle)
            return lambda rows: values[rows] - middle

        steps = list(strategies.learning(slots, refit(training[:0], None), choose, refit))
        f1 = [Counts.of(s.flagged, labels[rows]).f1 for s, rows in zip(steps, slots, strict=True)]
        assert list(dict.fromkeys(middles)) == pytest.approx(case["c_after_each_fit"])
        assert [step.labelled for step in steps] == case["selected"]
        assert (f1, aut(f1)) == (pytest.approx(case["f1"]), pytest.approx(case["aut_f1"]))

    kept = [rows[expit(np.abs(values[rows] - 5)) >= 0.7] for rows in slots]
    f1 = [Counts.of(values[rows] > 5, labels[rows]).f1 for rows in kept]
    assert aut(f1) == pytest.approx(answers["timeline"][3]["aut_f1"])


def test_uncertainty_matches_the_reference(known):
    case = known("tesseract")["uncertainty"][1]
    chosen = strategies.most_uncertain(case["n"], None, np.array(case["margin"]), None)
    assert chosen.tolist() == case["selected"]


def test_the_interval_is_the_paired_t_interval():
    ours, theirs = [0.92, 0.93, 0.90, 0.95], [0.91, 0.90, 0.91, 0.92]
    gain = Gain.of(ours, theirs)
    assert (gain.low, gain.high) == pytest.approx(ttest_rel(ours, theirs).confidence_interval())
    assert Gain.of([0.9], [0.8]) is None


@pytest.mark.parametrize("strategy", ["full", "review", "insitu", "pool-fixed"])
def test_no_verdict_depends_on_a_label_not_yet_given(table, settings, strategy):
    def verdicts(rows):
        planned = schedule(table, 3, until=np.datetime64("2020-11"))
        bench = Bench.prepare(rows, planned, 0, 0.01, settings, False)
        return np.concatenate([s.flagged for s in strategies.play(Strategy(strategy), bench, 30)])

    flipped = np.where(table.seen >= np.datetime64("2020-11"), 1 - table.labels, table.labels)
    assert np.array_equal(verdicts(table), verdicts(replace(table, labels=flipped)))


def test_a_candidate_that_fails_the_gate_is_not_deployed(table, settings):
    strict = settings.model_copy(update={"margins": Tolerances(missed=1e-6, false_positives=1e-6)})
    planned = schedule(table, 3, until=np.datetime64("2020-12"))
    experiments = (
        TimelineExperiment([Strategy.INSITU], settings=strict, budget=n) for n in (5, 50)
    )
    few, many = (run_timeline(table, planned, each).strategies[1] for each in experiments)
    assert few.refused_updates == many.refused_updates == 2
    assert few.labels < many.labels
    assert few.f1 == many.f1


def test_seeds_differ_and_jobs_change_nothing(table, settings):
    planned = schedule(table, 3, until=np.datetime64("2020-12"))
    experiment = TimelineExperiment(
        [Strategy.UNCERTAINTY, Strategy.REVIEW], seeds=2, settings=settings
    )
    alone = run_timeline(table, planned, experiment, jobs=1)
    assert alone == run_timeline(table, planned, experiment, jobs=3)
    assert len(set(alone.strategies[0].aut_by_seed)) == 2
    assert alone.strategies[2].over_uncertainty is not None


def test_one_command_compares_every_strategy_and_draws_the_decay(table, tmp_path):
    source, config, report = (tmp_path / name for name in ("<b>rows.parquet", "b.toml", "r.html"))
    with TableWriter(source) as writer:
        writer.write(table)
    config.write_text(SETTINGS)
    options = "--train-months", 4, "--all", "--labels", 60, "--search-ratio", "--config", config
    found = json.loads(vendor("timeline", source, *options, "-o", report, "--json").stdout)

    played = {result["strategy"]: result for result in found["strategies"]}
    assert list(played) == list(Strategy)
    assert found["aut"] == played["frozen"]["aut"] == pytest.approx(aut(played["frozen"]["f1"]))
    assert found["cross_validated_f1"] > found["aut"] + 0.1
    assert found["breaches"] == []
    for name, labels in {"full": 3200, "uncertainty": 240, "review": 240, "insitu": 240}.items():
        assert played[name]["labels"] == labels
        assert played[name]["aut"] > found["aut"]
    assert 0 < played["reject"]["quarantined"] < played["reject-quartile"]["quarantined"]

    with opened(report) as page:
        assert "<b>rows.parquet" in page.locator("header").text_content()
        assert f"{found['cross_validated_f1']:.3f}" in page.locator(".tiles").text_content()
        assert f"{played['insitu']['aut']:.3f}" in page.locator("#insitu").text_content()
        assert page.locator("img").count() == 3


def test_a_breach_is_named_and_a_table_without_dates_refused(table, shared, tmp_path):
    with TableWriter(tmp_path / "rows.csv") as writer:
        writer.write(table.take((table.seen != np.datetime64("2020-12")) | (table.labels == 0)))
    done = vendor("timeline", tmp_path / "rows.csv", "--train-months", 3)
    assert "Breach of C2, 2020-12" in done.stdout
    assert "frozen" in done.stdout
    done = vendor("timeline", shared / "data/pe-brazil.parquet", "--train-months", 3, expect=2)
    assert "no `seen` date" in done.stderr
