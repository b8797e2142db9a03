"""`insitu scan`: a cold start, the gain from --jobs, and memory on many and on large files."""

import os
import shutil
import statistics
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from agent import Site
from tests import support
from tests.agent.daemon.harness import Daemon
from tests.real_site import corpus_files, main, workplace
from tests.support import BIN, insitu


def write_unseen(folder, files):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for number, data in enumerate(files):
        (folder / f"{number}.exe").write_bytes(data + os.urandom(8))
    return folder


def seconds_for(home, files, *options, repeats=1):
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


def help_seconds(repeats):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        support.run("insitu", "--help")
        times.append(time.perf_counter() - started)
    return round(statistics.median(times), 2)


def against_imports(home, data, repeats):
    """Whole processes, in turn, as multiples of importing the two libraries that a site needs."""
    rounds = []
    for _ in range(repeats):
        unseen = write_unseen(home.parent / "unseen", [data])
        commands = {
            "imports": ["python", "-c", "import numpy, sqlalchemy.orm"],
            "scan": ["insitu", "--home", home, "scan", unseen],
            "status": ["insitu", "--home", home, "status"],
        }
        rounds.append({name: wall_and_cpu(command) for name, command in commands.items()})
    return {
        name: {
            clock: round(statistics.median(r[name][clock] / r["imports"][clock] for r in rounds), 2)
            for clock in ("wall", "cpu")
        }
        for name in ("scan", "status")
    }


def wall_and_cpu(command):
    started, spent = time.perf_counter(), sum(os.times()[2:4])
    support.run(*command, expect=(0, 1))
    return {"wall": time.perf_counter() - started, "cpu": sum(os.times()[2:4]) - spent}


def run(small: bool) -> dict:
    files, repeats = corpus_files(), 1 if small else 5
    typical = sorted(files, key=len)[len(files) // 2]
    many = files[::16] if small else files * 4
    large = max(files, key=len).ljust(200 * 10**6) if not small else b""
    loads = {"one_small_file": ([typical], 1)}
    if not small:
        loads |= {
            "500_small_files": ([typical] * 500, 1),
            "5000_small_files": ([typical] * 5000, 1),
            "one_file_of_200_mb": ([large], 1),
            "four_files_of_200_mb_4_jobs": ([large] * 4, 4),
        }
    with workplace(small) as folder:
        home = folder / "site"
        figures = {"files": len(many), "help_s": help_seconds(repeats)}
        figures["cold_one_file_s"] = seconds_for(home, [typical], repeats=repeats)
        figures["times_the_imports"] = against_imports(home, typical, 2 * repeats - 1)
        for jobs in () if small else (1, 2):
            figures[f"jobs_{jobs}_s"] = seconds_for(home, many, "--jobs", jobs)
        figures["peak_mb"] = {name: peak_mb(home, *load) for name, load in loads.items()}
        with Daemon(home, folder):
            figures["daemon_one_file_s"] = seconds_for(home, [typical], repeats=repeats)
            figures["daemon_s"] = seconds_for(home, many)
        with Site.open(home) as site:
            figures["files_on_record"] = site.status().files
    return figures


def check(figures):
    assert figures["files_on_record"] == figures["files"] + 4
    assert 100 < figures["peak_mb"]["one_small_file"] < 500


if __name__ == "__main__":
    main(run)
