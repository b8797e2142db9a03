"""Extraction: speed and parity beside thrember, gain from jobs, start-up and memory.

python -m tests.benchmarks.extract [--small] [--thrember PYTHON] [--peer-seconds N] [FOLDER...]

Each FOLDER is another set of PE files to measure, besides the corpus. thrember takes each set's
files in a seeded random order until its time is spent; the two are compared on those files.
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
            "worker": worker(100 if small else 5000),
            "large_file": large_file((20 if small else 200) * 10**6),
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
    figures = {"ours": speed(paths, seconds)}
    if thrember:
        theirs = peer(thrember, scratch, files=paths, budget=peer_seconds)
        done = len(theirs["seconds"])
        differs = ~np.isclose(vectors[:done], theirs["vectors"], rtol=1e-5, atol=0)
        figures |= {
            "thrember": speed(paths[:done], theirs["seconds"]),
            "times_faster": float(theirs["seconds"].sum() / sum(seconds[:done])),
            "files_that_differ": int(differs.any(axis=1).sum()),
            "but_for_unstable_warnings": int(np.delete(differs, UNSTABLE, 1).any(axis=1).sum()),
        }
    return figures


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--thrember", metavar="PYTHON", help="a Python that has thrember")
    parser.add_argument("--peer-seconds", type=float, default=PEER_SECONDS, help="CPU, for a set")
    print(json.dumps(run(**vars(parser.parse_args())), indent=2))
