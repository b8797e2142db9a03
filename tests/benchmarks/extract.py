"""Extraction: speed and parity beside thrember, gain from jobs, start-up and memory.

python -m tests.benchmarks.extract [--small] [--thrember PYTHON] [--peer-seconds N] [FOLDER...]

Each FOLDER is another set of PE files to measure, besides the corpus. The peer takes each set's
files in a seeded random order until its time is spent; the two are compared on those files. Without
--thrember, the peer is the tests' plain version of the format, which does most of thrember's work.
"""

import argparse
import gzip
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from random import Random

import numpy as np
import psutil

from tests import support
from tests.vendor_kit.features import reference
from vendor_kit.features.builder import PeSpec, build_pe
from vendor_kit.features.bulk import extract_locally
from vendor_kit.features.columns import COLUMNS
from vendor_kit.features.extract import extract
from vendor_kit.features.pool import ExtractorPool, Limits
from vendor_kit.features.samples import walk
from vendor_kit.features.synthetic import synthetic_pe
from vendor_kit.tables.ember2024 import read_ember2024

PEER_SECONDS = 100
# thrember's choice among these depends on its hash seed.
UNSTABLE = [COLUMNS.index(f"pefilewarnings.{name}") for name in (11, 12, 84, 85, 86, "count")]


def run(small, thrember=None, folders=(), peer_seconds=PEER_SECONDS):
    peer_seconds = 1 if small else peer_seconds
    sets = {"corpus": support.pe_corpus(), **{folder.name: folder for folder in folders}}
    files = {name: list(walk([folder]))[:: 16 if small else 1] for name, folder in sets.items()}
    with tempfile.TemporaryDirectory() as scratch:
        return {
            "one_core": {
                name: one_core(each, thrember, peer_seconds, Path(scratch))
                for name, each in files.items()
            },
            "data_set": data_set(200 if small else 10_000, thrember, Path(scratch)),
            "jobs": jobs(files["corpus"], 1 if small else 8, Path(scratch)),
            "worker": worker(2000 if small else 5000),
            "large_file": large_file((50 if small else 200) * 10**6),
        }


def peer(thrember, scratch, **job):
    (scratch / "job.json").write_text(json.dumps(job, default=str))
    script = Path(__file__).with_name("extract_peer.py")
    command = [thrember, "-P", script, scratch / "job.json", scratch / "peer.npz"]
    subprocess.run(command, check=True, capture_output=True)
    return dict(np.load(scratch / "peer.npz"))


def one_core(paths, thrember, peer_seconds, scratch):
    """CPU time from bytes to vector, once the kernels are loaded."""
    for seed in range(10):
        extract(synthetic_pe("ordinary", seed))
    paths = Random(0).sample(paths, len(paths))
    vectors, seconds = np.full((len(paths), len(COLUMNS)), np.nan), []
    for row, path in enumerate(paths):
        data = path.read_bytes()
        start = time.process_time()
        vectors[row] = extract(data).vector
        seconds.append(time.process_time() - start)
    if thrember:
        theirs = peer(thrember, scratch, files=paths, budget=peer_seconds)
        differs = ~np.isclose(vectors[: len(theirs["seconds"])], theirs["vectors"], 1e-5, 0)
        parity = {
            "files_that_differ": int(differs.any(axis=1).sum()),
            "but_for_unstable_warnings": int(np.delete(differs, UNSTABLE, 1).any(axis=1).sum()),
        }
    else:
        theirs, parity = {"seconds": plain_seconds(paths, peer_seconds)}, {}
    done = len(theirs["seconds"])
    ratio = float(np.sum(theirs["seconds"]) / sum(seconds[:done]))
    command = command_seconds(paths, scratch)
    return parity | {
        "ours": speed(paths, seconds) | {"vectors": int(np.isfinite(vectors).all(axis=1).sum())},
        "thrember" if thrember else "plain": speed(paths[:done], theirs["seconds"]),
        "times_faster": ratio,
        "command_cpu_seconds": command,
        "command_times_faster": ratio * sum(seconds) / command,
    }


def plain_seconds(paths, budget):
    """A full pefile parse, each pattern on each string, and NumPy's windows. No signatures."""
    seconds = []
    for path in paths:
        data, start = path.read_bytes(), time.process_time()
        for section in reference.FullParse(data=data).sections:
            section.get_entropy()
        reference.string_facts(data)
        reference.byte_entropy(data)
        seconds.append(time.process_time() - start)
        if sum(seconds) > budget:
            break
    return seconds


def command_seconds(paths, scratch):
    """CPU time of the whole command and its one worker: start, hashes, parsing and the table."""
    before = sum(os.times()[2:4])
    support.vendor("extract", *paths, "-o", scratch / "files.parquet", "--jobs", 1)
    return sum(os.times()[2:4]) - before


