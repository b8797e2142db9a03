"""A site in PostgreSQL: its speed beside SQLite, what a verdict costs the server, and kill -9.

The server, the daemons and the clients share this machine. The server syncs to disk as by default.
A real file is made unseen by appending a few bytes. A breach in the kills is an AssertionError.
"""

import itertools
import os
import random
import shutil
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import psutil

from agent.retraining import promotion
from agent.store import corrections, schema
from agent.store.site import Site
from tests import postgres
from tests.agent.daemon.harness import Daemon, add_candidate, configure, count, eventually
from tests.agent.hosts.members import hosts_of, join
from tests.agent.sites import asked
from tests.benchmarks.daemon import CLIENTS, cpu_seconds, timed_stream, unseen
from tests.real_site import corpus_files, main, settings_for, workplace
from vendor_kit.features.synthetic import synthetic_pe


def started(home, quick=True):
    configure(home, **settings_for(quick))
    (run := home.with_name(f"{home.name}-run")).mkdir(exist_ok=True)
    return Daemon(home, run)


def server_cpu(server):
    seconds = 0
    for process in server.processes():
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def stream(daemon, files):
    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(lambda data: timed_stream(daemon, data), files))


def until_recorded(daemon):
    """A look-up waits for the scans before it."""
    daemon.http.get(f"/v1/files/{'0' * 64}")
    eventually(lambda: not daemon.metric("insitu_backlog_scans"), 600)


def rates(server, in_sqlite, on_server, batches):
    """The daemons take turns at the same files. The time includes recording every scan."""
    wall, cpu, of_server = Counter(), Counter(), 0
    for files in batches:
        for daemon in (in_sqlite, on_server):
            before = time.perf_counter(), cpu_seconds(daemon), server_cpu(server)
            stream(daemon, files)
            until_recorded(daemon)
            wall[daemon] += time.perf_counter() - before[0]
            cpu[daemon] += cpu_seconds(daemon) - before[1]
            of_server += (server_cpu(server) - before[2]) * (daemon is on_server)
    scans = sum(map(len, batches))
    return {
        "scans": scans,
        "sqlite_per_s": round(scans / wall[in_sqlite]),
        "postgres_per_s": round(scans / wall[on_server]),
        "share_of_sqlite_rate": round(wall[in_sqlite] / wall[on_server], 2),
        "share_by_cpu_with_server": round(cpu[in_sqlite] / (cpu[on_server] + of_server), 2),
        "daemon_cpu_ms": [round(1000 * cpu[d] / scans, 3) for d in (in_sqlite, on_server)],
        "server_cpu_ms": round(1000 * of_server / scans, 3),
    }


def catching_up(server, daemon, files):
    """Hosts write in turns, so this rate is also the most that all of a site's hosts can record."""
    server.kill()
    stream(daemon, files)
    eventually(lambda: daemon.metric("insitu_backlog_scans") == len(files))
    server.start()
    eventually(lambda: daemon.metric("insitu_backlog_scans") < len(files))
    began, left = time.perf_counter(), daemon.metric("insitu_backlog_scans")
    until_recorded(daemon)
    return round(left / (time.perf_counter() - began))


def speed(server, folder, small):
    files = corpus_files()[:: 32 if small else 1]
    rounds, repeats = (1, 1) if small else (6, 4)
    homes = [shutil.copytree(folder / "site", folder / name) for name in ("in-sqlite", "on-server")]
    postgres.move_to(server, homes[1])
    with started(homes[0], small) as in_sqlite, started(homes[1], small) as on_server:
        both = server, in_sqlite, on_server
        rates(*both, [files])
        figures = {
            "known": rates(*both, [files * repeats] * rounds),
            "unseen": rates(*both, [list(map(unseen, files * 2)) for _ in range(rounds)]),
        }
        if not small:
            little = [data for data in files if len(data) < 64 << 10]
            little = list(itertools.islice(itertools.cycle(little), 8000))
            figures["known"]["caught_up_per_s"] = catching_up(server, on_server, little)
            new = list(map(unseen, little))
            figures["unseen"]["caught_up_per_s"] = catching_up(server, on_server, new)
            before = server_cpu(server)
            time.sleep(20)
            figures["idle_server_cpu_ms_a_second"] = round((server_cpu(server) - before) * 50, 1)
            figures["connections"] = server.sql(
                "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'insitu'"
            )[0][0]
    with Site.open(homes[0]) as one, Site.open(homes[1]) as other:
        recorded = [count(site, schema.scans) for site in (one, other)]
    figures["scans_missing"] = recorded[0] + 16_000 * (not small) - recorded[1]
    return figures


