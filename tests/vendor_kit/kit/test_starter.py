"""`starter`, on a synthetic mock of EMBER2024. Its downloads go to a loopback Hub."""

import json
import shutil
import socket
import subprocess
import threading
import time
import zipfile
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.ember_mock import (
    MODEL,
    QUICK_SETTINGS,
    hub_serving,
    week_lines,
    write_archive,
    write_mock,
)
from tests.support import BIN, invoke, json_lines, run
from vendor_kit.common.errors import InsituError
from vendor_kit.common.progress import silent
from vendor_kit.starter.download import download
from vendor_kit.starter.make import SAMPLE
from vendor_kit.starter.published import FILE_TYPES, FILES
from vendor_kit.starter.sample import draw, sample_weeks
from vendor_kit.starter.weeks import find_weeks
from vendor_kit.tables.read import read_table

POOL = 600
WIN32 = FILE_TYPES[0].archive


@pytest.fixture(scope="module")
def published(once, shared):
    return once("ember-mock", lambda folder: write_mock(folder, 3600, weeks=4, pool=POOL))


@pytest.fixture
def copied(published, tmp_path):
    return shutil.copytree(published, tmp_path / "copied")


@pytest.fixture
def hub(copied, monkeypatch, tmp_path):
    """Every client in this process, and in those that it starts, knows only the loopback Hub."""
    with hub_serving(copied) as hub:
        settings = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path / "hf", "NO_PROXY": "*"}
        for name, value in (settings | {"HF_HUB_ETAG_TIMEOUT": 10, "no_proxy": "*"}).items():
            monkeypatch.setenv(name, str(value))
        for name, value in {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        yield hub


@pytest.fixture
def arguments(keys, tmp_path):
    (tmp_path / "quick.toml").write_text(QUICK_SETTINGS)
    (tmp_path / "out").mkdir()
    key, kit = ("--key", keys / "vendor.key"), ("-o", tmp_path / "out/starter.kit")
    return "starter", *key, *kit, "--rows", "720", "--config", tmp_path / "quick.toml"


def sampled(source, folder, rows=720, note=print):
    return sample_weeks(find_weeks(source), rows, folder, 2, note, silent)


def killed(arguments, ready):
    with subprocess.Popen([BIN / "insitu-vendor", *arguments], stderr=subprocess.PIPE) as process:
        while not ready():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        process.kill()
        return process.stderr.read().decode()


def test_killed_at_each_step_it_goes_on_to_a_site_that_retrains(
    hub, arguments, keys, corpus, shared, tmp_path
):
    out, folder, released = tmp_path / "out", tmp_path / "out/ember2024", threading.Event()
    whole = hub.send

    def stall(stream, name, content):
        stream.write(content[: 11 << 20])
        if name == WIN32.name:
            released.wait()

    def fetched():
        return sum(path.stat().st_size for path in folder.glob(".Win32*.partial"))

    hub.send = stall
    told = killed(arguments, lambda: fetched() >= 10 << 20)
    released.set()
    assert told.index("Apache-2.0") < told.index("joyce8/EMBER2024") < told.index(", MB: ")
    hub.send, had = whole, fetched()
    hub.requests.clear()
    killed(arguments, lambda: len(list(folder.glob(f"{SAMPLE}/*.parquet"))) > 2)
    assert ("GET", "/storage/Win32_test.zip", f"bytes={had}-") in hub.requests
    assert not any(MODEL in path for _, path, _ in hub.requests)
    hub.requests.clear()
    assert "Keeping the samples" in killed(arguments, lambda: any(folder.glob("_*/.building*/all")))
    assert list(out.iterdir()) == [folder]

    done = run("insitu-vendor", *arguments, "--json")
    assert "12 of the 12" in done.stderr
    assert "Warning" not in done.stderr
    assert not hub.requests
    assert not [*folder.rglob("*.partial"), *folder.rglob(".building*")]
    manifest = json.loads(done.stdout)
    assert len(manifest["recipe"]["columns"]) == 2568
    cleaning = manifest["findings"]["cleaning"]
    assert (cleaning["rows_read"], cleaning["split_by_time"]) == (720, True)

    def site(*words, expect=0):
        return invoke("insitu", "--home", tmp_path / "site", *words, expect=expect)

    site("init", "--kit", out / "starter.kit", "--trust", keys / "vendor.pub")
    golden = pq.read_table(shared / "data/ember3/golden.parquet", columns=["path"])
    files = [corpus / path for path in golden["path"].to_pylist()[:10]]
    verdicts = json_lines(site("scan", *files, "--json", expect=(0, 1)))
    assert len(verdicts) == 10
    assert all(0 < verdict["score"] < 1 for verdict in verdicts)
    site("label", "benign", *files[:3])
    site("retrain", expect=(0, 1))
    assert len(json.loads(site("models", "--json").stdout)["models"]) == 2


def test_the_sample_keeps_the_shares_of_weeks_and_types(published, tmp_path):
    paths = sampled(published, tmp_path)
    table = read_table([tmp_path])
    assert len(set(table.sha256)) == len(table) == 720
    weeks = (table.seen - np.datetime64("2024-09-22")) // np.timedelta64(7, "D")
    assert np.bincount(weeks).tolist() == [180] * 4
    kinds = Counter()
    for path in paths:
        kinds[path.name.partition("-")[0]] += pq.read_metadata(path).num_rows
    assert kinds == {"Win32": 480, "Win64": 160, "Dot_Net": 80}


def test_a_draw_is_fair_whatever_the_order_and_the_copies():
    lines = [b'{"sha256": "%064x"}' % number for number in range(2000)]
    drawn = {line for _, line in draw(enumerate(lines), 400)}
    again = [*lines[::-1], *(line[:-1] + b', "caps": []}' for line in lines)]
    assert {line for _, line in draw(enumerate(again), 400)} == drawn
    assert 160 < len(drawn & set(lines[:1000])) < 240
    assert len(draw(enumerate(again), 9999)) == 2000


def test_unpacked_weeks_give_the_same_sample_and_a_changed_week_is_read_again(copied, tmp_path):
    expected = read_table(sampled(copied, tmp_path / "a", 90))
    with zipfile.ZipFile(copied / WIN32.name) as archive:
        archive.extractall(copied / "data")
    (copied / WIN32.name).unlink()
    assert np.array_equal(read_table(sampled(copied, tmp_path / "b", 90)).vectors, expected.vectors)
    write_archive(copied / "Win64_test.zip", "Win64", range(4), 150, POOL)
    notes = []
    paths = sampled(copied, tmp_path / "b", 90, notes.append)
    assert "8 of the 12" in notes[0]
    assert set((tmp_path / "b").iterdir()) == set(paths)


def test_stray_records_stay_out(copied, tmp_path):
    good, [old] = list(week_lines("Win32", 0, 8, POOL)), week_lines("Win32", -1, 1, POOL)
    good[:2] = (
        good[0].replace(b"Win32", b"APK"),
        good[1].replace(b'"label": ', b'"label": -1, "_":'),
    )
    with zipfile.ZipFile(copied / WIN32.name, "w") as archive:
        archive.writestr("week.jsonl", b"}\n".join([old, *good, b""]))
    notes = []
    assert len(read_table(sampled(copied, tmp_path / "sample", 90, notes.append)[:1])) == 6
    assert notes[0].endswith("1 not PE, 1 not dated in the test weeks, 1 unlabelled.")


def cut(path):
    path.write_bytes(path.read_bytes()[:-500])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda at: write_archive(at, "Win32", [-1], 9, POOL, "train"), "training weeks"),
        (lambda at: write_archive(at, "Win32", [-1], 9, POOL), "older than the test weeks"),
        (lambda at: at.rename(at.with_name("Win32_train.zip")), "training weeks"),
        (lambda at: at.unlink(), "lacks Win32_test.zip"),
        (lambda at: at.with_name(MODEL).unlink(), f"lacks {MODEL}"),
        (cut, "download it again"),
    ],
)
def test_other_files_are_refused(hub, copied, arguments, tmp_path, spoil, cause):
    spoil(copied / WIN32.name)
    assert cause in invoke("insitu-vendor", *arguments, "--from", copied, expect=2).stderr
    assert not (tmp_path / "out/starter.kit").exists()
    assert not hub.requests


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_transfer_is_taken_up_again(hub, copied, tmp_path, ranges):
    def break_once(stream, name, content):
        hub.send = whole
        stream.write(content[: 11 << 20])

    whole, hub.send, hub.ranges = hub.send, break_once, ranges
    download(WIN32, tmp_path, silent)
    assert (tmp_path / WIN32.name).read_bytes() == (copied / WIN32.name).read_bytes()


def test_a_mirrors_own_kind_of_etag_is_no_fault(hub, copied, tmp_path):
    hub.etag = "sha3_256"
    for file in FILES[::3]:
        download(file, tmp_path, silent)
        assert (tmp_path / file.name).read_bytes() == (copied / file.name).read_bytes()


def test_a_damaged_or_missing_download_is_not_kept(hub, copied, tmp_path):
    hub.send = lambda stream, name, sent: stream.write(sent[:5000] + bytes(9) + sent[5009:])
    for file in FILES[:2]:
        with pytest.raises(InsituError, match="arrived damaged"):
            download(file, tmp_path, silent)
    (copied / WIN32.name).unlink()
    with pytest.raises(InsituError, match=r"404.*--from DIR"):
        download(WIN32, tmp_path, silent)
    assert not list(tmp_path.glob("*Win32*"))


def test_without_a_network_it_says_what_to_do(hub, arguments, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        refusal = run("insitu-vendor", *arguments, expect=2).stderr
    assert "could not be fetched" in refusal
    assert "--from DIR" in refusal
