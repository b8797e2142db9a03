"""Each listing, search and console page, with 10,000 and with a million files on record.

The records are synthetic: 60 days of even traffic, in which one file in 20 alerts and one in 125 is
corrected. Vectors are those of real, harmless files and of synthetic ones, each used many times.
The two sites take turns, and each figure is the quickest of several tries.
"""

import re
import time
from contextlib import ExitStack, contextmanager
from functools import partial

import httpx
import numpy as np

from agent.scanning.classifier import Classifier
from agent.store import path_index, sightings, vectors
from agent.store.site import Site
from agent.triage.alerts import update_clusters
from tests import support
from tests.agent.daemon.console import console, token
from tests.agent.daemon.harness import correct
from tests.agent.sites import asked
from tests.real_site import corpus_files, main, workplace
from vendor_kit.features.columns import EXTRACTOR_VERSION
from vendor_kit.features.extract import extract
from vendor_kit.features.synthetic import synthetic_pe

_DAYS = 60
_FOLDERS = ("/srv/mail/in", "/var/log/zeek/extract_files", "/srv/proxy/downloads", "/srv/builds")
_STEMS = ("setup", "update", "invoice", "agent", "driver", "viewer", "report", "plugin", "tool")
_RARE = "payroll-export"  # the name of the oldest file alone


def feature_rows(small):
    styles, seeds = ("ordinary", "suspicious", "in-house"), range(20 if small else 200)
    files = [synthetic_pe(style, seed) for style in styles for seed in seeds]
    return np.stack([extract(data).vector for data in files + ([] if small else corpus_files())])


def fill(site, rows, count):
    """Write what scanning would, but in bulk. Returns the files' SHA-256s, oldest first."""
    rng, now = np.random.default_rng(0), time.time()
    times = np.linspace(now - _DAYS * 86400, now - 60, count).tolist()
    names = [rng.bytes(32).hex() for _ in range(count)]
    paths = [f"{_FOLDERS[n % 4]}/{_STEMS[n % 9]}-{n}.exe" for n in range(count)]
    paths[0] = f"{_FOLDERS[0]}/{_RARE}.exe"
    with site.database.writing(durable=False) as connection:
        classifier = Classifier.load(site, connection)
        scored = classifier.score(rows[:, classifier.column_indices])
        alerts = np.arange(count) % 20 == 0
        flagged, passed = (np.flatnonzero(scored.malicious == side) for side in (True, False))
        kinds = np.where(alerts, rng.choice(flagged, count), rng.choice(passed, count))
        said = np.c_[kinds + 1, scored.margins[kinds], alerts]
        run = connection.connection.driver_connection
        run.executemany(
            "INSERT INTO vectors (id, extractor_version, data) VALUES (?, ?, ?)",
            ((n, EXTRACTOR_VERSION, vectors.pack(row)) for n, row in enumerate(rows, 1)),
        )
        run.execute("PRAGMA cache_size = -400000")
        run.executemany(
            "INSERT INTO files (sha256, sha1, md5, path, first_seen, last_seen, vector_id, margin,"
            " awaits_clustering, verdict, model, size, cut) VALUES (?1, substr(?1, 9, 40),"
            " substr(?1, 33), ?2, ?3, ?3, ?4, ?5, ?6, iif(?6, 'malicious', 'benign'), 0, 50000, 0)",
            (
                (name, path.encode(), at, *facts.tolist())
                for name, path, at, facts in zip(names, paths, times, said, strict=True)
            ),
        )
        run.execute(
            "INSERT INTO scans (at, file_id, model, margin, malicious, reliable)"
            " SELECT last_seen, id, 0, margin, awaits_clustering, 1 FROM files"
        )
        run.execute(
            "INSERT INTO sightings (file_id, digest, channel, path, folded, first_seen, last_seen,"
            " scans) SELECT id, id, iif(id % 3, 'watch', 'clamd'), path, CAST(path AS TEXT),"
            " last_seen, last_seen, 1 FROM files"
        )
        sightings.count_scans(connection, zip(times, alerts.tolist(), strict=True))
    correct(site, dict.fromkeys(names[125::125], 0))
    update_clusters(site)
    while path_index.index_next_block(site.database):
        pass
    return names


