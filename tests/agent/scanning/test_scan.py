"""`insitu scan`, alone and through a daemon."""

import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from unittest import mock

import numpy as np
import pytest

from agent.scanning import remote, workers
from agent.scanning.classifier import Classifier
from agent.store import schema
from agent.store.site import Site
from tests.agent.daemon.harness import UNPRIVILEGED, correct, count, sha256
from tests.support import BIN, invoke, json_lines
from vendor_kit.features.extract import extract
from vendor_kit.features.synthetic import synthetic_pe

KEYS = {"path", "sha256", "verdict", "score", "threshold", "model", "source"}
ODD_NAMES = [b"\xff\xfe.exe", b"a\nbenign  b.exe", b"\x1b[2J.exe", "\u202eexe.txt".encode(), b"-x"]


@pytest.fixture
def alone(home, pool, monkeypatch):
    """With a parser that has started already."""
    monkeypatch.setattr(workers, "extractor_pool", lambda *_: nullcontext(pool))
    return partial(invoke, "insitu", "--home", home, "scan")


@pytest.fixture
def served(daemon):
    return partial(invoke, "insitu", "--home", daemon.home, "scan")


@pytest.fixture(params=["alone", "served"])
def scan(request):
    return request.getfixturevalue(request.param)


def verdicts(scan, *paths, expect=None):
    return json_lines(scan("--json", *paths, expect=expect))


def unseen_files(folder, number):
    folder.mkdir()
    for seed in range(number):
        (folder / f"{seed:03}.exe").write_bytes(synthetic_pe("ordinary", seed) + os.urandom(8))
    return sorted(folder.iterdir())


def test_exit_codes_put_found_before_errors(alone, site, samples):
    correct(site, {sha256(samples.good): 0, sha256(samples.bad): 1})
    clean, missing = [samples.good, samples.text], samples.folder / "absent"
    alone(*clean, expect=0)
    alone(*clean, missing, expect=2)
    alone(*clean, samples.cut, expect=2)
    done = alone(*clean, samples.cut, samples.bad, expect=1)
    words = [line.split()[0] for line in done.stdout.splitlines()]
    assert words == ["benign", "skipped", "error", "malicious"]
    assert done.stderr == "1 benign, 1 error, 1 malicious, 1 skipped\n"


def test_real_files_get_the_models_score_and_how_far_to_trust_it(alone, site, corpus):
    paths = sorted(p for p in corpus.rglob("*.dll") if p.stat().st_size < 200_000)[::4]
    with site.database.reading() as connection:
        classifier = Classifier.load(site, connection)
    rows = np.stack(
        [extract(path.read_bytes()).vector[classifier.column_indices] for path in paths]
    )
    margins = classifier.model.margins(rows)
    trust = classifier.conformal.assess(margins)
    lines = verdicts(alone, *paths)
    assert all(line.keys() > KEYS for line in lines)
    column = {key: [line[key] for line in lines] for key in lines[0]}
    assert column["path"] == list(map(str, paths))
    assert column["sha256"] == list(map(sha256, paths))
    assert column["score"] == pytest.approx(1 / (1 + np.exp(-margins)))
    flagged = [line["score"] >= line["threshold"] for line in lines]
    assert column["verdict"] == ["malicious" if flag else "benign" for flag in flagged]
    for key in ("reliable", "credibility", "confidence"):
        assert column[key] == getattr(trust, key).tolist()
    assert set(column["reliable"]) == {True, False}
    text = alone(*paths, expect=None).stdout.splitlines()
    assert ["unreliable" not in line for line in text] == column["reliable"]


def test_a_known_file_is_not_parsed_again(alone, site, pool, tmp_path):
    (path,) = unseen_files(tmp_path / "in", 1)
    (first,) = verdicts(alone, path)
    copy = shutil.copy(path, tmp_path / "copy")
    with mock.patch.object(pool, "extract", side_effect=AssertionError):
        assert verdicts(alone, copy) == [first | {"path": str(copy)}]
    assert [count(site, t) for t in (schema.files, schema.vectors, schema.scans)] == [1, 1, 2]


