"""What is written reads back exactly, and never runs in a spreadsheet."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vendor_kit.common.errors import InsituError
from vendor_kit.tables import write
from vendor_kit.tables.read import read_table
from vendor_kit.tables.sheet import from_text
from vendor_kit.tables.table import Table
from vendor_kit.tables.write import TableWriter, write_csv

PATHS = ["=1+1", "'=1", 'a "b", c', "two\nlines", "", "-x", "é\t败", "it's"]


def random_table(rows=200):
    random = np.random.default_rng(1)
    vectors = random.integers(0, 2**32, (rows, 30), np.uint32).view(np.float32)
    seen = random.integers(10**9, 2 * 10**9, rows).astype("datetime64[s]")
    seen[:60] = np.datetime64("NaT", "s")
    return Table(
        ("-first", *(f"c;{n}" for n in range(29))),
        np.where(np.isfinite(vectors), vectors, 0),
        random.integers(-1, 2, rows).astype(np.int8),
        np.array([random.bytes(32).hex() for _ in range(rows)], object),
        seen,
        np.array([""] * (rows - 1) + ["late"], object),
        np.resize(np.array(PATHS, object), rows),
    )


@pytest.mark.parametrize("suffix", ["parquet", "CSV", "tsv"])
def test_round_trip(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(write, "_GROUP_BYTES", 20_000)
    table, path = random_table(), tmp_path / f"out.{suffix}"
    with TableWriter(path) as writer:
        for start in range(0, len(table), 25):
            extra = {"score": np.full(25, 0.5), "malicious": np.ones(25, bool)}
            writer.write(table.take(slice(start, start + 25)), extra)
    back = read_table([path], labelled=False)
    for field, values in vars(table).items():
        np.testing.assert_array_equal(getattr(back, field), values, field)


def test_failure_keeps_the_old_file(tmp_path):
    path = tmp_path / "out.parquet"
    path.write_text("old")

    def fail():
        with TableWriter(path) as writer:
            writer.write(random_table())
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    with pytest.raises(InsituError, match="no rows"), TableWriter(path):
        pass
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_unknown_suffix(tmp_path):
    with pytest.raises(InsituError, match="which format"):
        TableWriter(tmp_path / "out.xlsx")


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("=+-@'\" \t\r\na,;"))
def test_text_is_never_a_formula_and_comes_back(text):
    stream = io.StringIO(newline="")
    write_csv(stream, ["text", "number"], [[text, -1.5]])
    _, (cell, number) = csv.reader(io.StringIO(stream.getvalue(), newline=""))
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))
    assert (from_text(cell), number) == (text, "-1.5")


def test_text_that_holds_another_separator_is_quoted():
    stream = io.StringIO(newline="")
    write_csv(stream, ["name", "size"], [["a;3;.exe", 1], ["b.exe", 2]])
    assert stream.getvalue().splitlines() == ["name,size", '"a;3;.exe",1', "b.exe,2"]
