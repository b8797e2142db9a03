"""The Android table, which drifts: 2012 to train on, 2013 and 2014 to tune on, 2015 untouched."""

from dataclasses import fields
from functools import cache

import numpy as np

from tests.support import SHARED
from vendor_kit.tables.read import read_batches, read_table
from vendor_kit.tables.table import Table

ANDROID = SHARED / "data/android-2012-2015.parquet"
UNTOUCHED = np.datetime64("2015-01")


@cache
def android(small):
    """All of it, or every twelfth row."""
    if not small:
        return read_table([ANDROID])
    parts = [batch.take(np.arange(0, len(batch), 12)) for batch in read_batches([ANDROID])]
    arrays = (np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Table)[1:])
    return Table(parts[0].columns, *arrays)


def android_between(first, end, small):
    table = android(small)
    return table.take((table.seen >= np.datetime64(first)) & (table.seen < np.datetime64(end)))
