"""The site's commands with 100,000 and with a million scan records.

The records are synthetic: 90 days of even traffic, four scans a file and a correction for every
500 scans. Vectors are those of real, harmless files and of synthetic ones, each used many times.
"""

import os
import resource
import threading
import time
from functools import partial

import numpy as np

from agent.daemon.schedule import due as schedule
from agent.retraining import inputs
from agent.scanning.classifier import Classifier
from agent.store import corrections, files, vectors
from agent.store.retention import Expiry
from agent.store.settings import RetentionSettings
from agent.store.site import Site
from tests import support
from tests.agent.daemon.harness import correct
from tests.real_site import corpus_files, main, workplace
from vendor_kit.features.columns import EXTRACTOR_VERSION
from vendor_kit.features.extract import extract
from vendor_kit.features.synthetic import synthetic_pe

DAYS = 90
SCANS_A_FILE = 4


def fill(site, rows, scans):
    """Returns the files' SHA-256s, oldest first."""
    rng, count, now = np.random.default_rng(0), scans // SCANS_A_FILE, time.time()
    kinds = rng.integers(len(rows), size=count)
    first = np.linspace(now - DAYS * 86400, now - 3600, count)
    times = first[:, None] + np.sort(rng.uniform(0, 3600, (count, SCANS_A_FILE)))
    names = [rng.bytes(32).hex() for _ in range(count)]
    packed = list(map(vectors.pack, rows))
    with site.database.writing(durable=False) as connection:
        scored = (classifier := Classifier.load(site, connection)).score(
            rows[:, classifier.column_indices]
        )
        said = np.c_[scored.margins, scored.malicious, scored.trust.reliable].tolist()
        add = connection.connection.driver_connection.executemany
        add(
            "INSERT INTO vectors (id, extractor_version, data) VALUES (?, ?, ?)",
            ((n + 1, EXTRACTOR_VERSION, packed[kind]) for n, kind in enumerate(kinds)),
        )
        add(
            "INSERT INTO files (id, vector_id, sha256, sha1, md5, path, first_seen, last_seen,"
            " size, cut) VALUES (?, ?, ?, ?, ?, ?, ?, ?, 50000, 0)",
            (
                (n + 1, n + 1, name, name[:40], name[32:], b"/in/%d.exe" % n, *times[n, [0, -1]])
                for n, name in enumerate(names)
            ),
        )
        add(
            "INSERT INTO scans (at, file_id, model, margin, malicious, reliable)"
            " VALUES (?, ?, 0, ?, ?, ?)",
            (
                (times.flat[n], (file := n // SCANS_A_FILE) + 1, *said[kinds[file]])
                for n in np.argsort(times, axis=None).tolist()
            ),
        )
    correct(site, dict.fromkeys(names[:: 500 // SCANS_A_FILE], 0))
    return names


def timed(work):
    def cpu():
        used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in used)

    started, spent = time.perf_counter(), cpu()
    work()
    return {"s": round(time.perf_counter() - started, 2), "cpu_s": round(cpu() - spent, 2)}


def retrain_inputs(site):
    with site.database.reading() as connection:
        columns = Classifier.load(site, connection).model.columns
        inputs.local_rows(connection, corrections.trainable(connection), columns)
        recent = files.recent(
            connection, site.settings.retrain.recent_days, inputs.MOST_RECENT_SCANS
        )
        inputs.local_rows(connection, recent, columns)


def schedule_facts(site):
    with site.database.reading() as connection:
        schedule.read_facts(connection)


def database_mib(site):
    return site.database.used_bytes() >> 20


def expiry(site, **settings):
    return Expiry(site.database, RetentionSettings(**settings), threading.Event())


def measure(rows, scans, small):
    """Each command is a process, start-up included; in the small run, a call."""
    with workplace(small) as folder, Site.open(folder / "site") as site:
        names = fill(site, rows, scans)
        (sample := folder / "new.exe").write_bytes(synthetic_pe("ordinary", 0) + os.urandom(8))
        insitu = partial(support.invoke if small else support.run, "insitu", "--home", site.home)
        figures = {"files": len(names), "database_mib": database_mib(site)}
        for name, line in {
            "scan": ["scan", sample],
            "status": ["status"],
            "label": ["label", "benign", names[-2]],
            "label list": ["label", "list"],
            "review": ["review"],
            "drift": ["drift"],
            "explain": ["explain", names[-3]],
            "log": ["log"],
            "log verify": ["log", "verify"],
            "models": ["models"],
            "backup": ["backup", folder / "backup"],
        }.items():
            figures[name] = timed(partial(insitu, *line, expect=(0, 1)))
        figures["a retrain's inputs"] = timed(partial(retrain_inputs, site))
        figures["the schedule's facts"] = timed(partial(schedule_facts, site))
        by_age = partial(expiry(site, days=DAYS * 2 / 3).by_age, time.time())
        figures["expire a third by age"] = timed(by_age)
        figures["expire when nothing is due"] = timed(by_age)
        cap = max(database_mib(site) * 9 // 10, 1)
        figures["expire a tenth by size"] = timed(expiry(site, max_mib=cap).by_size)
        assert database_mib(site) <= cap
        return figures


def run(small: bool) -> dict:
    styles, seeds = ("ordinary", "suspicious", "in-house"), range(20 if small else 600)
    files = [synthetic_pe(style, seed) for style in styles for seed in seeds]
    rows = np.stack([extract(data).vector for data in files + ([] if small else corpus_files())])
    sizes = (4000,) if small else (100_000, 1_000_000)
    return {f"{scans} synthetic scans": measure(rows, scans, small) for scans in sizes}


if __name__ == "__main__":
    main(run)
