"""Rows that wait on disk, each file once."""

import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from tests.dated_rows import dated, monthly
from tests.support import invoke
from vendor_kit.evaluation.slots import schedule
from vendor_kit.tables import sources
from vendor_kit.tables.stored import stored_table
from vendor_kit.tables.write import TableWriter


@pytest.fixture
def table():
    seen, labels = monthly(*[(300, 100)] * 3)
    vectors = np.random.default_rng(0).normal(size=(len(labels), 4)) + labels[:, None]
    return dated(seen, labels, vectors, [f"{number:064x}" for number in range(len(labels))])


def written(path, *tables):
    with TableWriter(path) as writer:
        for table in tables:
            writer.write(table)
    return path


def test_any_rows_come_back_exactly(table, tmp_path):
    with stored_table([written(tmp_path / "twice.parquet", table, table)]) as stored:
        assert (len(stored), stored.copies) == (1200, 1200)
        shuffled = np.random.default_rng(0).integers(1200, size=3000)
        for rows in (np.arange(1200), np.arange(0), np.array([1, 0, 0, 1, 2, 1199]), shuffled):
            assert np.array_equal(stored.vectors[rows], table.vectors[rows])


def test_rows_without_a_hash_are_not_taken_for_copies(table, tmp_path):
    table = replace(table, sha256=table.path)
    with stored_table([written(tmp_path / "twice.parquet", table, table)]) as stored:
        assert (len(stored), stored.copies) == (2400, 0)


def test_the_vectors_are_never_all_in_memory(table, tmp_path, monkeypatch):
    wide = dated(table.seen.repeat(8), table.labels.repeat(8), np.ones((9600, 500)))
    path = written(tmp_path / "wide.parquet", wide)
    monkeypatch.setattr(sources, "BATCH_CELLS", 1 << 17)
    tracemalloc.start()
    with stored_table([path]):
        peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < wide.vectors.nbytes / 3


def test_timeline_counts_each_file_once(table, tmp_path):
    once, twice = (
        invoke("insitu-vendor", "timeline", path, "--train-months", 1, "--json")
        for path in (written(tmp_path / f"{n}.parquet", *[table] * n) for n in (1, 2))
    )
    assert twice.stdout == once.stdout
    assert [slot["rows"] for slot in json.loads(twice.stdout)["slots"]] == [400, 400]
    assert "1,200 copies" in twice.stderr


def test_a_file_seen_again_in_its_own_month_counts_once(table):
    again = table.take(np.tile(np.arange(1200), 2))
    planned = schedule(replace(again, seen=again.seen + np.arange(2400)), 1)
    assert [len(planned.training), *(len(slot.rows) for slot in planned.slots)] == [400] * 3
