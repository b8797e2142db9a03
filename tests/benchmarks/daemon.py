"""The daemon's throughput, latency and memory, on real PE files.

A file is made unseen by appending a few bytes. The clients share the cores with the daemon.
"""

import itertools
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from agent.store.files import Digests
from agent.store.site import Site
from tests.agent.daemon.harness import (
    NO_SCHEDULE,
    Daemon,
    configure,
    connect,
    correct,
    eventually,
    instream,
)
from tests.real_site import corpus_files, main, milliseconds, settings_for, workplace
from vendor_kit.features.extract import extract

CLIENTS = 4


def unseen(data):
    return data + os.urandom(8)


def timed_stream(daemon, data):
    request = instream(data)
    started = time.perf_counter()
    reply = daemon.ask(request)
    seconds = time.perf_counter() - started
    assert reply.endswith((b" OK\0", b" FOUND\0")), reply
    return seconds


def throughput(daemon, files):
    started, spent = time.perf_counter(), cpu_seconds(daemon)
    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(lambda data: timed_stream(daemon, data), files))
    figures = rates(files, time.perf_counter() - started)
    return figures | {"cpu_ms_a_file": round(1000 * (cpu_seconds(daemon) - spent) / len(files), 2)}


def bare_ms(files):
    """CPU time a file in this process, for extraction alone and for the three hashes."""
    extract(files[0])
    figures = {}
    for name, work in (("extraction", extract), ("hashes", lambda d: Digests.of_pieces([d]))):
        started = time.process_time()
        for data in files:
            work(data)
        figures[name] = round(1000 * (time.process_time() - started) / len(files), 2)
    return figures


def cpu_seconds(daemon):
    process = psutil.Process(daemon.process.pid)
    return sum(sum(member.cpu_times()[:4]) for member in (process, *process.children()))


def rates(files, seconds):
    return {
        "files_per_s": round(len(files) / seconds),
        "mb_per_s": round(sum(map(len, files)) / seconds / 1e6),
    }


def through_clamdscan(daemon, files):
    folder = daemon.run / "unseen"
    folder.mkdir()
    for number, data in enumerate(files):
        (folder / f"{number}.exe").write_bytes(unseen(data))
    (config := daemon.run / "clamd.conf").write_text(f"LocalSocket {daemon.clamd}\n")
    started = time.perf_counter()
    done = subprocess.run(
        ["clamdscan", "-c", config, "-m", "--fdpass", folder], capture_output=True
    )
    seconds = time.perf_counter() - started
    assert done.returncode in (0, 1), done
    shutil.rmtree(folder)
    return rates(files, seconds)


def timed_http(daemon, requests):
    """By hand, since a client library would cost as much as the answer."""
    times = []
    with connect(daemon.api) as client:
        for line, body in requests:
            head = f"{line} HTTP/1.1\r\nHost: insitu\r\nContent-Length: {len(body)}\r\n\r\n"
            started, reply = time.perf_counter(), b""
            client.sendall(head.encode() + body)
            while not reply.endswith(b"}"):
                reply += client.recv(65536)
            times.append(time.perf_counter() - started)
            assert reply.startswith(b"HTTP/1.1 200"), reply
    return milliseconds(times)


def during_retrain(daemon, files, hashes, most):
    """Corrections set off a scheduled retrain, and one client scans for as long as it runs."""
    with Site.open(daemon.home) as site:
        correct(site, dict.fromkeys(hashes, 0))
    eventually(lambda: "Retraining" in daemon.output)
    times = []
    for data in itertools.islice(itertools.cycle(files), most):
        times.append(timed_stream(daemon, unseen(data)))
        if len(times) % 20 == 0 and not daemon.metric("insitu_retrain_running"):
            assert daemon.metric('insitu_retrains_total{result="finished"}') == 1, daemon.output
            break
    return milliseconds(times)


def resident_mib(daemon):
    process = psutil.Process(daemon.process.pid)
    parsers = sum(child.memory_info().rss for child in process.children())
    return {"daemon": process.memory_info().rss >> 20, "parsers": parsers >> 20}


def memory(daemon, files, scans):
    """Of the smaller files, for time's sake. Every third scan is of an unseen one."""
    files, step = [data for data in files if len(data) < 128 << 10], scans // 10
    source = itertools.cycle(files)
    readings = {}

    def scan(number, data):
        timed_stream(daemon, data if number % 3 else unseen(data))

    for done in range(step, scans + 1, step):
        with ThreadPoolExecutor(CLIENTS) as clients:
            list(clients.map(scan, range(step), source))
        readings[done] = resident_mib(daemon)
    return readings


def run(small: bool) -> dict:
    files = corpus_files()[:: 16 if small else 1]
    with workplace(small) as folder:
        schedule = NO_SCHEDULE | {"after_corrections": 10, "delay_minutes": 0}
        configure(folder / "site", schedule=schedule, **settings_for(small))
        with Daemon(folder / "site", folder) as daemon:
            figures = {"files": len(files), "cores": len(os.sched_getaffinity(0))}
            figures["clamd_unseen"] = milliseconds([timed_stream(daemon, d) for d in files])
            hashes = [event["file"]["hash"]["sha256"] for event in daemon.events()]
            figures["clamd_known"] = milliseconds([timed_stream(daemon, d) for d in files * 3])
            figures["throughput_unseen"] = throughput(daemon, list(map(unseen, files * 3)))
            bare = figures["bare_cpu_ms_a_file"] = bare_ms(files * 3)
            share = bare["extraction"] / figures["throughput_unseen"]["cpu_ms_a_file"]
            figures["share_of_bare_extraction"] = round(share, 2)
            figures["throughput_known"] = throughput(daemon, files * 3)
            figures["clamdscan_unseen"] = through_clamdscan(daemon, files * 3)
            for name, requests in (
                ("http_unseen", [("POST /v1/scan", unseen(data)) for data in files]),
                ("http_known", [("POST /v1/scan", data) for data in files * 3]),
                ("http_look_up", [(f"GET /v1/files/{digest}", b"") for digest in hashes * 3]),
            ):
                figures[name] = timed_http(daemon, requests)
            most = 20 if small else None
            figures["unseen_during_retrain"] = during_retrain(daemon, files, hashes[:100], most)
            idle, busy = figures["clamd_unseen"], figures["unseen_during_retrain"]
            figures["p99_times_idle"] = round(busy["p99_ms"] / idle["p99_ms"], 2)
            figures["errors"] = sum(e["insitu"]["verdict"] == "error" for e in daemon.events())
            figures["distinct_files_logged"] = len(set(hashes))
            figures["resident_mib_after_scans"] = memory(daemon, files, 100 if small else 50_000)
            return figures


def check(figures):
    assert figures["distinct_files_logged"] == figures["files"] > 15
    assert figures["errors"] == 0
    assert figures["unseen_during_retrain"]["count"] == 20
    assert figures["resident_mib_after_scans"]["100"]["daemon"] < 600


if __name__ == "__main__":
    main(run)
