"""The compiled loops, against plain definitions."""

from random import Random

import numpy as np
import pytest
from scipy.stats import entropy
from sklearn.feature_extraction import FeatureHasher

from tests.vendor_kit.features import reference
from vendor_kit.features.byte_counts import ByteCounts
from vendor_kit.features.columns import STRING_PATTERNS
from vendor_kit.features.hashing import add_hashed
from vendor_kit.features.strings import describe_strings

PIECES = [
    *(entry.pattern.encode() for entry in STRING_PATTERNS),
    *b"FILE File xclick 10.0.0.1 256.1.1.1 1.2.3.4.5 fe80::1 a:b:c:d:e:f:1:2 ab:: x:1:2".split(),
    *b"00:1A:2b:3C:4d:5E 00-11-22-33-44-5 C:/ HKCU KHEY_ http://a ftp:// https://[".split(),
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789/",
    b"1" + b"a" * 25,
    b"3" + b"b" * 24,
    *(bytes([value]) for value in b"\0\0\0\0\n\n\x1f\x7f\x80\xff  _:.a"),
]


def assert_same_strings(data):
    expected = reference.string_facts(data)
    found = describe_strings(data)
    assert {key: found[key] for key in expected} == expected, data[-80:]
    return found


def test_strings_match_regular_expressions():
    random, matched = Random(1), set()
    for _ in range(400):
        data = b"".join(random.choices(PIECES, k=random.randrange(40)))
        matched.update(assert_same_strings(data)["string_counts"])
    assert len(matched) == len(STRING_PATTERNS)


@pytest.mark.parametrize("text", [b"file", b"files", b"10.0.0.1", b"file and file\0window"])
def test_strings_across_the_end_of_a_piece_or_of_the_file(text):
    for before in range(-2, len(text) + 3):
        for tail in (b"", b"\0"):
            assert_same_strings(bytes((1 << 16) - before) + text + tail)


def test_one_long_string_counts_once():
    found = describe_strings(b"file " * 100_000)
    assert (found["numstrings"], found["string_counts"]) == (1, {"file": 1})


@pytest.mark.parametrize("size", [1, 1023, 1024, 2047, 2048, 2049, 3072, 32768, 65536, 200_001])
def test_counts_and_entropies(size):
    random = np.random.default_rng(size)
    ceilings = random.integers(1, 257, size // 3000 + 1).repeat(3000)[:size]
    values = random.integers(0, ceilings).astype(np.uint8)
    contents = ByteCounts(values.tobytes())
    assert contents.histogram.tolist() == np.bincount(values, minlength=256).tolist()
    assert contents.byte_entropy.ravel().tolist() == reference.byte_entropy(values.tobytes())
    for start, length in [(0, size), *random.integers((0, 1), (size, size + 9), (30, 2))]:
        expected = entropy(np.bincount(values[start : start + length]), base=2)
        assert contents.entropy_between(start, start + length) == pytest.approx(expected)
    assert contents.entropy_between(size + 5, size + 50) == 0


@pytest.mark.parametrize("nibbles", [1, 2, 4, 8, 16])
def test_windows_on_a_boundary_between_rows(nibbles):
    data = bytes(range(0, 16 * nibbles, 16)) * 4096
    assert ByteCounts(data).byte_entropy.ravel().tolist() == reference.byte_entropy(data)


@pytest.mark.parametrize("signed", [True, False])
def test_hashing_is_scikit_learns(signed):
    random = Random(2)
    hasher = FeatureHasher(50, input_type="pair", alternate_sign=signed)
    for _ in range(100):
        count = random.randint(1, 9)
        tokens = [
            "".join(random.choices("ab.\0\nÿ€😀", k=random.randrange(14))) for _ in range(count)
        ]
        values = [random.randrange(1 << 32) for _ in tokens]
        buckets = np.zeros(50)
        add_hashed(buckets, tokens, values, signed=signed)
        expected = hasher.transform([zip(tokens, values, strict=True)]).toarray()[0]
        assert buckets.tolist() == expected.tolist()
