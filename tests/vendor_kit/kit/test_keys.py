"""keygen, and which keys a kit may be signed by."""

import json
import os
import stat

import pytest

from tests.support import invoke
from vendor_kit.common.errors import InsituError
from vendor_kit.kit import envelope
from vendor_kit.kit.keys import (
    fingerprint,
    generate_keys,
    read_public_key,
    read_report_key,
    read_vendor_key,
)

READERS = {
    "vendor.key": read_vendor_key,
    "vendor.pub": read_public_key,
    "report.key": read_report_key,
}


def test_keygen_writes_matching_keys_and_keeps_secrets_private(tmp_path):
    folder, usual = tmp_path / "new/keys", os.umask(0)
    try:
        printed = json.loads(invoke("insitu-vendor", "keygen", folder, "--json").stdout)
    finally:
        os.umask(usual)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}
    assert modes.keys() == READERS.keys()
    assert modes["vendor.key"] == modes["report.key"] == 0o600
    key = read_vendor_key(folder / "vendor.key")
    assert key.public == read_public_key(folder / "vendor.pub")
    assert key.report_key == read_report_key(folder / "report.key").public_key().public_bytes_raw()
    assert printed["fingerprint"] == fingerprint(key.public)


@pytest.mark.parametrize("name", READERS)
def test_a_key_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert "never overwritten" in invoke("insitu-vendor", "keygen", tmp_path, expect=2).stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}


@pytest.mark.parametrize("wanted", READERS)
def test_another_file_in_place_of_a_key_is_named(keys, tmp_path, wanted):
    (tmp_path / "cut").write_bytes((keys / wanted).read_bytes()[:60])
    (tmp_path / "empty").touch()
    for path in (*(keys / name for name in READERS if name != wanted), *tmp_path.iterdir()):
        with pytest.raises(InsituError, match=f"is not a {wanted} file"):
            READERS[wanted](path)


@pytest.mark.parametrize("name", ["vendor.key", "vendor.pub"])
@pytest.mark.parametrize("before", [b"", b"\xef\xbb\xbf"])
def test_a_key_saved_on_windows_still_reads(keys, tmp_path, name, before):
    (tmp_path / name).write_bytes(before + (keys / name).read_bytes().replace(b"\n", b"\r\n"))
    read = READERS[name](tmp_path / name)
    assert getattr(read, "public", read) == read_public_key(keys / "vendor.pub")


def test_a_newer_key_file_asks_for_an_upgrade(keys, tmp_path):
    (tmp_path / "key").write_text(
        (keys / "vendor.key").read_text().replace("format: 1", "format: 2")
    )
    with pytest.raises(InsituError, match="Upgrade insitu"):
        read_vendor_key(tmp_path / "key")


def test_trust_follows_successors_and_never_goes_back(tmp_path):
    chain = [generate_keys(tmp_path / "0")]
    for number in (1, 2):
        old = tmp_path / f"{number - 1}/vendor.key"
        invoke("insitu-vendor", "keygen", tmp_path / str(number), "--succeeds", old)
        chain.append(read_vendor_key(tmp_path / f"{number}/vendor.key"))
    assert len({key.founder for key in chain}) == 1
    for signed_at, signer in enumerate(chain):
        head = envelope.seal(b"manifest", signer.signing, signer.succession)
        for trusted in chain[: signed_at + 1]:
            assert envelope.unseal(head, trusted.public) == (b"manifest", signer.public)
        for trusted in chain[signed_at + 1 :]:
            with pytest.raises(envelope.KitRefusedError, match="not the trusted one"):
                envelope.unseal(head, trusted.public)


def test_an_endorsement_serves_only_the_key_that_it_names(tmp_path):
    old, stranger = generate_keys(tmp_path / "old"), generate_keys(tmp_path / "stranger")
    (link,) = generate_keys(tmp_path / "new", old).succession
    for claimed in (link, link._replace(new=stranger.public)):
        head = envelope.seal(b"manifest", stranger.signing, [claimed])
        with pytest.raises(envelope.KitRefusedError):
            envelope.unseal(head, old.public)


def test_only_a_signature_made_as_an_endorsement_serves_as_one(tmp_path):
    old, new = generate_keys(tmp_path / "old"), generate_keys(tmp_path / "new")

    def endorsed_with(message):
        link = envelope.Succession(old.public, new.public, old.signing.sign(message))
        return envelope.unseal(envelope.seal(b"manifest", new.signing, [link]), old.public)

    # Vendors' key files hold endorsements, so these bytes can never change.
    assert endorsed_with(b"insitu successor key\0" + new.public) == (b"manifest", new.public)
    with pytest.raises(envelope.KitRefusedError, match="not the trusted one"):
        endorsed_with(new.public)
