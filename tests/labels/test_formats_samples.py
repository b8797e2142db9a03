"""Folders and archives of harmless files."""

import os
import random
import struct
import zipfile
import zlib

import pytest
import pyzipper
from cryptography.hazmat.decrepit.ciphers.algorithms import ARC4
from cryptography.hazmat.primitives.ciphers import Cipher

from agent.labels.formats import FileClaim, Labelling, PassedOver, read_claims, samples
from vendor_kit.errors import InsituError

CONTENT = b"MZ" + random.Random(0).randbytes(3000)


def read(path, default=1):
    return list(read_claims(path, Labelling(default)))


def aes_zip(path, members, password=b"infected"):
    with pyzipper.AESZipFile(
        path, "w", zipfile.ZIP_DEFLATED, encryption=pyzipper.WZ_AES
    ) as archive:
        archive.setpassword(password)
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_aes_zip_stays_in_memory(tmp_path):
    (tmp_path / "in").mkdir()
    path = aes_zip(tmp_path / "in" / "a.zip", {"../up.exe": CONTENT, "notes.txt": b"hello"})
    assert read(path) == [
        FileClaim("../up.exe", CONTENT, 1),
        PassedOver("notes.txt", "not a PE file"),
    ]
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]


@pytest.mark.parametrize("size", [3000, 1_200_000], ids=["interpreted", "compiled"])
def test_zip_crypto(tmp_path, size):
    content = b"MZ" + random.Random(1).randbytes(size)
    path = zip_crypto(tmp_path / "a.zip", content)
    assert zipfile.ZipFile(path).read("a.exe", b"infected") == content
    assert read(path) == [FileClaim("a.exe", content, 1)]


def zip_crypto(path, content):
    """Python reads this cipher but cannot write it; the test checks this writer against it."""
    table = [zlib.crc32(bytes([byte]), 0xFFFFFFFF) ^ 0xFFFFFFFF for byte in range(256)]
    x, y, z = 0x12345678, 0x23456789, 0x34567890
    crc, sealed = zlib.crc32(content), bytearray()
    for byte in b"infected" + bytes(11) + bytes([crc >> 24]) + content:
        sealed.append(byte ^ ((z | 2) * ((z | 2) ^ 1)) >> 8 & 0xFF)
        x = x >> 8 ^ table[(x ^ byte) & 0xFF]
        y = ((y + (x & 0xFF)) * 134775813 + 1) & 0xFFFFFFFF
        z = z >> 8 ^ table[(z ^ y >> 24) & 0xFF]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.exe", bytes(sealed[len(b"infected") :]))
        member = archive.getinfo("a.exe")
        member.flag_bits, member.CRC, member.file_size = 1, crc, len(content)
    return path


def test_wrong_password_and_damage(tmp_path):
    with pytest.raises(InsituError, match='is not "infected"'):
        read(aes_zip(tmp_path / "a.zip", {"a.exe": CONTENT}, b"other"))
    whole = aes_zip(tmp_path / "a.zip", {"a.exe": CONTENT}).read_bytes()
    for position in [*range(4, 90), *range(len(whole) - 110, len(whole))]:
        damaged = bytearray(whole)
        damaged[position] ^= 0xFF
        (tmp_path / "b.zip").write_bytes(damaged)
        try:
            found = read(tmp_path / "b.zip")
        except InsituError:
            continue
        assert [claim.content for claim in found] == [CONTENT], position


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        ({"file_size": 1 << 30}, "zip bomb"),
        ({"compress_size": 1 << 20}, "zip bomb"),
        ({"file_size": 100}, "damaged"),
        ({"compress_type": 12}, "not packed with Deflate"),
    ],
)
def test_the_directory_is_checked_and_held_to(tmp_path, stated, cause):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.exe", b"MZ" + bytes(1 << 20))
        for field, value in stated.items():
            setattr(archive.getinfo("a.exe"), field, value)
    with pytest.raises(InsituError, match=cause):
        read(tmp_path / "a.zip")


@pytest.mark.parametrize("limit", ["MAX_MEMBERS", "MAX_MEMBER_BYTES", "MAX_TOTAL_BYTES"])
def test_limits(tmp_path, monkeypatch, limit):
    path = aes_zip(tmp_path / "a.zip", {"a.exe": CONTENT, "b.exe": CONTENT})
    monkeypatch.setattr(samples, limit, 1)
    with pytest.raises(InsituError, match=r"(more|larger) than"):
        read(path)


def test_folder(tmp_path):
    (tmp_path / "benign").mkdir()
    for name in ("a.exe", "benign/b.exe"):
        (tmp_path / name).write_bytes(CONTENT)
    (tmp_path / "c.txt").write_text("hello")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "stale").symlink_to("absent")
    os.mkfifo(tmp_path / "pipe")
    found = read(tmp_path)
    assert found[0] == FileClaim(str(tmp_path / "a.exe"), tmp_path / "a.exe", 1)
    assert [type(claim) for claim in found[1:]] == [PassedOver] * 3
    assert found[3].reason == "No such file or directory"
    assert found[1].reason == 'its folder "benign" contradicts --as malicious'
    assert read(tmp_path / "a.exe") == found[:1]
    with pytest.raises(InsituError, match="--as"):
        read(tmp_path, None)


def test_cart(tmp_path):
    key = bytes([3, 1, 4, 1, 5, 9, 2, 6] * 2)
    body = Cipher(ARC4(key), None).encryptor().update(zlib.compress(CONTENT))
    path = tmp_path / "a.cart"
    path.write_bytes(struct.pack("<4shQ16sQ", b"CART", 1, 0, key, 2) + b"{}" + body + b"TRAC")
    assert read(path) == [FileClaim(str(path), CONTENT, 1)]
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InsituError, match="damaged CaRT"):
        read(path)
