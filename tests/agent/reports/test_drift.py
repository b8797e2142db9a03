"""`insitu review` and `insitu drift` at a site."""

import csv
import json
import os
import pty
import select
import subprocess
import termios
import time
from dataclasses import replace

import lightgbm
import numpy as np
import pytest

from agent.reports.drift import drift_state, site_drift
from agent.scanning.table_scores import score_table
from agent.store import corrections, schema
from agent.store.site import Site
from agent.triage.review import review_list
from tests.browser import opened
from tests.support import BIN, invoke
from vendor_kit.common.progress import silent
from vendor_kit.tables.read import read_table
from vendor_kit.tables.write import TableWriter


@pytest.fixture(scope="module")
def headers(shared):
    """Real PE headers, each under a made-up name."""
    table = read_table([shared / "data/pe-brazil.parquet"])
    table = table.take(np.random.default_rng(0).permutation(len(table)))
    return replace(table, sha256=np.array([f"{n:064x}" for n in range(len(table))], object))


def insitu(home, *arguments, **options):
    return invoke("insitu", "--home", home, *arguments, **options)


def scan(site, table, folder):
    with TableWriter(folder / "traffic.parquet") as writer:
        writer.write(table)
    score_table(site, folder / "traffic.parquet", folder / "scored.parquet", None, True, silent)


def labels_at(site):
    with site.database.reading() as connection:
        return {row.sha256: row.label for row in corrections.trainable(connection)}


def test_a_new_site_has_nothing_to_say(home):
    assert "Nothing scanned" in insitu(home, "review").stdout
    assert json.loads(insitu(home, "drift", "--json").stdout)["state"] == "learning"
    assert "no model 7" in insitu(home, "drift", "--model", 7, expect=2).stderr
    assert "belongs to" in insitu(home, "drift", "-o", home / "site.toml", expect=2).stderr


def test_a_filled_sheet_comes_back_as_labels(site, home, headers, tmp_path):
    scan(site, headers.take(slice(600)), tmp_path)
    with site.database.writing() as connection:
        connection.execute(schema.files.update().values(path=b"=HYPERLINK(1)\xff"))
    sheet = tmp_path / "review.csv"
    listed = json.loads(insitu(home, "review", "-n", 8, "-o", sheet, "--json").stdout)["files"]
    with sheet.open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert [row["sha256"] for row in rows] == [item["sha256"] for item in listed]
    assert all(row["reason"] and not row["path"].startswith("=") for row in rows)
    assert sum(not item["reliable"] for item in listed) >= 4

    rows[0]["label"], rows[1]["label"] = "benign", "Malicious"
    with sheet.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    assert "may hold labels" in insitu(home, "review", "-o", sheet, expect=2).stderr
    assert json.loads(insitu(home, "label", "import", sheet, "--json").stdout)["accepted"] == 2
    assert labels_at(site) == {rows[0]["sha256"]: 0, rows[1]["sha256"]: 1}
    assert not labels_at(site).keys() & {item.sha256 for item in review_list(site, 600)}


def test_copies_of_a_real_file_are_one_item(site, headers, tmp_path):
    copies = headers.take(np.zeros(30, int))
    copies.vectors[:, copies.columns.index("header.timestamp")] += 256 * np.arange(30)
    scan(site, replace(copies, sha256=headers.sha256[:30]), tmp_path)
    assert [item.cluster_size for item in review_list(site)] == [30]
    with site.database.writing() as connection:
        connection.execute(schema.files.update().values(last_seen=time.time() - 31 * 86400))
    assert review_list(site) == []


def test_the_review_list_gives_the_threshold_beside_each_score(site, home, headers, tmp_path):
    scan(site, headers.take(slice(20)), tmp_path)
    (item,) = review_list(site, 1)
    row = insitu(home, "review", "-n", 1).stdout.splitlines()[1].split()
    assert row[2:4] == [f"{item.score:.3f}", f"{item.threshold:.3f}"]
    assert (item.score >= item.threshold) == (row[1] == "malicious")


def test_a_labelled_cluster_returns_only_under_a_model_that_learnt_it(
    site, home, headers, tmp_path
):
    copies = headers.take(np.full(5, np.flatnonzero(headers.labels == 0)[0]))
    scan(site, replace(copies, sha256=headers.sha256[:5]), tmp_path)
    insitu(home, "label", "benign", headers.sha256[0])
    assert review_list(site) == []
    with site.database.writing() as connection:
        (row,) = (found._mapping for found in corrections.trainable(connection))
        connection.execute(schema.model_rows.insert(), {**row, "model": 0, "held_out": False})
    assert [item.cluster_size for item in review_list(site)] == [4]


