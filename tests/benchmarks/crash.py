"""kill -9 at random moments of labelling, retraining and approval, beside a serving daemon.

After each kill the site is opened anew. Every acknowledged correction must stand, the audit log
must verify, every model must be whole, and the active one must be the last that was acknowledged
or the one under way. Any breach is an AssertionError.
"""

import itertools
import multiprocessing
import os
import random
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial

import httpx

from agent.store import corrections, models
from agent.store.site import Site
from tests.agent.daemon.harness import Daemon, add_candidate, configure, eventually
from tests.real_site import main, workplace
from tests.support import invoke
from vendor_kit.features.synthetic import synthetic_pe


def label(insitu, tell):
    while True:
        digests = [os.urandom(32).hex() for _ in range(5)]
        insitu("label", "malicious", *digests)
        tell(("corrected", digests))


def approve(insitu, tell):
    """Model 0 is active at first."""
    for line, model in itertools.cycle([(["approve", 1], 1), (["rollback"], 0)]):
        tell(("activating", model))
        insitu(*line)
        tell(("activated", model))


def retrain(insitu, tell):
    tell(("retraining", None))
    insitu("retrain", expect=(0, 1))


def victim(work, home, pipe):
    work(partial(invoke, "insitu", "--home", home), pipe.send)


class Trial:
    def __init__(self, folder, stack):
        self.home, self._folder, self._stack = folder / "site", folder, stack
        self.random = random.Random(0)
        self.acknowledged, self.allowed, self.counts = set(), {0}, Counter()
        # Forked with the libraries loaded, so that the kill falls in the work and not in start-up.
        self._processes = multiprocessing.get_context("forkserver")
        self._processes.set_forkserver_preload(["agent.cli.main", "tests.agent.daemon.harness"])
        self.daemon = stack.enter_context(Daemon(self.home, folder))

    def kill_command(self, work, wait):
        ours, theirs = self._processes.Pipe(duplex=False)
        process = self._processes.Process(target=victim, args=(work, self.home, theirs))
        process.start()
        theirs.close()
        heard = [ours.recv()]
        wait(process)
        process.kill()
        process.join()
        assert process.exitcode in (0, -9)
        self.counts[work.__name__ if process.exitcode else "ended before the kill"] += 1
        with ours, suppress(EOFError):
            while True:
                heard.append(ours.recv())
        for word, value in heard:
            if word == "corrected":
                self.acknowledged.update(value)
            elif word != "retraining":
                self.allowed = {value} | (self.allowed if word == "activating" else set())

    def kill_daemon(self):
        """While it scans and takes corrections."""
        before = len(self.acknowledged)

        def client():
            with suppress(httpx.TransportError, RuntimeError):
                while True:
                    self.correct_new_file()

        (thread := threading.Thread(target=client)).start()
        eventually(lambda: len(self.acknowledged) > before)
        self.up_to(0.3)(None)
        self.daemon.process.kill()
        thread.join()
        self.daemon.kill()
        self.counts["daemon"] += 1
        self.daemon = self._stack.enter_context(Daemon(self.home, self._folder))

    def correct_new_file(self):
        data = synthetic_pe("in-house", self.random.getrandbits(32))
        digest = self.daemon.http.post("/v1/scan", content=data).json()["sha256"]
        said = self.daemon.http.post("/v1/corrections", json={"hash": digest, "label": "benign"})
        if said.is_success:
            self.acknowledged.add(digest)

    def up_to(self, seconds):
        return lambda _: time.sleep(self.random.uniform(0, seconds))

    def until_it_stores(self, process):
        """The few milliseconds that matter most, which a kill at any moment would seldom hit."""
        changed = (self.home / "models").stat().st_mtime_ns
        while process.is_alive() and (self.home / "models").stat().st_mtime_ns == changed:
            time.sleep(0.001)
        self.up_to(0.01)(process)

    def check(self):
        with Site.open(self.home) as site, site.database.reading() as connection:
            assert connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
            standing = {correction.sha256 for correction in corrections.matching(connection)}
            assert self.acknowledged <= standing
            for entry in models.entries(connection):
                models.load(site, entry)
            active = models.active_number(connection)
        assert active in self.allowed
        invoke("insitu", "--home", self.home, "log", "verify")
        health = self.daemon.health()
        assert (health["model"], health["problems"]) == (active, [])
        if active:
            invoke("insitu", "--home", self.home, "rollback")
        self.allowed = {0}


def survive(wanted, whole_retrains):
    with workplace(quick=True) as folder, ExitStack() as stack:
        configure(folder / "site")
        with Site.open(folder / "site") as site:
            add_candidate(site)
        trial, seconds = Trial(folder, stack), 0.5
        if whole_retrains:
            started = time.monotonic()
            trial.kill_command(retrain, lambda process: process.join())
            seconds = time.monotonic() - started
            trial.counts.clear()
        retrain_waits = itertools.cycle([trial.up_to(seconds), trial.until_it_stores])
        kills = itertools.cycle(
            [
                lambda: trial.kill_command(label, trial.up_to(0.2)),
                lambda: trial.kill_command(approve, trial.up_to(0.3)),
                lambda: trial.kill_command(retrain, next(retrain_waits)),
                trial.kill_daemon,
            ]
        )
        while trial.counts.total() - trial.counts["ended before the kill"] < wanted:
            next(kills)()
            trial.check()
        if whole_retrains:  # nothing that the kills left behind is in a retrain's way
            invoke("insitu", "--home", trial.home, "retrain", expect=(0, 1))
            trial.check()
        return {"kills": dict(trial.counts), "corrections_checked": len(trial.acknowledged)}


def run(small: bool) -> dict:
    return survive(4 if small else 100, whole_retrains=not small)


def check(figures):
    assert figures["kills"] == {"label": 1, "approve": 1, "retrain": 1, "daemon": 1}
    assert figures["corrections_checked"] >= 10


if __name__ == "__main__":
    main(run)
