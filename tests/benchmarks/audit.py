"""`insitu-vendor audit` on synthetic reports about real kits, and `insitu report`."""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

from agent.kits.install import create_site
from tests import support
from tests.audit.fleet import Fleet
from vendor_kit.kit.build import BuildRequest, build_kit
from vendor_kit.kit.keys import generate_keys
from vendor_kit.kit.plan import BuildSettings
from vendor_kit.tables.read import read_batches

_TABLES = {"pe": "pe-brazil.parquet", "android": "android-2012-2015.parquet"}


def _timed(command, *arguments):
    start, before = time.perf_counter(), sum(os.times()[:4])
    done = command(*arguments)
    wall, cpu = time.perf_counter() - start, sum(os.times()[:4]) - before
    return {"seconds": round(wall, 2), "cpu_seconds": round(cpu, 2)}, done


def _measure(folder: Path, table: str, small: bool) -> dict:
    command, count = (support.invoke, 40) if small else (support.run, 500)
    key, kit = generate_keys(folder), folder / "kit"
    settings = BuildSettings(learner={"trees": 20} if small else {})
    order = BuildRequest(key, kit, fpr=0.02, settings=settings, threads=1 if small else 2)
    build_kit(order, read_batches([support.SHARED / "data" / table]))
    (folder / "reports").mkdir()
    fleet = Fleet(kit, folder / "reports")
    for number in range(count):
        fleet.site(f"site {number}").report()
    audit = "insitu-vendor", "audit", fleet.folder, "--kit", kit, "--key", folder / "report.key"
    with_page, _ = _timed(command, *audit, "-o", folder / "page.html")
    as_json, done = _timed(command, *audit, "--json")
    assert len(json.loads(done.stdout)["sites"]) == count
    create_site(folder / "site", kit, key.public, None, "admin")
    report = "insitu", "--home", folder / "site", "report", "--with-overlap", "-o", folder / "out"
    return {
        "reports": count,
        "holdout_rows": len(fleet.labels),
        "audit_with_page": with_page,
        "audit_json": as_json,
        "page_kb": (folder / "page.html").stat().st_size // 1000,
        "report": _timed(command, *report)[0],
        "report_bytes": (folder / "out").stat().st_size,
    }


def run(small: bool) -> dict:
    figures = {}
    for name in ["pe"] if small else _TABLES:
        with tempfile.TemporaryDirectory(prefix="insitu-") as folder:
            figures[name] = _measure(Path(folder), _TABLES[name], small)
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--small", action="store_true")
    print(json.dumps(run(parser.parse_args().small), indent=2))
