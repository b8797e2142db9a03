"""What `build` chooses, ships and hands to a cluster."""

import json

import numpy as np
import pytest

from tests.android import android_between
from tests.support import invoke
from vendor_kit.tables.write import TableWriter

LEARNER = "attacked = 20\n[learner]\ntrees = 20\nleaves = 15\nrate = 0.3\n"
QUICK = LEARNER + "[hardening]\nevasions = 10\n"


@pytest.fixture
def build(keys, tmp_path):
    def built(table, settings, *options):
        (config := tmp_path / "build.toml").write_text(settings)
        kit = "--key", keys / "vendor.key", "-o", tmp_path / "kit", "--config", config
        return json.loads(invoke("insitu-vendor", "build", table, *kit, *options, "--json").stdout)

    return built


@pytest.fixture
def headers(shared):
    return shared / "data/pe-brazil.parquet"


def test_build_keeps_the_hardening_that_lets_least_in_within_the_budget(build, headers):
    tight, loose = (
        build(headers, f"extra_missed = {most}\n{LEARNER}", "--fpr", 0.02) for most in (0.01, 0.3)
    )
    kept = []
    for kit in (tight, loose):
        kept += [step for step in kit["findings"]["affordability"] if step["kept"]]
        assert kit["recipe"]["hardening"] == kept[-1]["hardening"]
    assert len(kept) == 2
    assert kept[0]["extra_missed"] <= 0.01
    assert kept[1]["evasion"] <= kept[0]["evasion"]


def test_a_kit_with_few_rows_has_the_base_of_all_of_them(build, headers):
    whole, small = build(headers, QUICK), build(headers, QUICK, "--ship", 400)
    assert sum(small["findings"]["sets"]["training"].values()) == 400
    assert (small["recipe"]["on_top_of_base"], whole["recipe"]["on_top_of_base"]) == (True, False)
    assert [kit["recipe"]["hardening"]["base_share"] for kit in (small, whole)] == [1, 0]
    assert small["findings"]["holdout"] == whole["findings"]["holdout"]
    assert small["findings"]["base"]["certified"] == whole["findings"]["base"]["certified"]


def test_a_cluster_trains_as_good_a_base(build, headers):
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        remote = build(headers, QUICK, "--fpr", 0.02, "--scheduler", cluster.scheduler_address)
    missed = [
        kit["findings"]["holdout"]["missed"]["rate"]
        for kit in (remote, build(headers, QUICK, "--fpr", 0.02))
    ]
    assert missed[0] == pytest.approx(missed[1], abs=0.03)


@pytest.mark.usefixtures("shared")
def test_the_class_ratio_search_thins_the_training_rows(build, tmp_path):
    with TableWriter(table := tmp_path / "apps.parquet") as writer:
        writer.write(android_between("2013", "2015", small=True))
    plain, thinned = (
        np.array(list(build(table, QUICK, *option)["findings"]["sets"]["training"].values()))
        for option in ((), ("--search-ratio",))
    )
    assert sorted(np.sign(plain - thinned)) == [0, 1]