def test_odd_files_get_a_reason_and_hold_up_no_other(scan, samples, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    (folder / "empty").touch()
    (folder / "mz").write_bytes(b"MZ")
    for name, start in (("huge", b"MZ"), ("huge-text", b"no")):
        (folder / name).write_bytes(start)
        os.truncate(folder / name, 2 << 30)
    os.mkfifo(folder / "pipe")
    for name, target in (("loop", "loop"), ("gone", "nothing"), ("up", "."), ("zero", "/dev/zero")):
        (folder / name).symlink_to(target)
    shutil.copy(samples.good, folder / "whole")
    lines = {os.path.relpath(line["path"], folder): line for line in verdicts(scan, folder)}
    assert lines.pop("whole")["score"] is not None
    assert {name: line["verdict"] for name, line in lines.items()} == {
        **dict.fromkeys(["empty", "huge-text"], "skipped"),
        **dict.fromkeys(["mz", "huge", "loop", "gone"], "error"),
    }
    assert all(line["reason"] and line["score"] is None for line in lines.values())
    assert "size limit" in lines["huge"]["reason"]
    named = verdicts(scan, folder / "pipe", folder / "zero", expect=2)
    assert [line["reason"] for line in named] == ["Not a regular file"] * 2


def test_a_cut_file_is_benign_only_by_correction(alone, site, samples, tmp_path):
    data = samples.good.read_bytes()
    paths = [tmp_path / str(size) for size in range(2, len(data) * 9 // 10, len(data) // 40)]
    for path in paths:
        path.write_bytes(data[: int(path.name)])
    assert {line["verdict"] for line in verdicts(alone, *paths)} <= {"error", "malicious"}
    correct(site, {sha256(paths[-1]): 0})
    (line,) = verdicts(alone, paths[-1], expect=0)
    assert (line["verdict"], line["source"], line["cut"]) == ("benign", "correction", True)


def test_odd_names_stay_text(scan, samples, tmp_path):
    (folder := tmp_path / "in").mkdir()
    paths = [shutil.copy(samples.good, folder / os.fsdecode(name)) for name in sorted(ODD_NAMES)]
    assert [line["path"] for line in verdicts(scan, folder)] == list(map(str, paths))
    lines = scan(folder, expect=None).stdout.splitlines()
    assert len(lines) == len(paths)
    assert all(line.isprintable() for line in lines)


def test_the_installed_command_reports_what_it_may_not_read(home, samples, tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "closed").mkdir(mode=0)
    shutil.copy(samples.good, folder / "secret").chmod(0)
    command = [*UNPRIVILEGED, BIN / "insitu", "--home", home, "scan", "--json", folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2, done
    assert [line["reason"] for line in json_lines(done)] == ["Permission denied"] * 2


def test_a_running_daemon_does_the_work_and_has_recorded_it(served, alone, daemon, tmp_path):
    paths = unseen_files(tmp_path / "in", 30)
    with Site.open(daemon.home) as site:
        before = count(site, schema.files)
        lines = verdicts(served, tmp_path / "in")
        assert count(site, schema.files) >= before + 30
    events = [e for e in daemon.events() if e["event"]["provider"] == "cli"][-30:]
    assert sorted(event["file"]["path"] for event in events) == list(map(str, paths))
    assert lines == verdicts(alone, tmp_path / "in")


def test_the_command_goes_on_alone_if_the_daemon_goes(served, alone, tmp_path, monkeypatch):
    paths = unseen_files(tmp_path / "in", 30)
    scan_path = remote.DaemonClient.scan_path

    def failing(self, path):
        if path >= paths[10]:
            raise ConnectionError
        return scan_path(self, path)

    monkeypatch.setattr(remote.DaemonClient, "scan_path", failing)
    lines = verdicts(served, tmp_path / "in")
    assert [(v["path"], v["sha256"]) for v in lines] == [(str(p), sha256(p)) for p in paths]


def test_a_closed_pipe_is_not_taken_for_a_find(daemon, samples):
    command = [BIN / "insitu", "--home", daemon.home, "scan", samples.text]
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("line", [["--help"], ["scan", "/dev/null"]], ids=" ".join)
def test_help_and_a_served_scan_load_no_heavy_library(daemon, line):
    command = [sys.executable, "-X", "importtime", BIN / "insitu", "--home", daemon.home, *line]
    done = subprocess.run(command, capture_output=True, text=True)
    loaded = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert done.stdout
    assert "typer" in loaded
    assert not loaded & {"numpy", "sqlalchemy", "numba", "lightgbm"}


def test_a_scan_of_one_file_loads_no_compiler_and_gives_the_same_score(home, samples, corpus):
    def scan(*paths):
        line = [BIN / "insitu", "--home", home, "scan", *paths, "--json"]
        done = subprocess.run([sys.executable, "-X", "importtime", *line], capture_output=True)
        return json_lines(done)[-1], b" numba\n" in done.stderr

    alone, among_many = scan(samples.good), scan(*sorted(corpus.rglob("*.pyd")), samples.good)
    assert alone[0]["score"] > 0
    assert (alone, among_many) == ((among_many[0], False), (alone[0], True))


def test_a_slow_command_shows_its_step_on_a_terminal_and_keeps_its_output_clean(home):
    ours, theirs = os.openpty()
    line, env = [BIN / "insitu", "--home", home, "review", "--json"], os.environ | {"TERM": "xterm"}
    done = subprocess.run(line, stdout=subprocess.PIPE, stderr=theirs, env=env)
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert b"Scoring recent files" in shown
    assert json_lines(done) == [{"files": []}]
