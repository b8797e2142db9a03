"""Inputs that are out of all proportion are refused in little memory."""

import io
import os
import subprocess
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import BIN, invoke

HASH = "ab" * 32


def refusal(home, *arguments):
    """The message of a command that has 1 GiB, and says "Out of memory" if that is too little."""
    line = ["prlimit", f"--data={1 << 30}", BIN / "insitu", "--home", home, *arguments]
    few_threads = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(line, capture_output=True, text=True, env=few_threads)
    assert done.returncode == 2, done.stderr
    return done.stderr


def parquet(path, note, rows=20_000, **options):
    def repeated(value):
        return pa.DictionaryArray.from_arrays(pa.repeat(0, rows).cast("int32"), [value])

    table = pa.table({"sha256": repeated(HASH), "label": repeated("benign"), "note": note})
    pq.write_table(table, path, compression="zstd", store_schema=False, **options)


def shared_note(path):
    note = pa.DictionaryArray.from_arrays(pa.repeat(0, 20_000).cast("int32"), ["x" * 10**6])
    parquet(path, note, dictionary_pagesize_limit=1 << 30)


def delta_note(path):
    encoding = {"note": "DELTA_BYTE_ARRAY"}
    parquet(
        path, pa.repeat("x" * 10**5, 3000), 3000, use_dictionary=False, column_encoding=encoding
    )


def many_rows(path):
    parquet(path, pa.nulls(2_000_001, pa.string()), 2_000_001)


def workbook(path, rows, shared=()):
    """`rows` and `shared` are pieces of XML."""
    openpyxl.Workbook().save(empty := io.BytesIO())
    parts = {
        "xl/worksheets/sheet1.xml": [b"<worksheet><sheetData>", *rows, b"</sheetData></worksheet>"],
        "xl/sharedStrings.xml": [b"<sst>", *shared, b"</sst>"],
    }
    with (
        zipfile.ZipFile(empty) as source,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target,
    ):
        for name in {*source.namelist(), *parts}:
            with target.open(name, "w") as member:
                member.writelines(parts.get(name) or [source.read(name)])


def huge_cell(path, piece=b"x" * 10**6):
    workbook(path, [b'<row><c r="A1" t="inlineStr"><is><t>', *[piece] * 40, b"</t></is></c></row>"])


def huge_cell_in_runs(path):
    huge_cell(path, b"xxxxxxxxxx</t><t>" * 50_000)


def shared_cell(path):
    rows = [b'<row><c r="A%d" t="s"><v>0</v></c></row>' % n for n in range(1, 20_000)]
    workbook(path, rows, [b"<si><t>", b"x" * 500_000, b"</t></si>"])


def text(start, piece, times):
    return lambda path: path.write_bytes(start + piece * times)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (shared_note, '"note" unpacks to more than 256 MiB'),
        (delta_note, '"note" unpacks to more than 256 MiB'),
        (many_rows, "more than 2,000,000 rows"),
        (huge_cell, "a cell of more than 1 MiB"),
        (huge_cell_in_runs, "a cell of more than 1 MiB"),
        (shared_cell, "MiB of memory"),
        (text(b"[", b"{},", 30_000_000), "more than 2,000,000 rows"),
        (text(b"", b"{}\n", 30_000_000), "more than 2,000,000 rows"),
        (text(b'[""', b",0", 33_000_000), "values"),
        (text(b"sha256,label\n", b"a,b\n", 3_000_000), "more than 2,000,000 rows"),
    ],
)
def test_an_import_is_refused(home, tmp_path, make, cause):
    make(path := tmp_path / "export")
    assert cause in refusal(home, "label", "import", path)
    path.unlink()


def test_endless_inputs_are_refused(home, tmp_path):
    assert "a pipe or a device" in refusal(tmp_path / "new", "restore", "/dev/zero")
    assert "a line of more than" in refusal(home, "log", "verify", "--heads", "/dev/zero")
    os.truncate(home / "site.toml", 50 << 30)
    assert "is larger than" in refusal(home, "status")


@pytest.mark.parametrize(
    ("content", "cause"),
    [("a." * 100_000 + "b = 1", "nested too deeply"), ("a = " + "9" * 9000, "too long")],
    ids=["deep key", "long number"],
)
def test_costly_settings_are_refused(home, content, cause):
    (home / "site.toml").write_text(content)
    assert cause in invoke("insitu", "--home", home, "status", expect=2).stderr


@pytest.mark.parametrize(
    ("limit", "cause"), [("HEADS", "2 heads"), ("HEADS_CHARACTERS", "of text")]
)
def test_too_many_heads_are_refused(home, tmp_path, monkeypatch, limit, cause):
    monkeypatch.setattr(f"agent.cli.commands.log.MAX_{limit}", 2)
    (heads := tmp_path / "heads").write_text(f"1:{HASH}\n" * 3)
    done = invoke("insitu", "--home", home, "log", "verify", "--heads", heads, expect=2)
    assert cause in done.stderr
