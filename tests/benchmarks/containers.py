"""Containers through the daemon: a zip against its files, documents, and refusals."""

import io
import os
import statistics
import subprocess
import time
import zipfile
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.agent.daemon.harness import Daemon, configure
from tests.agent.scanning import makers
from tests.agent.scanning.tools import ask
from tests.benchmarks.scan import write_unseen
from tests.real_site import corpus_files, main, settings_for, workplace
from tests.support import BIN


def timed(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def scan(home, path, codes=(0, 1)):
    done = subprocess.run([BIN / "insitu", "--home", home, "scan", path], capture_output=True)
    assert done.returncode in codes, done


def unzip(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist():
            archive.read(member)


def zip_against_its_files(home, files, repeats):
    """The three are timed in turn, and no file was seen before."""
    rounds = []
    for _ in range(repeats):
        data = makers.zipped({f"{n}.exe": file + os.urandom(8) for n, file in enumerate(files)})
        (path := home.parent / "corpus.zip").write_bytes(data)
        folder = write_unseen(home.parent / "unseen", files)
        rounds.append((timed(scan, home, folder), timed(unzip, data), timed(scan, home, path)))
    names = "files_s", "unpacking_s", "zip_s"
    figures = dict(zip(names, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    figures["ratio"] = statistics.median(whole / (a + b) for a, b, whole in rounds)
    return {name: round(value, 2) for name, value in figures.items()}


def documents_ms(daemon, repeats):
    photo = os.urandom(1 << 20)
    documents = {
        "text": b"Hello, world.\n" * 1000,
        "pdf_1_mb": makers.pdf() + photo,
        "docx": makers.docx(),
        "mail": makers.HEADERS + b"\nHello, world.\n" * 100,
        "mail_with_1_mb": makers.mail(photo),
    }
    figures = {}
    for name, data in documents.items():
        assert ask(daemon.clamd, data) == "OK"
        times = [timed(ask, daemon.clamd, data) for _ in range(repeats)]
        figures[name] = round(1000 * statistics.median(times), 1)
    return figures


def refusals_s(daemon):
    bombs = {
        "20_gb_in_gzip_twice": makers.gzipped(makers.zeros(20_000)),
        "stated_2_gb": makers.directory_says(b"a", file_size=2 << 30),
        "a_million_members": makers.gzipped(makers.tarred({"a": b""})[:512] * 1_000_000),
        "100_deep": makers.nested(b"a", 100),
    }
    figures = {}
    for name, data in bombs.items():
        started = time.perf_counter()
        assert ask(daemon.clamd, data).startswith("Heuristics.Limits.Exceeded.")
        figures[name] = round(time.perf_counter() - started, 2)
    return figures


def unpacker_peak_mb(daemon):
    children = psutil.Process(daemon.process.pid).children()
    pids = [child.pid for child in children if "containers.worker" in str(child.cmdline())]
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) // 1000


def run(small: bool) -> dict:
    files = corpus_files()[:: 40 if small else 1]
    with workplace(quick=True) as folder, ExitStack() as stack:
        configure(folder / "site", **settings_for(small))
        daemon = stack.enter_context(Daemon(folder / "site", folder))
        figures = {"files": len(files), "documents_ms": documents_ms(daemon, 3 if small else 100)}
        if not small:
            figures["refusals_s"] = refusals_s(daemon)
        figures["unpacker_peak_mb"] = unpacker_peak_mb(daemon)
        figures["corpus"] = zip_against_its_files(daemon.home, files, 1 if small else 3)
        figures["members_logged"] = len(daemon.events()[-1]["insitu"]["members"])
    return figures


def check(figures):
    assert figures["members_logged"] == figures["files"] > 5
    assert figures["unpacker_peak_mb"] < 200


if __name__ == "__main__":
    main(run)
