"""`insitu scan`: a cold start, the gain from --jobs, and memory on large files."""

import os
import shutil
import statistics
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.benchmarks.daemon_site import corpus_files, main, workplace
from tests.daemon.harness import Daemon
from tests.support import BIN, insitu


def write_unseen(folder, files):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for number, data in enumerate(files):
        (folder / f"{number}.exe").write_bytes(data + os.urandom(8))
    return folder


def seconds_for(home, files, *options, repeats):
    times = []
    for _ in range(repeats):
        folder = write_unseen(home.parent / "unseen", files)
        started = time.perf_counter()
        insitu(home, "scan", folder, *options, expect=(0, 1))
        times.append(time.perf_counter() - started)
    return round(statistics.median(times), 2)


def peak_mb(home, files, jobs):
    """The sum of each process's own peak, which can only overstate their joint peak."""
    folder = write_unseen(home.parent / "unseen", files)
    command = [BIN / "insitu", "--home", home, "scan", folder, "--jobs", str(jobs)]
    process, peaks = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), {}
    while process.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):
            for member in (process, *process.children()):
                status = Path(f"/proc/{member.pid}/status").read_text()
                peaks[member.pid] = int(status.partition("VmHWM:")[2].split()[0]) * 1024
        time.sleep(0.01)
    assert process.returncode in (0, 1)
    return round(sum(peaks.values()) / 1e6)


def run(small: bool) -> dict:
    files, repeats = corpus_files(), 1 if small else 5
    typical = sorted(files, key=len)[len(files) // 2]
    many = files[::8] if small else files * 8
    large_mb = 20 if small else 200
    large = (
        (max(files, key=len) * 6)[: large_mb * 10**6] if not small else typical.ljust(20 * 10**6)
    )
    with workplace(small) as folder:
        home = folder / "site"
        figures = {
            "files": len(many),
            "cold_one_file_s": seconds_for(home, [typical], repeats=repeats),
        }
        for jobs in (1, 2):
            figures[f"jobs_{jobs}_s"] = seconds_for(
                home, many, "--jobs", jobs, repeats=min(repeats, 3)
            )
        figures["peak_mb"] = {
            "one_small_file": peak_mb(home, [typical], 1),
            f"one_file_of_{large_mb}_mb": peak_mb(home, [large], 1),
            f"eight_files_of_{large_mb}_mb_4_jobs": peak_mb(home, [large] * 8, 4),
        }
        with Daemon(home, folder):
            figures["daemon_one_file_s"] = seconds_for(home, [typical], repeats=repeats)
            figures["daemon_s"] = seconds_for(home, many, repeats=min(repeats, 3))
    return figures


if __name__ == "__main__":
    main(run)