def test_a_kit_without_rows_has_a_review_list(keys, headers, tmp_path):
    rows = lightgbm.Dataset(headers.vectors, headers.labels, feature_name=list(headers.columns))
    model = lightgbm.train({"objective": "binary", "verbosity": -1, "num_threads": 1}, rows, 10)
    model.save_model(tmp_path / "model.txt")
    kit, home = tmp_path / "wrapped.kit", tmp_path / "site"
    wrapping = "--model", tmp_path / "model.txt", "--threshold", 0.5
    invoke("insitu-vendor", "build", *wrapping, "--key", keys / "vendor.key", "-o", kit)
    insitu(home, "init", "--kit", kit, "--trust", keys / "vendor.pub")
    with Site.open(home) as site:
        scan(site, headers.take(slice(200)), tmp_path)
        assert [item.reliable for item in review_list(site, 3)] == [None] * 3


def test_keys_label_files_in_a_terminal(site, home, headers, tmp_path):
    scan(site, headers.take(slice(200)), tmp_path)
    names = [item.sha256 for item in review_list(site, 4)]
    keyboard, terminal = pty.openpty()
    command = [BIN / "insitu", "--home", home, "review", "-n", "4"]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal) as process:

        def press(key):
            # Keys typed before the command listens are dropped, so none labels an unseen file.
            screen, deadline = b"", time.monotonic() + 120
            while b"[q]uit" not in screen or termios.tcgetattr(terminal)[3] & termios.ICANON:
                assert process.poll() is None, screen
                assert time.monotonic() < deadline, screen
                if select.select([keyboard], [], [], 0.1)[0]:
                    screen += os.read(keyboard, 4096)
            os.write(keyboard, key)

        try:
            for key in (b"b", b"b", b"u", b"s", b"M", b"q"):
                press(key)
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)
    assert labels_at(site) == {names[0]: 0, names[2]: 1}


def test_a_change_in_real_traffic_raises_the_alarm(site, home, headers, tmp_path):
    benign, malicious = (np.flatnonzero(headers.labels == label) for label in (0, 1))
    weeks = [
        np.concatenate([benign[200 * week :][:200], malicious[100 * week :][:count]])
        for week, count in enumerate([10] * 5 + [100] * 2)
    ]
    days = np.repeat(np.datetime64("2026-03-04") + 7 * np.arange(7), list(map(len, weeks)))
    traffic = replace(headers.take(np.concatenate(weeks)), seen=days.astype("M8[s]"))
    scan(site, traffic, tmp_path)
    scan(site, traffic.take(slice(100)), tmp_path)

    found = json.loads(insitu(home, "drift", "--json", "-o", tmp_path / "drift.html").stdout)
    assert found["alarm"]
    assert [week["files"] for week in found["weeks"]] == [210] * 5 + [300] * 2
    assert [week["state"] for week in found["weeks"][4:]] == ["steady", "watch", "alarm"]
    assert found["weeks"][0]["start"] == "2026-03-02"
    assert "alarm: more files flagged" in insitu(home, "drift").stdout.replace(
        "more unreliable verdicts, ", ""
    )
    with opened(tmp_path / "drift.html") as page:
        assert "insitu review" in page.locator(".banner.bad").text_content()
        assert page.locator("tbody tr").count() == 7


@pytest.mark.parametrize("seed", range(8))
def test_the_quick_state_is_that_of_the_whole_history(site, seed):
    random = np.random.default_rng(seed)
    sizes, shifted = random.choice([0, 10, 150, 300], 14), np.arange(14) >= random.integers(9, 15)
    week = np.repeat(np.arange(14), sizes)
    margins = random.normal(2.0 * shifted[week])
    scans = [
        {"at": time.time() - (13 - ago) * 7 * 86400, "file_id": n, "margin": margin}
        for n, (ago, margin) in enumerate(zip(week.tolist(), margins.tolist(), strict=True))
    ]
    with site.database.writing(durable=False) as connection:
        connection.execute(schema.scans.insert().values(model=0, malicious=False), scans)
    with site.database.reading() as connection:
        quick = drift_state(connection)
    assert quick == site_drift(site).state


@pytest.mark.parametrize(("distinct", "least", "most"), [(40_000, 9000, 11_000), (100, 100, 100)])
def test_a_busy_week_is_sampled_by_file(site, distinct, least, most):
    file = {"cut": False, "first_seen": 0, "last_seen": 0}
    files = [{**file, "id": number, "sha256": f"{number}"} for number in range(distinct)]
    verdict = {"at": 1e9, "model": 0, "margin": 0.0, "reliable": None}
    scans = [{**verdict, "file_id": n % distinct, "malicious": n % 4 == 0} for n in range(40_000)]
    with site.database.writing(durable=False) as connection:
        connection.execute(schema.files.insert(), files)
        connection.execute(schema.scans.insert(), scans)
    (week,) = site_drift(site).weeks
    assert least <= week.files <= most
    assert (week.flagged, week.unreliable) == (pytest.approx(0.25, abs=0.02), None)
