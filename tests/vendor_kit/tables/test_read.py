"""Tables as people save them give the clean result, or an error that names the cause."""

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from vendor_kit.common.errors import InsituError
from vendor_kit.tables import sources
from vendor_kit.tables.read import read_batches, read_table, select_columns

A, B = "ab" * 32, "cd" * 32
CLEAN = f"""sha256,label,seen,family,size,entropy
{A},0,2024-01-31,,1234,6.5
{B},1,2024-02-01,Zé,7,0.25
"""
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def dated(first, second):
    return CLEAN.replace("2024-01-31", first).replace("2024-02-01", second)


def each_line(change):
    return "".join(f"{change(n, line)}\n" for n, line in enumerate(CLEAN.splitlines()))


def assert_clean(table):
    assert table.columns == ("size", "entropy")
    assert table.vectors.tolist() == [[1234, 6.5], [7, 0.25]]
    assert table.vectors.dtype == np.float32
    assert table.labels.tolist() == [0, 1]
    assert table.sha256.tolist() == [A, B]
    assert table.seen.astype(str).tolist() == ["2024-01-31T00:00:00", "2024-02-01T00:00:00"]
    assert table.family.tolist() == ["", "Zé"]
    assert table.path.tolist() == ["", ""]


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal comma": SEMICOLONS.replace(".", ","),
    "quoted decimal comma": CLEAN.replace("6.5", '"6,5"').replace("0.25", '"0,25"'),
    "stated separator": "sep=;\r\n" + SEMICOLONS,
    "powershell": ("#TYPE System.Object\n" + CLEAN).replace("\n", "\r\n").encode("utf-16"),
    "bom": CLEAN.encode("utf-8-sig"),
    "windows-1252": CLEAN.encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Samples, week 5\nBy: analyst-1,,,,,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("6.5\n", "6.5\n\n  \n") + ",,,,,\n",
    "upper case": CLEAN.upper().replace("ZÉ", "Zé"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": each_line(lambda _, line: '"' + line.replace(",", '", "') + '"'),
    "empty last column": each_line(lambda _, line: line + ","),
    "pandas index": each_line(lambda n, line: f"{n - 1 if n else ''},{line}"),
    "pandas index, twice saved": each_line(lambda n, line: f"{n or 'Unnamed: 0'},{line}"),
    "scored": each_line(lambda n, line: line + (",0.5,true" if n else ",score,malicious")),
    "words": CLEAN.replace(",0,", ",False Positive,").replace(",1,", ",MALWARE,"),
    "float labels": CLEAN.replace(",0,", ",0.0,").replace(",1,", ",1.0,"),
    "day first": dated("31/01/2024", "01/02/2024"),
    "month first": dated("1/31/2024", "2/1/2024"),
    "dotted": dated("31.01.24", "01.02.24"),
    "month names": dated("31 Jan 2024", '"Feb 1, 2024"'),
    "zones": dated("2024-01-31T00:00:00Z", "2024-02-01 01:00:00+01:00"),
    "unix": dated("1706659200", "1706745600000"),
    "serial and compact": dated("45322", "20240201"),
    "months": dated("2024/01/31", "2024-02"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_same_result(saved, content):
    assert_clean(read_table([saved(content)]))


REFUSED = {
    "blank": (CLEAN.replace("0.25", ""), 'row 3, column "entropy": the cell is empty'),
    "short row": (CLEAN.replace(",0.25", ""), 'row 3, column "entropy": the cell is empty'),
    "nan": (CLEAN.replace("0.25", "NaN"), 'row 3, column "entropy": the cell has no value'),
    "infinity": (CLEAN.replace("6.5", "-inf"), 'row 2, column "entropy": the cell is infinite'),
    "overflow": (CLEAN.replace("6.5", "1e39"), "too large"),
    "text": ("Title\n\n" + CLEAN.replace("6.5", "#N/A"), 'row 4, column "entropy": "#N/A"'),
    "thousands comma": (CLEAN.replace("1234", '"1,234"'), '"1,234" is not a plain number'),
    "thousands point": (SEMICOLONS.replace(".", ",").replace("1234", "1.234"), '"1.234"'),
    "long row": (CLEAN.replace("6.5", "6,5"), "row 2: 7 cells, but the header has 6"),
    "open quote": (CLEAN.replace(",,", ',"x,'), "row 2: a quoted cell does not end"),
    "twice": (CLEAN.replace("entropy", "Size"), 'more than one column named "size"'),
    "nameless": (CLEAN.replace("size", ""), "column 5 has values but no name"),
    "no label column": (CLEAN.replace("label", "y"), 'no column named "label"'),
    "blank label": (CLEAN.replace(",1,", ",,"), 'row 3, column "label": the cell is empty'),
    "undecided": (CLEAN.replace(",1,", ",suspicious,"), '"suspicious" is not a label'),
    "minus one": (CLEAN.replace(",1,", ",-1,"), '"-1" is not a label'),
    "hash": (CLEAN.replace(B, B[:40]), 'row 3, column "sha256"'),
    "ambiguous date": (dated("01/02/2024", "03/02/2024"), "day or the month first"),
    "mixed dates": (dated("31/01/2024", "01/31/2024"), "another order"),
    "no year": (dated("31 Jan", "1 Feb"), "is not a date"),
    "small number": (dated("3", "4"), "is not a date"),
    "no rows": (CLEAN.splitlines()[0], "no rows"),
    "no features": ("label\n0\n", "no feature columns"),
    "empty": ("", "is empty"),
    "binary": (bytes(range(256)) * 4, "is not text"),
    "cut parquet": (b"PAR1" + bytes(50), "damaged or cut short"),
}


@pytest.mark.parametrize(("content", "cause"), REFUSED.values(), ids=REFUSED)
def test_refused(saved, content, cause):
    with pytest.raises(InsituError) as caught:
        read_table([saved(content)])
    assert cause in caught.value.cause
    assert "table.csv" in caught.value.cause


def test_labels_are_optional_on_request(saved):
    table = read_table(
        [saved("a,b\n1,True\n"), saved("label,a,b\n,2,0\n1,3,0", "2.csv")], labelled=False
    )
    assert table.labels.tolist() == [-1, -1, 1]
    assert table.vectors.tolist() == [[1, 1], [2, 0], [3, 0]]
    assert np.isnat(table.seen).all()


def test_files_are_matched_to_the_first_by_name(saved):
    first = saved("label,a,b\n0,1,2\n")
    table = read_table([first, saved("B,A,label\n4,3,1\n", "second.csv")])
    assert table.vectors.tolist() == [[1, 2], [3, 4]]
    assert select_columns(table, ["B"]).tolist() == [[2], [4]]
    with pytest.raises(InsituError, match=r'lacks 1 of the 2 columns needed: "c"'):
        select_columns(table, ["a", "c"])
    with pytest.raises(InsituError, match=r'wider.csv has columns that .* lacks: "c"'):
        read_table([first, saved("label,a,b,c\n0,1,2,3\n", "wider.csv")])


def test_chosen_columns_ignore_the_rest(saved):
    table = read_table([saved("label,a,ticket,b\n0,1,INC-1,2\n")], columns=["B", "a"])
    assert table.vectors.tolist() == [[2, 1]]


def test_batches_keep_order_and_row_numbers(saved, monkeypatch):
    monkeypatch.setattr(sources, "MAX_BATCH_ROWS", 7)
    text = "label,path,a\n" + "".join(f'0,"x\n{n}",{n}\n' for n in range(100))
    batches = list(read_batches([saved(text)]))
    assert max(map(len, batches)) == 7
    assert np.concatenate([batch.vectors[:, 0] for batch in batches]).tolist() == list(range(100))
    with pytest.raises(InsituError, match="row 102"):
        read_table([saved(text + "0,x,oops\n")])


def test_parquet_of_mixed_types(tmp_path):
    path = tmp_path / "table.parquet"
    columns = {
        "SHA256": [bytes.fromhex(A), bytes.fromhex(B)],
        "label": [False, True],
        "seen": pa.array([1706659200, 1706745600], pa.timestamp("s", "America/New_York")),
        "family": pa.array([None, "Zé"]).dictionary_encode(),
        "size": pa.array([1234, 7], pa.uint64()),
        "entropy": ["6.5", "0.25"],
        "__index_level_0__": [5, 9],
    }
    pq.write_table(pa.table(columns), path)
    assert_clean(read_table([path]))
    for bad, cause in (([1, None], 'row 2, column "size"'), ([[1], [2]], "values of type list")):
        pq.write_table(pa.table(columns | {"size": bad}), path)
        with pytest.raises(InsituError, match=cause):
            read_table([path])


def test_workbook_and_its_stray_far_cell(tmp_path):
    path = tmp_path / "table.xlsx"
    book = openpyxl.Workbook()
    book.active.append(["sha256", "label", "seen", "family", "size", "entropy"])
    book.active.append([A, 0, np.datetime64("2024-01-31").item(), None, 1234, 6.5])
    book.active.append([B, 1, np.datetime64("2024-02-01").item(), "Zé", 7, 0.25])
    book.save(path)
    assert_clean(read_table([path]))
    book.active["XFD1048576"] = 1
    book.save(path)
    with pytest.raises(InsituError, match="spans more than"):
        read_table([path])


@pytest.mark.parametrize("second", [["label", "size"], [A, 0, "", "", 1, 2]])
def test_a_workbook_may_have_notes_but_no_second_table(tmp_path, second):
    path = tmp_path / "table.xlsx"
    book = openpyxl.Workbook()
    book.active.append(["Exported by", "analyst-1"])
    rows = book.create_sheet("Rows")
    for line in CLEAN.splitlines():
        rows.append(line.split(","))
    book.save(path)
    assert_clean(read_table([path]))
    book.create_sheet("More").append(second)
    book.save(path)
    with pytest.raises(InsituError, match='"Rows" and "More"'):
        read_table([path])


def test_real_table(shared):
    table = read_table([shared / "data" / "pe-brazil.parquet"])
    assert table.vectors.shape == (10_037, 43)
    assert table.labels.sum() == 5_813


def test_ember2024_records_beside_a_table(shared, saved):
    records = shared / "data" / "ember3" / "raw-records.jsonl.gz"
    table = read_table([saved("label,general.is_pe\n1,0\n"), records], columns=["general.is_pe"])
    assert table.vectors[:, 0].tolist() == [0] + [1] * 40
    assert table.labels.tolist() == [1] + [-1] * 40


def test_a_tiny_parquet_file_of_gigabytes_of_text_is_refused(tmp_path):
    paths = pa.DictionaryArray.from_arrays(np.zeros(5000, np.int32), ["x" * (1 << 20)])
    table = pa.table({"label": np.zeros(5000), "size": np.zeros(5000), "path": paths})
    pq.write_table(table, path := tmp_path / "table.parquet", dictionary_pagesize_limit=1 << 22)
    with pytest.raises(InsituError, match='"path" unpacks to more than'):
        read_table([path])