def speed(paths, seconds):
    megabytes = sum(path.stat().st_size for path in paths) / 1e6
    return {
        "files": len(paths),
        "megabytes": megabytes,
        "megabytes_a_second": megabytes / float(np.sum(seconds)),
        "median_ms": 1000 * float(np.median(seconds)),
    }


def data_set(count, thrember, scratch):
    """CPU time from JSON Lines to vectors. The 40 shared records are repeated."""
    lines = gzip.decompress((support.SHARED / "data/ember3/raw-records.jsonl.gz").read_bytes())
    lines = lines.replace(b"}\n", b', "label": 0, "file_type": "Win32"}\n')
    folder = scratch / "set"
    folder.mkdir()
    (folder / "train.jsonl").write_bytes(lines * (count // 40))
    for name in ("test.jsonl", "challenge.jsonl"):  # thrember insists on them
        (folder / name).write_bytes(lines.splitlines()[0])
    list(read_ember2024(folder / "test.jsonl"))
    start = time.process_time()
    rows = sum(map(len, read_ember2024(folder / "train.jsonl")))
    ours = time.process_time() - start
    start = time.perf_counter()
    support.vendor("extract", folder / "train.jsonl", "-o", scratch / "set.parquet")
    figures = {"rows": rows, "cpu_seconds": ours, "command_seconds": time.perf_counter() - start}
    if thrember:
        theirs = peer(thrember, scratch, data_set=folder)
        figures |= {
            "thrember_cpu_seconds": float(theirs["cpu_seconds"]),
            "thrember_seconds": float(theirs["seconds"]),
            "times_less_cpu": float(theirs["cpu_seconds"]) / ours,
        }
    return figures


def jobs(paths, copies, scratch):
    """Wall time from paths to vectors, start-up included. Copies differ, so that each is parsed."""
    distinct = [scratch / f"{number}.exe" for number in range(copies * len(paths))]
    for number, path in enumerate(distinct):
        path.write_bytes(paths[number % len(paths)].read_bytes() + str(number).encode())
    seconds = {}
    for count in sorted({1, len(os.sched_getaffinity(0))}):
        start = time.perf_counter()
        list(extract_locally(distinct, count, Limits()))
        seconds[count] = time.perf_counter() - start
    return {"files": len(distinct), "seconds_by_jobs": seconds}


def worker(scans):
    files = [synthetic_pe("suspicious", seed) for seed in range(scans)]
    start = time.perf_counter()
    with ExtractorPool(1, Limits()) as pool:
        pool.extract(files[0])
        figures = {"first_file_seconds": time.perf_counter() - start, "synthetic_scans": scans}
        process = worker_process()
        before, start = process.memory_info().rss, time.perf_counter()
        for data in files:
            pool.extract(data)
        return figures | {
            "ms_a_scan": 1000 * (time.perf_counter() - start) / scans,
            "idle_megabytes": before / 1e6,
            "growth_megabytes": (process.memory_info().rss - before) / 1e6,
        }


def large_file(size):
    """The caller's copy plus the worker's peak above idle. All text is the worst case."""
    text = Random(0).randbytes(size // 2).hex().encode()
    data = build_pe(PeSpec(overlay=text))
    with ExtractorPool(1, Limits()) as pool:
        pool.extract(build_pe(PeSpec()))
        process = worker_process()
        idle, start = process.memory_info().rss, time.perf_counter()
        error = pool.extract(data).error
        seconds = time.perf_counter() - start
        status = Path(f"/proc/{process.pid}/status").read_text()
    peak = 1024 * int(status.split("VmHWM:")[1].split()[0])
    return {
        "megabytes": size / 1e6,
        "error": error,
        "seconds": seconds,
        "times_its_size": (len(data) + peak - idle) / len(data),
    }


def worker_process():
    [process] = [p for p in psutil.Process().children() if "features.worker" in str(p.cmdline())]
    return process


def check(figures):
    corpus = figures["one_core"]["corpus"]
    assert corpus["ours"]["vectors"] == corpus["ours"]["files"] > 15
    assert figures["data_set"]["rows"] == 200
    assert figures["worker"]["growth_megabytes"] < 10
    assert figures["large_file"]["error"] is None
    assert figures["large_file"]["times_its_size"] < 2.5


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--thrember", metavar="PYTHON", help="a Python that has thrember")
    parser.add_argument("--peer-seconds", type=float, default=PEER_SECONDS, help="CPU, for a set")
    print(json.dumps(run(**vars(parser.parse_args())), indent=2))
