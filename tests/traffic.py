"""Rows for kits, and the files that a site sees."""

import numpy as np

from tests import support
from tests.android import android_between
from vendor_kit.features.columns import COLUMNS
from vendor_kit.features.extract import extract
from vendor_kit.model.rows import vector_digests
from vendor_kit.tables.table import Table
from vendor_kit.training.kit_data import LocalRows

SYNTHETIC_COLUMNS = tuple(f"{kind}.{n}" for kind in ("fixed", "grow", "free") for n in range(6))
SYNTHETIC_CONTROL = {"free": ["free.*"], "grow": ["grow.*"]}


def as_table(columns, vectors, labels):
    blank, undated = np.full(len(labels), "", object), np.full(len(labels), "NaT", "M8[s]")
    return Table(columns, vectors, labels.astype(np.int8), blank, undated, blank, blank)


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


def synthetic_rows(count, label, seed):
    """Overlapping classes. The free columns tell them apart best, as in real files."""
    shift = np.repeat([0.75, 0.75, 1.2], 6) * label
    return (np.random.default_rng(seed).normal(size=(count, 18)) + shift).astype(np.float32)


def synthetic_table(count=4000):
    vectors = np.concatenate([synthetic_rows(count, label, label) for label in (0, 1)])
    return as_table(SYNTHETIC_COLUMNS, vectors, np.repeat([0, 1], count))


def synthetic_in_house(count, seed):
    """Benign files of one site, whose free columns look more malicious than malware's."""
    vectors = synthetic_rows(count, 0, seed)
    vectors[:, 12:] += [4, 4, 4, 4, 4, -3]
    return vectors
