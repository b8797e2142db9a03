"""Text keeps its letters, wherever in the file they stand."""

import random

import pytest

from vendor_kit.common.errors import InsituError
from vendor_kit.tables.read import read_table
from vendor_kit.tables.sheet import open_text

WESTERN = ["Müller", "€", "“x”", "ß", "£5", "\xa0", "ÀÉÎ", "µ", "½", "™", "charset=cp1252"]
OTHERS = ["日本語", "Жук", "😀", "\u202e"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_a_name_far_down_the_file(tmp_path, encoding):
    text = "label,size,family\n" + "0,1234567,plain\n" * 40_000 + "1,2,Müller\n"
    (path := tmp_path / "table.csv").write_text(text, encoding)
    assert read_table([path]).family[-2:].tolist() == ["plain", "Müller"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_any_letters_at_any_place_come_back(tmp_path, encoding):
    rng, path = random.Random(0), tmp_path / "text"
    words = WESTERN if encoding == "cp1252" else WESTERN + OTHERS
    for _ in range(200):
        gaps = rng.choices([0, 1, 509, 1020, 1021, 1022, 1023, 3000], k=rng.randint(1, 4))
        text = "".join("a" * gap + rng.choice(words) + "," for gap in gaps)
        path.write_text(text, encoding)
        with open_text(path) as stream:
            assert stream.read() == text


def test_a_byte_of_no_encoding_is_refused_not_replaced(tmp_path):
    (path := tmp_path / "table.csv").write_bytes(
        b"label,a,path\n" + b"0,1,x\n" * 60_000 + b"1,2,\x81"
    )
    with pytest.raises(InsituError, match="not in UTF-8"):
        read_table([path])
