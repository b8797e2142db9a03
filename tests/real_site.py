"""A site with a kit from real PE headers, outside pytest: for benchmarks and fuzz runs."""

import argparse
import json
import statistics
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from agent.kits.install import create_site
from tests.agent.daemon.harness import configure
from tests.conftest import QUICK_SETTINGS
from tests.support import SHARED, pe_corpus
from vendor_kit.kit.build import BuildRequest, build_kit
from vendor_kit.kit.keys import generate_keys, read_public_key, read_vendor_key
from vendor_kit.kit.plan import BuildSettings
from vendor_kit.tables.read import read_batches


@cache
def _kit(quick):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        generate_keys(folder)
        settings = QUICK_SETTINGS if quick else BuildSettings()
        key = read_vendor_key(folder / "vendor.key")
        order = BuildRequest(key, folder / "kit", fpr=0.02, settings=settings)
        build_kit(order, read_batches([SHARED / "data/pe-brazil.parquet"]))
        return (folder / "kit").read_bytes(), read_public_key(folder / "vendor.pub")


def settings_for(quick):
    """A full run takes the defaults, which use every core."""
    return {} if quick else {"scan": {}, "retrain": {}}


@contextmanager
def workplace(quick):
    """A folder whose `site` has a kit from real PE headers: the tests' or the default one."""
    kit, trusted = _kit(quick)
    with tempfile.TemporaryDirectory(prefix="insitu-") as name:
        folder = Path(name)
        (folder / "kit").write_bytes(kit)
        create_site(folder / "site", folder / "kit", trusted, None, "admin")
        configure(folder / "site", **settings_for(quick))
        yield folder


def corpus_files():
    files = (path for path in sorted(pe_corpus().rglob("*")) if path.is_file())
    distinct = dict.fromkeys(path.read_bytes() for path in files)
    return [data for data in distinct if data.startswith(b"MZ")]


def milliseconds(seconds):
    ordered = sorted(seconds)
    return {
        "count": len(ordered),
        "median_ms": round(1000 * statistics.median(ordered), 2),
        "p99_ms": round(1000 * ordered[int(0.99 * len(ordered))], 2),
    }


def main(run):
    parser = argparse.ArgumentParser()
    parser.add_argument("--small", action="store_true")
    print(json.dumps(run(parser.parse_args().small), indent=2))
