"""A kit that is not exactly what the trusted key signed is refused, unparsed."""

import json
import random
from unittest import mock

import pytest

from tests.support import invoke
from vendor_kit.kit import envelope
from vendor_kit.kit.envelope import KitRefusedError
from vendor_kit.kit.keys import generate_keys, read_public_key, read_vendor_key
from vendor_kit.kit.kit_file import open_kit, read_manifest
from vendor_kit.kit.manifest import Manifest


def changed(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.fixture
def refuse(keys, tmp_path):
    def refuse(content):
        (tmp_path / "bad.kit").write_bytes(content)
        trusted = read_public_key(keys / "vendor.pub")
        with pytest.raises(KitRefusedError) as refusal, open_kit(tmp_path / "bad.kit", trusted):
            pass
        return str(refusal.value)

    return refuse


def test_every_byte_of_a_head_is_covered(tmp_path):
    old = generate_keys(tmp_path / "old")
    key = generate_keys(tmp_path / "new", old)
    head = envelope.seal(b'{"a": 1}', key.signing, key.succession)
    for place in range(len(head)):
        for damaged in (changed(head, place), head[:place]):
            with pytest.raises(KitRefusedError):
                envelope.unseal(damaged, old.public)


def test_a_changed_head_is_refused_before_its_manifest_is_parsed(quick_kit, refuse):
    content = quick_kit.read_bytes()
    length = envelope.head_length(content)
    with mock.patch.object(Manifest, "model_validate_json") as parse:
        for place in (*range(envelope.PREAMBLE.size), *random.Random(0).sample(range(length), 30)):
            assert "bad.kit" in refuse(changed(content, place))
    parse.assert_not_called()


def test_a_change_in_any_member_names_it(quick_kit, keys, refuse):
    content = quick_kit.read_bytes()
    start = envelope.head_length(content)
    for member in read_manifest(quick_kit, read_public_key(keys / "vendor.pub")).members:
        for place in (start, start + member.size // 2, start + member.size - 1):
            assert f"member {member.name} was changed" in refuse(changed(content, place))
        start += member.size
    assert start == len(content)


def test_a_kit_of_another_length_is_refused(quick_kit, refuse):
    content = quick_kit.read_bytes()
    assert "not an insitu kit" in refuse(b"")
    for length in (100, envelope.head_length(content), len(content) // 2, len(content) - 1):
        assert "cut short" in refuse(content[:length])
    assert "too long by 1 " in refuse(content + b"\0")


def test_a_newer_manifest_asks_for_an_upgrade(keys, refuse):
    key = read_vendor_key(keys / "vendor.key")
    assert "upgrade insitu" in refuse(envelope.seal(b'{"novelty": 1}', key.signing, ()))


def test_inspect_says_whether_it_checked_the_signer(quick_kit, keys, tmp_path):
    inspect = ("insitu-vendor", "inspect", quick_kit)
    assert "give --trust" in invoke(*inspect).stdout
    assert not json.loads(invoke(*inspect, "--json").stdout)["trusted"]
    assert json.loads(invoke(*inspect, "--json", "--trust", keys / "vendor.pub").stdout)["trusted"]
    generate_keys(tmp_path)
    refused = invoke(*inspect, "--trust", tmp_path / "vendor.pub", expect=2)
    assert "not the trusted one" in refused.stderr
    assert not refused.stdout
