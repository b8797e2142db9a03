"""Kits for the benchmarks, built as `insitu-vendor build` builds them, and their local traffic."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from tests import support
from tests.android import android_between
from vendor_kit.kit.build import BuildRequest, build_kit
from vendor_kit.kit.keys import generate_keys
from vendor_kit.kit.kit_file import open_kit
from vendor_kit.kit.plan import BuildSettings
from vendor_kit.model.guarantee import ControlRules
from vendor_kit.tables.read import read_table

CUT_ROWS = 4000
# An attacker who leaves most header flags alone and never makes a size smaller. Real edits do both.
LENIENT = ControlRules(
    free=(
        *("header.timestamp", "header.dll_flag.*"),
        *("header.*symbol*", "header.flag.*_stripped", "*entropy*"),
    ),
    grow=("general.size", "header.sizeof_[ciuh]*", "header.number_of_sections"),
)
CORES = len(os.sched_getaffinity(0))
SMALL = BuildSettings(
    learner={"trees": 30, "leaves": 15, "rate": 0.3}, hardening={"evasions": 100}, attacked=20
)


def build(folder, tables, **order):
    build_kit(BuildRequest(generate_keys(folder), folder / "kit", threads=CORES, **order), tables)
    return folder / "kit"


def _build_named(name, folder, small):
    settings = SMALL if small else BuildSettings()
    name, _, cut = name.partition("-")
    if name in ("pe", "android"):
        if name == "pe":
            table, fpr = read_table([support.SHARED / "data/pe-brazil.parquet"]), 0.02
        else:
            table, fpr = android_between("2012", "2013", small), 0.01
        if cut == "lenient":
            settings = settings.model_copy(update={"control": LENIENT})
        elif cut:
            table = table.take(np.random.default_rng(int(cut)).permutation(len(table))[:CUT_ROWS])
        return build(folder, [table], fpr=fpr, settings=settings)
    table = android_between("2012", "2015", small)
    # The training set is 47% of the distinct rows.
    tenth = round(0.047 * len({row.tobytes() for row in table.vectors}))
    return build(folder, [table], settings=settings, ship=tenth)


@contextmanager
def opened_kit(name, small):
    """Named pe, android (2012) or shipped (2012-2014); pe-N and android-N are random cuts.

    Kept until the source changes.
    """
    folders = "attacks", "gate", "kit", "model", "training"
    sources = [p for f in folders for p in sorted((support.ROOT / "vendor_kit" / f).glob("*.py"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    folder = support.CACHE / "kits" / f"{name}{'-small' * small}-{digest}"
    with support.locked(folder):
        if not (folder / "kit").exists():
            support.emptied(folder)
            _build_named(name, folder, small)
    with open_kit(folder / "kit", None) as kit:
        yield kit


def in_parallel(work, tasks):
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(work, tasks))


def percent(shares):
    return round(100 * float(np.mean(shares)), 2)
