import struct
from random import Random

import pytest

from tests.vendor_kit.features.signatures import countersigned, nested, signature, time_stamped
from vendor_kit.features.builder import PeSpec, build_pe
from vendor_kit.features.extract import raw_record

# Signatures, self-signed, no program name, no countersigner, parse error, most certificates,
# latest time, last time less the header's (1000). thrember gives the same for each case.
CASES = {
    "plain": (signature(), (1, 0, 0, 1, 0, 1, 0, 0)),
    "nameless": (signature(program_name=False), (1, 0, 1, 1, 0, 1, 0, 0)),
    "countersigned": (signature(countersigned(5000)), (1, 0, 0, 0, 0, 1, 5000, 4000)),
    "time-stamped": (signature(time_stamped(400)), (1, 0, 0, 0, 0, 1, 400, -600)),
    "self-signed": (signature(chain=[("a", "a"), ("a", "leaf")]), (1, 1, 0, 1, 0, 2, 0, 0)),
    "self-signed last": (signature(chain=[("a", "a")]), (1, 0, 0, 1, 0, 1, 0, 0)),
    "nested": (
        signature(countersigned(9000), nested(signature(time_stamped(7000)))),
        (2, 0, 0, 0, 0, 1, 9000, 6000),
    ),
    "two signers": (signature(signers=2), (0, 0, 0, 0, 1, 0, 0, 0)),
    "two times": (signature(countersigned(1), time_stamped(2)), (0, 0, 0, 0, 1, 0, 0, 0)),
    "bad nested": (signature(nested(signature(signers=0))), (0, 0, 0, 0, 1, 0, 0, 0)),
}


def facts(data):
    return tuple(raw_record(data)["authenticode"].values())


def signed(blob):
    return build_pe(PeSpec(timestamp=1000, signature=blob))


def entry(blob, length=None, revision=0x200, kind=2):
    heading = struct.pack("<IHH", len(blob) + 8 if length is None else length, revision, kind)
    return heading + blob + bytes(-len(blob) % 8)


def with_table(table):
    return signed(bytes(len(table) - 8))[: -len(table)] + table


@pytest.mark.parametrize("case", CASES)
def test_signatures(case):
    envelope, expected = CASES[case]
    assert facts(signed(envelope.dump())) == expected


@pytest.mark.parametrize(
    ("middle", "signatures", "parse_error"),
    [
        (entry(b"not PKCS#7"), 1, 1),
        (entry(b"another kind", kind=1), 2, 0),
        (entry(b"old", revision=0x100), 1, 0),
        (entry(b"no length", length=0), 1, 0),
        (entry(b"past the end", length=1 << 30), 1, 0),
    ],
)
def test_a_bad_entry_keeps_what_was_gathered(middle, signatures, parse_error):
    good = entry(signature().dump())
    found = facts(with_table(good + middle + good))
    assert (found[0], found[4]) == (signatures, parse_error)


def test_padding_after_a_signature_is_ignored():
    envelope, expected = CASES["nested"]
    assert facts(signed(envelope.dump() + bytes(17 << 20))) == expected


def test_a_damaged_signature_never_costs_the_file_its_vector():
    random, blob, errors = Random(4), CASES["nested"][0].dump(), 0
    for _ in range(500):
        changed = bytearray(blob)
        changed[random.randrange(len(blob))] = random.randrange(256)
        errors += raw_record(signed(bytes(changed)))["authenticode"]["parse_error"]
    assert 0 < errors < 500
