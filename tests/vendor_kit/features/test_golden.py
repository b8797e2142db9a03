"""Parity with the reference implementation, on real files."""

import gzip
import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from vendor_kit.features.columns import CATEGORICAL, COLUMNS
from vendor_kit.features.extract import extract, raw_record, vectorize


@pytest.fixture(scope="module")
def golden(shared):
    table = pq.read_table(shared / "data/ember3/golden.parquet")
    vectors = np.column_stack([table[name].to_numpy() for name in COLUMNS])
    rows = zip(table["path"].to_pylist(), vectors, strict=True)
    return dict(zip(table["sha256"].to_pylist(), rows, strict=True))


@pytest.fixture(scope="module")
def records(shared):
    with gzip.open(shared / "data/ember3/raw-records.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


def assert_same_vector(actual, expected, path):
    whole = expected == np.round(expected)
    same = np.where(whole, actual == expected, np.isclose(actual, expected, rtol=1e-5, atol=0))
    assert actual.dtype == np.float32
    assert [COLUMNS[place] for place in np.flatnonzero(~same)] == [], path


def approximately(value):
    if isinstance(value, dict):
        return {key: approximately(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(approximately, value))
    return pytest.approx(value, rel=1e-6) if isinstance(value, float) else value


def test_columns_are_the_formats(shared):
    assert list(COLUMNS) == (shared / "data/ember3/columns.txt").read_text().split()
    assert [COLUMNS.index(name) for name in CATEGORICAL] == [2, 3, 4, 5, 6, 701, 702]


def test_every_file_gives_the_golden_vector(golden, corpus):
    assert len(golden) == 320
    for path, expected in golden.values():
        result = extract((corpus / path).read_bytes())
        assert (result.error, result.cut) == (None, False), path
        assert_same_vector(result.vector, expected, path)


def test_raw_records_have_the_data_sets_form(golden, records, corpus):
    for record in records:
        path, _ = golden[record["sha256"]]
        ours = json.loads(json.dumps(raw_record((corpus / path).read_bytes())))
        assert ours | {"sha256": record["sha256"]} == approximately(record), path


def test_the_data_sets_records_give_the_golden_vectors(golden, records):
    for record in records:
        path, expected = golden[record["sha256"]]
        assert_same_vector(vectorize(record), expected, path)
