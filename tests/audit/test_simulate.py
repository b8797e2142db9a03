import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.browser import opened
from tests.support import invoke
from vendor_kit.cli.simulation_summary import print_simulation
from vendor_kit.common.errors import InsituError
from vendor_kit.evaluation.simulation.experiment import Experiment
from vendor_kit.evaluation.simulation.pooling import Pooled
from vendor_kit.evaluation.simulation.results import Simulation
from vendor_kit.evaluation.simulation.traffic import Traffic
from vendor_kit.evaluation.simulation.transfer import Source
from vendor_kit.gate.diversity import Knowledge
from vendor_kit.gate.statistics import Rate
from vendor_kit.kit.build import BuildRequest, build_kit
from vendor_kit.kit.keys import read_vendor_key
from vendor_kit.kit.kit_file import open_kit
from vendor_kit.kit.plan import BuildSettings
from vendor_kit.tables.read import read_batches


def in_house_builds(kit_path):
    """Synthetic traffic: the base's worst false alarm, rebuilt 120 times, among other rows."""
    with open_kit(kit_path, None) as kit:
        columns, rows = kit.manifest.recipe.columns, kit.kit_data.calibration
        benign = rows.where(rows.labels == 0).vectors()
        builds = np.tile(benign[kit.base.margins(benign).argmax()], (120, 1))
    builds[:, next(n for n, name in enumerate(columns) if "stamp" in name)] += 256 * np.arange(120)
    vectors = np.concatenate([builds, benign[:100]])
    return pa.table({**dict(zip(columns, vectors.T, strict=True)), "label": [0] * len(vectors)})


@pytest.fixture(scope="module")
def simulated(once, keys, shared):
    """Two sites with small models, from real PE headers."""

    def make(folder):
        settings = BuildSettings(learner={"trees": 25, "rate": 0.3}, hardening={"evasions": 150})
        key = read_vendor_key(keys / "vendor.key")
        order = BuildRequest(key, folder / "kit", fpr=0.02, settings=settings)
        build_kit(order, read_batches([shared / "data/pe-brazil.parquet"]))
        pq.write_table(in_house_builds(folder / "kit"), folder / "local.parquet")
        options = "--sites", 2, "--attacked", 120, "--jobs", 2, "-o", folder / "page.html", "--json"
        done = invoke(
            "insitu-vendor", "simulate", folder / "kit", folder / "local.parquet", *options
        )
        (folder / "result.json").write_text(done.stdout)

    return once("audit-simulated", make)


@pytest.fixture
def result(simulated):
    return Simulation.model_validate(json.loads((simulated / "result.json").read_text()))


def test_corrections_mend_unseen_false_alarms(result):
    none, *_, most = result.corrections
    assert none.corrections == 0
    assert most.still_flagged.rate < min(0.25, none.still_flagged.rate)
    assert len({blend.name for blend in result.blends}) == 4


def test_the_certified_share_bounds_what_any_attacker_gets_in(result):
    found = result.end_to_end
    assert [each.attacker for each in found.attackers] == list(Knowledge)
    assert found.certified.rate > 0.3
    for each in found.attackers:
        # The attacked rows are a sample of those on which the certified share is counted.
        assert found.missed.rate < each.evaded.rate < 1 - found.certified.rate + 0.1


def test_fewer_evasions_pass_a_site_than_a_model_with_a_new_seed(result):
    rates = {
        scenario.target: np.array([attack.transferred.rate for attack in scenario.attacks])
        for scenario in result.transfer
        if scenario.source is Source.BASE
    }
    assert rates["with a new seed alone"].max() > 0.95
    assert (rates["with a new seed alone"] - rates["with hardening"]).mean() > 0.02
    assert {scenario.source for scenario in result.transfer} == set(Source)
    for attack in (attack for scenario in result.transfer for attack in scenario.attacks):
        assert (attack.transferred is None) == (attack.evasions < 100)


def test_the_matrix_agrees_with_the_means(result):
    for matrix, cohort in zip(result.pairwise, result.hardening, strict=True):
        dice = np.array(matrix.dice)
        assert dice[1, 2] == dice[2, 1] == pytest.approx(cohort.between_sites.mistakes, abs=1e-4)
        assert dice[0, 1:].mean() == pytest.approx(cohort.with_base.mistakes, abs=1e-4)


def test_the_page_and_the_text_give_each_goal(simulated, result, capsys):
    print_simulation(result)
    text = capsys.readouterr().out
    with opened(simulated / "page.html") as page:
        goals = page.locator(".goal td:first-child").all_inner_texts()
        assert len(goals) == 7
        assert all(goal in text for goal in goals)
        assert "goals" in page.locator(".banner").first.inner_text()
        assert page.locator("script").count() == 0
        assert page.locator("figure img").count() == 7


def test_no_row_is_both_corrected_and_unseen(simulated):
    with open_kit(simulated / "kit", None) as kit:
        kit_data = kit.kit_data
        rows, held = kit_data.calibration, kit_data.holdout.vectors()[:10]
        vectors, first = np.unique(rows.vectors(), axis=0, return_index=True)
        labels = rows.labels[first]
        traffic = Traffic.of(
            kit_data,
            np.concatenate([vectors, vectors[:5], held]),
            np.concatenate([labels, labels[:4], 1 - labels[4:5], np.zeros(10, np.int8)]),
        )
        assert (len(traffic.rows), traffic.left_out) == (len(vectors) - 1, 16)
        for seed in range(5):
            draw = traffic.draw(np.random.default_rng(seed))
            assert len(draw.errors) == traffic.correctable > 0
            assert not draw.unseen[[*draw.errors, *draw.quiet]].any()
        with pytest.raises(InsituError, match="holdout"):
            Traffic.of(kit_data, held, np.zeros(10, np.int8))

        def models(**options):
            experiment = Experiment(kit_data, (), traffic, sites=2, **options)
            return [site.model.to_bytes() for site in experiment.fleet(experiment.default)]

        alone = models(jobs=1)
        assert models(jobs=2) == alone
        assert alone[0] != alone[1]


def test_more_sites_are_not_more_evidence_about_rows():
    events, everything = np.arange(200) < 30, np.ones(200, bool)
    pooled, single = Pooled.over_sites([events] * 10, everything), Rate.of(events)
    assert (pooled.rate, pooled.low, pooled.high) == pytest.approx((0.15, single.low, single.high))
    spread = Pooled.over_sites([np.arange(200) < count for count in (5, 30, 55)], everything)
    assert spread.high > single.high
    assert spread.worst_site == 55 / 200
