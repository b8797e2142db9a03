"""Kits for the benchmarks, built as `insitu-vendor build` builds them, and their local traffic."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from tests import support
from tests.benchmarks.android import android
from vendor_kit.features.columns import COLUMNS
from vendor_kit.features.extract import extract
from vendor_kit.kit.build import Order, build_kit
from vendor_kit.kit.keys import generate_keys
from vendor_kit.kit.kit_file import open_kit
from vendor_kit.kit.plan import BuildSettings
from vendor_kit.model.rows import vector_digests
from vendor_kit.tables.read import read_batches
from vendor_kit.tables.table import Table
from vendor_kit.training.material import LocalRows

CORES = len(os.sched_getaffinity(0))
SMALL = BuildSettings(learner={"trees": 30, "leaves": 15, "rate": 0.3}, hardening={"evasions": 100})
_android = cache(android)


def as_table(columns, vectors, labels):
    blank, undated = np.full(len(labels), "", object), np.full(len(labels), "NaT", "M8[s]")
    return Table(columns, vectors, labels.astype(np.int8), blank, undated, blank, blank)


def build(folder, tables, **order):
    build_kit(Order(generate_keys(folder), folder / "kit", threads=CORES, **order), tables)
    return folder / "kit"


def android_between(first, end, small):
    table = _android(small)
    return table.take((table.seen >= np.datetime64(first)) & (table.seen < np.datetime64(end)))


def _build_named(name, folder, small):
    settings = SMALL if small else BuildSettings()
    if name == "pe":
        tables = read_batches([support.SHARED / "data/pe-brazil.parquet"])
        return build(folder, tables, fpr=0.02, settings=settings)
    if name == "android":
        return build(folder, [android_between("2012", "2013", small)], settings=settings)
    table = android_between("2012", "2015", small)
    # The training set is 47% of the distinct rows.
    tenth = round(0.047 * len({row.tobytes() for row in table.vectors}))
    return build(folder, [table], settings=settings, ship=tenth)


@contextmanager
def opened_kit(name, small):
    """Named pe, android (2012) or shipped (2012-2014). Kept until the source changes."""
    sources = [*sorted((support.ROOT / "vendor_kit").glob("[klm]*/*.py")), Path(__file__)]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    folder = support.CACHE / "kits" / f"{name}{'-small' * small}-{digest}"
    with support.locked(folder):
        if not (folder / "kit").exists():
            support.emptied(folder)
            _build_named(name, folder, small)
    with open_kit(folder / "kit", None) as kit:
        yield kit


def local_traffic(name, columns, small):
    """Vectors and labels: real harmless PE files, or the half year of apps after the kit's."""
    if name == "pe":
        paths = sorted(path for path in support.pe_corpus().rglob("*") if path.is_file())
        contents = (path.read_bytes() for path in paths[:: 3 if small else 1])
        vectors = np.array([extract(c).vector for c in contents if c[:2] == b"MZ"], np.float32)
        places = [COLUMNS.index(column) for column in columns]
        return np.ascontiguousarray(vectors[:, places]), np.zeros(len(vectors), np.int8)
    year = 2013 if name == "android" else 2015
    table = android_between(f"{year}-01", f"{year}-07", small)
    return table.vectors, table.labels


def local_rows(vectors, label):
    """As a site holds them: each once, in the order of their names."""
    digests, first = np.unique(vector_digests(vectors), return_index=True)
    names = tuple(digest.hex() for digest in digests.tolist())
    return LocalRows(names, vectors[first], np.full(len(first), label, np.int8))


def in_parallel(work, tasks):
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(work, tasks))


def percent(shares):
    return round(100 * float(np.mean(shares)), 2)
