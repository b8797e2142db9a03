"""No file costs more than its own verdict."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from tests.vendor_kit.features.reference import PLAIN, FullParse, full_sample
from vendor_kit.common.errors import InsituError
from vendor_kit.features.builder import PeSpec, build_pe
from vendor_kit.features.extract import extract
from vendor_kit.features.pool import ExtractorPool, Limits
from vendor_kit.features.synthetic import synthetic_pe

GOOD = full_sample()


@pytest.fixture(scope="module")
def slow_file():
    """Overlapping sections leave its vast function table to pefile: seconds, and a gigabyte."""
    data = build_pe(PeSpec(unwind_records=[PLAIN] * 1_000_000))
    pe = FullParse(data=data, fast_load=True)
    pe.sections[0].VirtualAddress, pe.sections[0].Misc_VirtualSize = 0x2000, 1
    pe.sections[0].PointerToRawData = pe.sections[1].PointerToRawData
    return bytes(pe.write())


def workers():
    return [p for p in psutil.Process().children() if "features.worker" in str(p.cmdline())]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True


def start_parsing(pool, threads, data):
    pool.extract(GOOD)
    [worker] = workers()
    idle = worker.memory_info().rss
    result = threads.submit(pool.extract, data)
    wait_until(lambda: worker.memory_info().rss > idle + 2 * len(data))
    return worker, result


def assert_works(pool):
    assert np.array_equal(pool.extract(GOOD).vector, extract(GOOD).vector)


def test_threads_share_at_most_so_many_workers():
    files = [*(synthetic_pe("suspicious", seed) for seed in range(60)), b"MZ", b"", GOOD[:-900]]
    with ExtractorPool(2, Limits()) as pool, ThreadPoolExecutor(8) as threads:
        assert not workers()
        results = list(threads.map(pool.extract, files))
        assert len(workers()) == 2
    assert not workers()
    for result, expected in zip(results, map(extract, files), strict=True):
        assert (result.cut, result.error) == (expected.cut, expected.error)
        assert np.array_equal(result.vector, expected.vector)


def test_a_worker_can_describe_a_file():
    strings = [f"wallet {number // 2}" for number in range(20)] + ["mutex" * 100]
    data = build_pe(PeSpec(imports={"a.dll": ["A"]}, overlay="\0".join(["", *strings]).encode()))
    with ExtractorPool(1, Limits()) as pool:
        record = pool.describe(data)
        assert pool.describe(b"MZ") is None
    assert record["imports"] == {"a.dll": ["A"]}
    assert record["string_examples"]["wallet"] == [f"wallet {number}" for number in range(5)]
    assert record["string_examples"]["mutex"] == ["mutex" * 40]


def test_time_limit(slow_file):
    with ExtractorPool(1, Limits(seconds=1)) as pool:
        assert pool.extract(slow_file).error == "Parsing went over the time limit of 1 s"
        assert not workers()
        assert_works(pool)


def test_only_the_file_at_fault_in_a_batch_is_blamed(slow_file):
    files = [GOOD, b"MZ", slow_file, other := synthetic_pe("ordinary", 1)]
    with ExtractorPool(1, Limits(memory_bytes=64 << 20)) as pool:
        results = pool.extract_batch(files)
    causes = [None, "Broken.Executable", "Limits.Exceeded.MaxMemory", None]
    assert [result.cause for result in results] == causes
    assert np.array_equal(results[0].vector, extract(GOOD).vector)
    assert np.array_equal(results[3].vector, extract(other).vector)


def test_memory_cap_and_size_limit(slow_file):
    with ExtractorPool(1, Limits(max_file_bytes=70 << 20, memory_bytes=64 << 20)) as pool:
        assert "over the size limit" in pool.extract(bytes(71 << 20)).error
        for data in (slow_file, GOOD + bytes(69 << 20)):
            assert pool.extract(data).error == "Parsing went over the memory cap of 64 MiB"
        assert_works(pool)


def test_a_worker_stuck_at_its_memory_cap_is_not_called_slow():
    with ExtractorPool(1, Limits(seconds=2, memory_bytes=64 << 20)) as pool:
        assert_works(pool)
        [worker] = workers()
        worker.suspend()
        worker.rlimit(psutil.RLIMIT_AS, (worker.memory_info().vms,) * 2)
        assert pool.extract(GOOD).error == "Parsing went over the memory cap of 64 MiB"
        assert_works(pool)


def test_a_killed_worker_costs_only_the_file_it_was_parsing(slow_file):
    with ExtractorPool(1, Limits()) as pool, ThreadPoolExecutor() as threads:
        worker, result = start_parsing(pool, threads, slow_file)
        worker.kill()
        assert result.result().error == "The parser's process died (killed)"
        assert_works(pool)
        [idle] = workers()
        idle.send_signal(signal.SIGINT)
        assert_works(pool)
        assert workers() == [idle]
        idle.kill()
        wait_until(lambda: has_ended(idle))
        assert_works(pool)


def test_a_worker_that_grows_is_replaced(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import pefile\n"
        "leaked = []\n"
        "pefile.PE.parse_rich_header = lambda _: leaked.append(b'x' * (80 << 20))"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with ExtractorPool(1, Limits()) as pool:
        assert [(pool.extract(GOOD).error, len(workers())) for _ in range(2)] == [
            (None, 1),
            (None, 0),
        ]


def test_closing_ends_the_calls_in_progress(slow_file):
    with ThreadPoolExecutor() as threads, ExtractorPool(1, Limits()) as pool:
        _, result = start_parsing(pool, threads, slow_file)
    assert result.result().error
    assert pool.extract(GOOD).error
    assert not workers()


def test_a_busy_worker_dies_with_its_parent(slow_file, tmp_path):
    (tmp_path / "slow").write_bytes(slow_file)
    script = """
import sys
from vendor_kit.features.pool import ExtractorPool, Limits
pool = ExtractorPool(1, Limits(seconds=600, memory_bytes=8 << 30))
pool.extract(b"MZ")
print(sorted({"numba", "pefile", "hyperscan"} & sys.modules.keys()), flush=True)
pool.extract(open(sys.argv[1], "rb").read())
"""
    command = [sys.executable, "-c", script, tmp_path / "slow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"[]\n"
        [worker] = psutil.Process(parent.pid).children()
        parent.kill()
    wait_until(lambda: has_ended(worker))


def test_vectors_do_not_depend_on_the_environment(corpus, tmp_path, monkeypatch):
    files = [path.read_bytes() for path in sorted(corpus.rglob("*.dll"))[::6]]
    (tmp_path / "pefile.py").write_text("raise SystemExit('imported from the working directory')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {**os.environ, "PYTHONHASHSEED": "7", "TZ": "XYZ-13"})
    os.environ |= {"LC_ALL": "C", "PYTHONUTF8": "0"}
    with ExtractorPool(1, Limits()) as pool:
        pool.warm()
        for data in files:
            assert np.array_equal(pool.extract(data).vector, extract(data).vector)


def test_a_broken_installation_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    (tmp_path / "hyperscan.py").write_text("raise ImportError('no such library')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with ExtractorPool(1, Limits()) as pool, pytest.raises(InsituError, match="no such library"):
        pool.extract(GOOD)
