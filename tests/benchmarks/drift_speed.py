"""p-values, the pool, and `insitu review` and `insitu drift` at a site with a year of scans."""

import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse

from agent.kits.install import create_site
from agent.reports.drift import drift_state, site_drift
from agent.scanning.table_scores import score_table
from agent.store.site import Site
from agent.triage.review import review_list
from tests.android import android
from vendor_kit.common.progress import silent
from vendor_kit.evaluation import pool
from vendor_kit.kit.build import BuildRequest, build_kit
from vendor_kit.kit.keys import generate_keys, read_public_key, read_vendor_key
from vendor_kit.monitoring.conformal import Conformal
from vendor_kit.tables.write import TableWriter


def timed(work):
    """CPU seconds, and the result."""
    started = time.process_time()
    result = work()
    return round(time.process_time() - started, 3), result


def p_values(verdicts, calibration):
    """On synthetic margins."""
    random = np.random.default_rng(0)
    labels = (random.random(calibration) < 0.1).astype(np.int8)
    bag, margins = random.normal(6.0 * labels - 3, 1.5), random.normal(-2, 3, verdicts)
    fitting, conformal = timed(lambda: Conformal.fit(bag, labels, 0.0))
    return {
        "verdicts": verdicts,
        "calibration_rows": calibration,
        "cutoff_search_s": fitting,
        "p_values_s": timed(lambda: conformal.assess(margins))[0],
    }


def pool_rows_per_second(training, later, rules):
    """From dense rows. Evolving is classifying, and learning from the vote."""

    def learn(rows):
        present = sparse.csr_array(rows.vectors > 0)
        return pool.Pool(present.__getitem__, rows.labels, rules, np.random.default_rng(0))

    def evolve(learners, rows):
        return learners.classify(sparse.csr_array(rows.vectors > 0))

    evolve(learn(training), later.take(slice(10)))  # loads the compiled code
    learning, learners = timed(lambda: learn(training))
    evolving, _ = timed(lambda: evolve(learners, later))
    return {"labelled": round(len(training) / learning), "evolving": round(len(later) / evolving)}


def at_a_site(training, later):
    random = np.random.default_rng(0)
    ago = random.integers(365 * 86400, size=len(later))
    names = np.array([f"{number:064x}" for number in range(len(later))], object)
    traffic = replace(later, sha256=names, seen=np.datetime64("now") - np.sort(ago)[::-1])
    with tempfile.TemporaryDirectory(prefix="insitu-") as name:
        folder = Path(name)
        generate_keys(folder)
        build_kit(BuildRequest(read_vendor_key(folder / "vendor.key"), folder / "kit"), [training])
        trusted = read_public_key(folder / "vendor.pub")
        create_site(folder / "site", folder / "kit", trusted, None, "admin")
        with TableWriter(folder / "in.parquet") as writer:
            writer.write(traffic)
        with Site.open(folder / "site") as site:
            score_table(site, folder / "in.parquet", folder / "out.parquet", None, True, silent)
            review_list(site, 1)  # loads the compiled code
            with site.database.reading() as connection:
                state, _ = timed(lambda: drift_state(connection))
            reviewing, picks = timed(lambda: review_list(site, 100, days=366))
            assessing, drift = timed(lambda: site_drift(site))
            return {
                "files": len(later),
                "files_in_weeks": sum(week.files for week in drift.weeks),
                "distinct_picks": len({pick.sha256 for pick in picks}),
                "review_100_s": reviewing,
                "drift_s": assessing,
                "state_for_status_s": state,
            }


def run(small: bool) -> dict:
    table = android(small)
    first = table.seen == table.seen.min()
    training, later = table.take(first), table.take(~first)
    return {
        "conformal": p_values(10_000, 1000) if small else p_values(1_000_000, 100_000),
        "pool_rows_per_s": {
            "published": pool_rows_per_second(training, later, pool.PUBLISHED),
            "fixed": pool_rows_per_second(training, later, pool.FIXED),
        },
        "site": at_a_site(training, later.take(slice(500 if small else 50_000))),
    }


def check(figures):
    assert (figures["site"]["files_in_weeks"], figures["site"]["distinct_picks"]) == (500, 100)


if __name__ == "__main__":
    print(json.dumps(run(small=False), indent=2))
