"""insitu-vendor extract, on this machine and on a cluster."""

import hashlib
import json
import os
import signal
import socket
import sys
from contextlib import suppress

import numpy as np
import psutil
import pytest

from tests import support
from tests.support import invoke
from vendor_kit.common import cluster
from vendor_kit.common.errors import InsituError
from vendor_kit.features.bulk import FileExtractor, extract_on_cluster
from vendor_kit.features.extract import extract, raw_record
from vendor_kit.features.pool import Limits
from vendor_kit.features.synthetic import synthetic_pe
from vendor_kit.tables.read import read_table

FILES = [synthetic_pe("ordinary", seed) for seed in range(5)]
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    names = ["0.exe", "1\n\x1b[31m.exe", os.fsdecode(b"2\xff.exe"), "3.jsonl", "4.zip"]
    for name, data in zip(names, FILES, strict=True):
        (folder / name).write_bytes(data)
    others = {"cut\x1b[2J": FILES[0][:3000], "mz": b"MZ", "empty": b"", "log.jsonl": b'{"a": 1}'}
    for name, data in others.items():
        (folder / name).write_bytes(data)
    os.mkfifo(folder / "fifo.jsonl")
    return folder


def assert_has_the_files(table):
    assert np.array_equal(table.vectors[:5], [extract(data).vector for data in FILES])
    assert table.sha256[:5].tolist() == [hashlib.sha256(data).hexdigest() for data in FILES]


def test_files_and_the_data_set_make_one_table(folder, tmp_path):
    record = {**raw_record(FILES[0]), "label": 0, "first_submission_date": 86400}
    (folder / "train.jsonl").write_text(json.dumps(record))
    output = tmp_path / "out.parquet"
    done = invoke(
        "insitu-vendor", "extract", folder, "-o", output, "--label", "Malicious", "--json"
    )
    report = json.loads(done.stdout)
    assert (report["rows"], report["skipped"], report["cut"]) == (6, 2, [f"{folder}/cut\x1b[2J"])
    assert [failure["path"] for failure in report["failed"]] == [str(folder / "mz")]
    table = read_table([output])
    assert_has_the_files(table)
    assert table.labels.tolist() == [1, 1, 1, 1, 1, 0]
    assert str(table.seen[5]).startswith("1970-01-02")


def test_text_output_cannot_drive_the_terminal(folder, tmp_path):
    done = invoke("insitu-vendor", "extract", folder, "-o", tmp_path / "out.csv", "--jobs", 1)
    assert "Wrote 5 rows" in done.stdout
    assert r"cut\x1b[2J: Cut short" in done.stderr
    table = read_table([tmp_path / "out.csv"], labelled=False)
    assert_has_the_files(table)
    assert set(table.labels) == {-1}


@pytest.mark.parametrize(
    ("name", "message"),
    [("mz", "No rows were extracted"), ("absent", "No such file"), ("log.jsonl", "line 1")],
)
def test_a_failed_run_leaves_the_old_table(folder, tmp_path, name, message):
    output = tmp_path / "out.csv"
    output.write_text("old")
    assert (
        message in invoke("insitu-vendor", "extract", folder / name, "-o", output, expect=2).stderr
    )
    assert output.read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out.csv"]


def test_a_known_hash_is_not_parsed_again(folder):
    class CountingPool:
        limits, calls = Limits(), 0

        def extract_batch(self, files):
            self.calls += len(files)
            return list(map(extract, files))

    (folder / "copy").write_bytes(FILES[0])
    extractor, paths = FileExtractor(pool := CountingPool()), [folder / "0.exe", folder / "copy"]
    results = extractor.extract(paths) + extractor.extract(paths)
    assert (pool.calls, len({id(result.extraction) for result in results})) == (1, 1)
    assert results[0].extraction.vector[0] == len(FILES[0])


def test_a_cluster_gives_every_row_though_a_worker_is_killed(tmp_path, monkeypatch):
    from distributed import LocalCluster, WorkerPlugin

    class DieAtThirdTask(WorkerPlugin):
        """Its worker then holds finished work, running work and a live parser."""

        def setup(self, worker):
            self.started = 0

        def transition(self, key, start, finish, **_):
            self.started += finish == "executing"
            if self.started == 3:
                with (tmp_path / "killed").open("x") as record:  # fails in every later worker
                    json.dump([child.pid for child in psutil.Process().children()], record)
                os.kill(os.getpid(), signal.SIGKILL)

    files = [synthetic_pe("suspicious", seed) for seed in range(200)]
    (tmp_path / "in").mkdir()
    for number, data in enumerate(files):
        (tmp_path / f"in/{number:03}.exe").write_bytes(data)
    (tmp_path / "in/cut.exe").write_bytes(files[0][:3000])
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as local:
        address = local.scheduler_address
        with local.get_client() as client:
            client.register_plugin(DieAtThirdTask())
        arguments = ("extract", "in", "-o", "out.parquet", "--scheduler", address, "--json")
        report = json.loads(support.vendor(*arguments, cwd=tmp_path).stdout)
        here = os.getpid()
        monkeypatch.setattr(cluster, "version", lambda _: "2" if os.getpid() == here else "1")
        with pytest.raises(InsituError, match="insitu 2"), cluster.cluster_client(address):
            pass
    assert (report["rows"], report["cut"], report["failed"]) == (200, ["in/cut.exe"], [])
    table = read_table([tmp_path / "out.parquet"], labelled=False)
    assert np.array_equal(table.vectors, [extract(data).vector for data in files])
    assert table.path[0] == "in/000.exe"
    [orphan] = json.loads((tmp_path / "killed").read_text())
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(orphan).status() == psutil.STATUS_ZOMBIE


def test_a_scheduler_that_ends_is_a_clear_error(folder, monkeypatch):
    from distributed import LocalCluster

    def paths():
        local.close()
        yield folder / "0.exe"

    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 3)
    with (
        LocalCluster(n_workers=1, processes=False, protocol="tcp", **LOOPBACK) as local,
        pytest.raises(InsituError, match="lost its work"),
        cluster.cluster_client(local.scheduler_address) as client,
    ):
        list(extract_on_cluster(paths(), client, Limits()))


def test_no_scheduler_or_no_dask_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(InsituError, match="No Dask scheduler"), cluster.cluster_client(address):
            pass
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InsituError, match="`dask` extra"), cluster.cluster_client(address):
        pass
