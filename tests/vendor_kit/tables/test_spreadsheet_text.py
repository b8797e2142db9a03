"""Users' text in a CSV file stays text, whichever separator the reader assumes."""

import csv
import io

from hypothesis import given, settings
from hypothesis import strategies as st

from vendor_kit.tables.sheet import as_text, from_text
from vendor_kit.tables.write import write_csv

awkward = st.text("a;,=+-@'\" \t\n", max_size=8)


def written(cell):
    write_csv(stream := io.StringIO(), ["sha256", "path"], [["ab", cell]])
    return stream.getvalue()


@given(awkward)
@settings(derandomize=True, max_examples=500, deadline=None)
def test_no_separator_uncovers_a_formula_and_the_text_comes_back(cell):
    assert from_text(as_text(cell)) == cell
    for separator in ",;\t":
        for row in csv.reader(io.StringIO(written(cell)), delimiter=separator):
            assert not any(part.lstrip(" ").startswith(tuple("=+-@")) for part in row)


def test_control_characters_are_spelled_out():
    assert written("a\x1b[2J\x9b\u202e.exe").endswith("ab,a\\x1b[2J\\x9b\\u202e.exe\r\n")


def test_a_cell_with_another_separator_is_quoted():
    assert written("a;=3+3;.exe").endswith(""""ab","a;'=3+3;.exe"\r\n""")
