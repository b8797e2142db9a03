"""The write-ahead log's peak while a daemon expires most of a site with many corrections.

The records are synthetic, as in `large_site`. An analyst makes a correction every 4 s meanwhile.
"""

import os
import time
from functools import partial

import numpy as np

from agent.store.site import Site
from tests.agent.daemon.harness import Daemon, configure, correct
from tests.benchmarks.large_site import database_mib, fill, schedule_facts, timed
from tests.real_site import main, workplace
from vendor_kit.features.extract import extract
from vendor_kit.features.synthetic import synthetic_pe


def run(small: bool) -> dict:
    scans, corrected = (2000, 100) if small else (1_600_000, 205_000)
    rows = np.stack([extract(synthetic_pe("ordinary", seed)).vector for seed in range(20)])
    with workplace(quick=True) as folder, Site.open(folder / "site") as site:
        correct(site, dict.fromkeys(fill(site, rows, scans)[-corrected:], 0))
        site.database.close()  # which empties the log
        figures = {
            "corrections": corrected,
            "database_mib_before": database_mib(site),
            "the schedule's facts": timed(partial(schedule_facts, site)),
        }
        configure(site.home, retention={"days": 45})
        peak, waits, unchanged, size = 0, [], 0, 0
        with Daemon(site.home, folder) as daemon:
            started = time.monotonic()
            while unchanged < (1 if small else 5):
                asked = time.monotonic()
                said = {"hash": os.urandom(32).hex(), "label": "malicious"}
                daemon.http.post("/v1/corrections", json=said).raise_for_status()
                waits.append(time.monotonic() - asked)
                for _ in range(2 if small else 40):
                    peak = max(peak, (site.home / "site.db-wal").stat().st_size)
                    time.sleep(0.1)
                before, size = size, database_mib(site)
                unchanged = unchanged + 1 if size == before else 0
            return figures | {
                "database_mib_after": size,
                "problems": daemon.health()["problems"],
                "seconds": round(time.monotonic() - started),
                "peak_log_mib": peak >> 20,
                "slowest_correction_s": round(max(waits), 2),
            }


def check(figures):
    assert figures["problems"] == []
    assert figures["database_mib_after"] <= figures["database_mib_before"]
    assert figures["peak_log_mib"] < 16


if __name__ == "__main__":
    main(run)
