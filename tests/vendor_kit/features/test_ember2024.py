import gzip
import json
import zipfile

import numpy as np
import pytest

from tests.support import invoke
from vendor_kit.common.errors import InsituError
from vendor_kit.features.extract import extract, raw_record
from vendor_kit.features.synthetic import synthetic_pe
from vendor_kit.tables.ember2024 import is_ember2024, read_ember2024

FILES = [synthetic_pe("ordinary", seed) for seed in range(3)]


def line(data, **keys):
    return (
        json.dumps({"sha256": "AB" * 32, "file_type": "Win32", **raw_record(data), **keys}) + "\n"
    )


@pytest.fixture(scope="module")
def lines():
    return "".join(
        (
            line(FILES[0], label=1, family="example", first_submission_date=1_700_000_000),
            line(b"%PDF-1.7", label=1, file_type="PDF"),
            line(FILES[1], label=0, family=None, file_type="Dot_Net"),
            line(FILES[2], label=-1, file_type="Win64"),
        )
    ).encode()


def saved(folder, form, content):
    path = folder / f"Win32_train.{form}"
    if form == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            first, rest = content.split(b"\n", 1)
            archive.writestr("week2.jsonl", rest)
            archive.writestr("week1.jsonl", first)
            archive.writestr("README.txt", "no record")
    else:
        path.write_bytes(gzip.compress(content) if form.endswith("gz") else content)
    return path


@pytest.mark.parametrize("form", ["jsonl", "JSONL", "jsonl.gz", "zip"])
@pytest.mark.parametrize("from_windows", [False, True])
def test_pe_rows_are_kept(lines, tmp_path, form, from_windows):
    content = b"\xef\xbb\xbf" + lines.replace(b"\n", b"\r\n\r\n") if from_windows else lines
    path = saved(tmp_path, form, content)
    assert is_ember2024(path)
    [table] = read_ember2024(path)
    assert np.array_equal(table.vectors, [extract(data).vector for data in FILES])
    assert table.labels.tolist() == [1, 0, -1]
    assert table.family.tolist() == ["example", "", ""]
    assert table.seen.astype(str).tolist() == ["2023-11-14T22:13:20", "NaT", "NaT"]
    assert table.sha256[0] == "ab" * 32


def test_rows_stream_in_batches(lines, tmp_path):
    batches = read_ember2024(saved(tmp_path, "jsonl", lines * 400 + b"damage"))
    assert len(next(batches)) == 1024
    with pytest.raises(InsituError, match="line 1,601"):
        next(batches)


@pytest.mark.parametrize("form", ["jsonl", "jsonl.gz", "zip"])
def test_a_cut_download_is_an_error(lines, tmp_path, form):
    path = saved(tmp_path, form, lines)
    path.write_bytes(path.read_bytes()[:-400])
    assert is_ember2024(path)
    with pytest.raises(InsituError, match=path.name):
        list(read_ember2024(path))


@pytest.mark.parametrize(
    "keys",
    [
        {"histogram": [1, 2]},
        {"histogram": None},
        {"general": {"size": None, "entropy": 1, "is_pe": 1, "start_bytes": [0] * 4}},
        {"header": {"coff": {}}},
        {"imports": ["a.dll"]},
        {"pefilewarnings": ["unheard of"]},
        {"sha256": "short"},
        {"first_submission_date": 1_700_000_000_000},
    ],
)
def test_a_bad_record_is_named(tmp_path, keys):
    path = saved(tmp_path, "jsonl", (line(FILES[0]) + line(FILES[0], **keys)).encode())
    with pytest.raises(InsituError, match="line 2, is not an EMBER2024 raw record"):
        list(read_ember2024(path))


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD])
def test_a_damaged_member_is_an_error_however_it_was_packed(lines, tmp_path, method):
    path = tmp_path / "Win32_train.zip"
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("week1.jsonl", lines)
    assert sum(map(len, read_ember2024(path))) == 3
    whole = path.read_bytes()
    path.write_bytes(whole[:50] + b"\xff" * 100 + whole[150:])
    with pytest.raises(InsituError, match="cannot be unpacked"):
        list(read_ember2024(path))


def test_an_empty_download_is_an_error(tmp_path):
    with pytest.raises(InsituError, match="is empty"):
        list(read_ember2024(saved(tmp_path, "jsonl", b"")))


def test_other_archives_are_not_the_data_set(tmp_path):
    with zipfile.ZipFile(tmp_path / "samples.zip", "w") as archive:
        archive.writestr("a.exe", "MZ")
    assert not is_ember2024(tmp_path / "samples.zip")
    assert not is_ember2024(tmp_path / "table.csv")


def test_records_of_other_types_are_counted(lines, tmp_path):
    apks = line(b"PK\3\4", label=1, file_type="APK").encode() * 3
    extract_to = ("insitu-vendor", "extract", "-o", tmp_path / "rows.parquet")
    done = invoke(*extract_to, saved(tmp_path, "zip", lines + apks))
    assert "Wrote 3 rows" in done.stdout
    assert "4 not PE" in done.stdout
    assert "3 not PE" in invoke(*extract_to, saved(tmp_path, "zip", apks), expect=2).stderr
