"""Folders and archives of harmless files."""

import os
import random
import struct
import subprocess
import zipfile
import zlib

import pytest
import pyzipper
from cryptography.hazmat.decrepit.ciphers.algorithms import ARC4
from cryptography.hazmat.primitives.ciphers import Cipher

from agent.labels.formats import FileClaim, Labelling, PassedOver, read_claims, samples
from tests.agent.scanning import makers
from tests.agent.scanning.tools import need, need_libarchive
from vendor_kit.common.errors import InsituError
from vendor_kit.features.builder import PeSpec, build_pe
from vendor_kit.features.containers.findings import ContainerLimits

CONTENT = build_pe(PeSpec(overlay=random.Random(0).randbytes(3000)))


def read(path, default=1):
    return list(read_claims(path, Labelling(default)))


def aes_zip(path, members, password=b"infected"):
    need_libarchive()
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


@pytest.mark.parametrize(
    "command",
    [
        "zip -qP infected out.zip benign/a.exe malicious/b.exe",
        "7zz a -pinfected -mhe out.7z benign malicious",
        "tar czf out.tgz benign malicious",
    ],
)
def test_archives_of_the_usual_tools(tmp_path, command):
    need(command.split()[0])
    need_libarchive()
    for name, content in (("benign/a.exe", CONTENT), ("malicious/b.exe", CONTENT + b"b")):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(content)
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    assert read(next(tmp_path.glob("out.*"))) == [
        PassedOver("benign/a.exe", 'its folder "benign" contradicts --as malicious'),
        FileClaim("malicious/b.exe", CONTENT + b"b", 1),
    ]


def test_a_message_gives_its_programs_and_an_export_that_looks_like_one_stays_one(tmp_path):
    (tmp_path / "a.eml").write_bytes(makers.mail(makers.zipped({"a.exe": CONTENT}), "a.zip"))
    assert read(tmp_path / "a.eml") == [FileClaim("a.zip!a.exe", CONTENT, 1)]
    assert read(tmp_path) == [FileClaim(f"{tmp_path}/a.eml!a.zip!a.exe", CONTENT, 1)]
    (tmp_path / "a.csv").write_text(f"Subject: today's cases\n\nsha256\n{'a' * 64}\n")
    assert read(tmp_path / "a.csv")[-1].digest == "a" * 64


def test_wrong_password_and_damage(tmp_path):
    with pytest.raises(InsituError, match='is not "infected"'):
        read(aes_zip(tmp_path / "a.zip", {"a.exe": CONTENT}, b"other"))
    whole = aes_zip(tmp_path / "a.zip", {"a.exe": CONTENT}).read_bytes()
    for position in [*range(4, 90, 11), *range(len(whole) - 110, len(whole), 11)]:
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
        ({"file_size": 2 << 30}, "over the limit"),
        ({"file_size": 100}, "damaged"),
        ({"compress_type": 12}, "damaged"),
    ],
)
def test_the_directory_is_checked_and_held_to(tmp_path, stated, cause):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.exe", b"MZ" + bytes(1 << 20))
        for field, value in stated.items():
            setattr(archive.getinfo("a.exe"), field, value)
    with pytest.raises(InsituError, match=cause):
        read(tmp_path / "a.zip")


def test_an_archive_over_a_limit_is_not_imported_in_part(tmp_path, monkeypatch):
    path = aes_zip(tmp_path / "a.zip", {"a.exe": CONTENT, "b.exe": CONTENT})
    monkeypatch.setattr(samples, "CONTAINER_LIMITS", ContainerLimits(max_members=1))
    with pytest.raises(InsituError, match="over the limit of 1 files"):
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