@contextmanager
def large_site(rows, count):
    """A daemon with a console on such a site, and the files' SHA-256s."""
    with workplace(True) as folder:
        with Site.open(folder / "site") as site:
            names = fill(site, rows, count)
        with console(folder / "site", folder) as daemon:
            yield daemon, names


def _jobs(daemon, client, names, small):
    """Each job by its name, as a function that gives the text of its answer."""
    runner = support.invoke if small else support.run
    largest = max(asked(daemon.home, "alerts")["clusters"], key=lambda c: c["alerts"])["cluster"]

    if not small:
        runner("insitu", "--home", daemon.home, "retrain", expect=(0, 1))

    def get(client, address):
        return client.get(address).raise_for_status().text

    def command(*words):
        return runner("insitu", "--home", daemon.home, *words).stdout

    pages = {
        "overview": "/",
        "alerts": "/alerts",
        "alerts by name": "/alerts?q=invoice",
        "the largest cluster": f"/alerts/{largest}",
        "files": "/files",
        "files by a common name": "/files?q=setup",
        "files by a rare name": f"/files?q={_RARE}",
        "files by an unknown name": "/files?q=nowhere.sys",
        "files by two letters that no name has": "/files?q=zq",
        "files by a common name and verdict": "/files?q=setup&verdict=malicious",
        "files by a name and a verdict that never meet": "/files?q=extract_files&verdict=malicious",
        "files by a name and an hour": "/files?q=setup&since=1h",
        "files by a name and an unused source": "/files?q=setup&source=api",
        "files by a hash's start": f"/files?q={names[1][:10]}",
        "files by verdict, source and time": "/files?verdict=malicious&source=clamd&since=30d",
        "files by an unused source": "/files?source=api",
        "files by a name and a rare verdict": "/files?q=setup&verdict=error",
        "a file": f"/files/{names[20]}",
        "corrections": "/corrections",
        "models": "/models",
        "a model": f"/models/{0 if small else 1}",
    }
    routes = ["/v1/files", f"/v1/files?query={_RARE}", "/v1/alerts", "/v1/models"]
    commands = {
        "files": ["files"],
        "files NAME": ["files", _RARE],
        "alerts": ["alerts"],
        "alerts show": ["alerts", "show", largest],
        "explain": ["explain", f"{_RARE}.exe"],
        "status": ["status"],
        "label list": ["label", "list"],
        "review": ["review", "--list"],
        "drift": ["drift"],
    }
    return (
        {f"page: {name}": partial(get, client, address) for name, address in pages.items()}
        | {f"GET {address}": partial(get, daemon.http, address) for address in routes}
        | {f"insitu {name}": partial(command, *words) for name, words in commands.items()}
    )


def _in_turns(jobs, tries):
    seconds = np.empty((tries, len(jobs)))
    for attempt, side in np.ndindex(seconds.shape):
        started = time.perf_counter()
        answer = jobs[side]()
        seconds[attempt, side] = time.perf_counter() - started
    few, many = seconds.min(axis=0)[[0, -1]].tolist()
    return {
        "ms": [round(1000 * few, 1), round(1000 * many, 1)],
        "ratio": round(many / few, 2),
        "files_named": len(set(re.findall(r"[\w-]+\.exe", answer))),
    }


def run(small: bool) -> dict:
    rows, sites = feature_rows(small), []
    counts = (1000,) if small else (10_000, 1_000_000)
    with ExitStack() as stack:
        for count in counts:
            daemon, names = stack.enter_context(large_site(rows, count))
            client = stack.enter_context(httpx.Client(base_url=daemon.address, timeout=120))
            client.post("/sign-in", data={"token": token(daemon.home)})
            sites.append(_jobs(daemon, client, names, small))
        figures = {
            name: _in_turns(
                [jobs[name] for jobs in sites], 1 if small else 3 if "insitu" in name else 25
            )
            for name in sites[0]
        }
    return {"synthetic files": counts, **figures}


def check(figures):
    named = {name: job["files_named"] for name, job in figures.items() if "ms" in job}
    assert named["page: files"] == named["page: files by a common name"] == 50
    assert named["page: files by a rare name"] == named["page: files by a hash's start"] == 1
    assert named["page: files by an unknown name"] == named["page: files by an unused source"] == 0
    assert named["insitu files NAME"] == 1


if __name__ == "__main__":
    main(run)