class Trial:
    """Three daemons, each with a client that scans new files and corrects every fourth."""

    def __init__(self, server, first, stack):
        self.server, self.first, self._stack = server, first, stack
        self.homes = [first, join(first, "standby", "--admin"), join(first, "gateway")]
        self.daemons = [started(home) for home in self.homes]
        for daemon in self.daemons:
            stack.enter_context(daemon)
        self.random, self.counts, self.acknowledged = random.Random(0), Counter(), set()
        self.stop = threading.Event()

    def client(self, place):
        for number in itertools.count():
            if self.stop.wait(0.02):
                return
            http = self.daemons[place].http
            with suppress(httpx.TransportError, RuntimeError):  # its daemon was killed
                scanned = http.post(
                    "/v1/scan", content=synthetic_pe("in-house", 3 * number + place)
                )
                assert scanned.json().get("verdict") in ("benign", "malicious"), scanned.text
                self.counts["verdicts"] += 1
                if number % 4 == 0:
                    digest = scanned.json()["sha256"]
                    said = http.post("/v1/corrections", json={"hash": digest, "label": "benign"})
                    assert said.status_code in (200, 503), said.text
                    self.counts["refused"] += not said.is_success
                    self.acknowledged.update([digest] * said.is_success)

    def seconds_until(self, holds):
        began = time.perf_counter()
        for daemon in self.daemons:
            eventually(lambda: holds(daemon))  # noqa: B023
        return time.perf_counter() - began

    def spreading(self, times):
        """From a change's acknowledgement until every daemon's verdicts show it."""
        seconds = {"correction": [], "approval": [], "rollback": []}
        with Site.open(self.first) as site:
            for number in range(times):
                data = synthetic_pe("in-house", 2**31 + number)

                def shows(key, value, data=data):
                    return lambda d: d.http.post("/v1/scan", content=data).json()[key] == value

                http = self.daemons[number % 3].http
                digest = http.post("/v1/scan", content=data).json()["sha256"]
                http.post("/v1/corrections", json={"hash": digest, "label": "malicious"})
                seconds["correction"].append(self.seconds_until(shows("source", "correction")))
                promotion.approve(site, model := add_candidate(site), "admin")
                seconds["approval"].append(self.seconds_until(shows("model", model)))
                promotion.rollback(site, "admin")
                seconds["rollback"].append(self.seconds_until(shows("model", 0)))
        return {
            change: {"median": round(statistics.median(each), 2), "most": round(max(each), 2)}
            for change, each in seconds.items()
        }

    def kill(self, number):
        """Every other one is the server's, and comes once corrections are being taken again."""
        before = len(self.acknowledged)
        eventually(lambda: len(self.acknowledged) > before + 2)
        time.sleep(self.random.uniform(0, 0.3))
        if number % 2 == 0:
            self.server.kill()
            verdicts = self.counts["verdicts"]
            eventually(lambda: self.counts["verdicts"] > verdicts + 10)
            self.server.start()
            self.counts["server_kills"] += 1
        else:
            self.daemons[place := number // 2 % 3].kill()
            self.daemons[place] = self._stack.enter_context(started(self.homes[place]))
            self.counts["daemon_kills"] += 1
        assert sum(d.metric("insitu_runs_schedule") for d in self.daemons) <= 1

    def takeover_seconds(self):
        def scheduling():
            return [d for d in self.daemons[:2] if d.metric("insitu_runs_schedule")]

        (leader,) = eventually(scheduling)
        leader.kill()
        self.daemons.remove(leader)
        began = time.perf_counter()
        eventually(lambda: self.daemons[0].metric("insitu_runs_schedule"))
        return round(time.perf_counter() - began, 1)

    def lost(self):
        """Acknowledged corrections that the site, or any host's replica, lacks."""
        missing = set()
        for home in self.homes:
            with Site.open(home) as site:
                for database in (site.database, site.local):
                    with database.reading() as connection:
                        standing = {said.sha256 for said in corrections.matching(connection)}
                    missing |= self.acknowledged - standing
        return len(missing)


def kills(server, folder, small):
    with ExitStack() as stack:
        trial = Trial(server, postgres.move_to(server, folder / "site"), stack)
        with ThreadPoolExecutor(3) as threads:
            clients = [threads.submit(trial.client, place) for place in range(3)]
            try:
                figures = {"seconds_until_in_force": trial.spreading(1 if small else 12)}
                for number in range(2 if small else 50):
                    trial.kill(number)
            finally:
                trial.stop.set()
                for client in clients:
                    client.result()
        for daemon in trial.daemons:
            eventually(lambda: daemon.health()["problems"] == [])  # noqa: B023
            until_recorded(daemon)
        figures["hosts_up"] = sum(h["state"] == "up" for h in hosts_of(trial.first).values())
        if not small:
            figures["takeover_seconds"] = trial.takeover_seconds()
    return figures | {
        **trial.counts,
        "acknowledged": len(trial.acknowledged),
        "lost": trial.lost(),
        "chain_intact": asked(trial.first, "log", "verify")["intact"],
    }


def run(small: bool) -> dict:
    with workplace(quick=True) as folder, postgres.Server(durable=True) as server:
        figures = {"cores": len(os.sched_getaffinity(0)), "speed": speed(server, folder, small)}
        figures["kills"] = kills(server, folder, small)
        figures["load"] = round(os.getloadavg()[1], 1)
    check(figures)
    return figures


def check(figures):
    killed = figures["kills"]
    assert figures["speed"]["scans_missing"] == 0
    assert (killed["lost"], killed["chain_intact"], killed["hosts_up"]) == (0, True, 3)
    assert killed["server_kills"] == killed["daemon_kills"] > 0
    assert killed["acknowledged"] > 5


if __name__ == "__main__":
    main(run)
