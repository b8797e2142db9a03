"""What is inside decides, however it is wrapped; and what cannot be opened is never clean."""

import os
import shutil
import struct

import pytest

from tests.agent.scanning import makers, tools
from tests.agent.scanning.makers import BAD, GOOD, NOISE, STUB, digest, mail, zipped
from vendor_kit.features.content import EICAR
from vendor_kit.features.pool import ExtractorPool, Limits

DOS = struct.pack("<2s13H", b"MZ", 140, 1, 0, 2, 0, 0xFFFF, 0, 0x100, 0, 0, 0, 0x1C, 0)
DOS += bytes(4) + b"\xb4\x09\xcd\x21\xb8\0\x4c\xcd\x21" * 12


def finds(verdict, data):
    members = {member.sha256: member.verdict for member in verdict.members}
    return verdict.verdict == members.get(digest(data)) == "malicious"


def test_a_flagged_program_is_found_however_it_is_wrapped(scan):
    wrappers = makers.ORDINARY | makers.ODD
    assert [name for name, wrap in wrappers.items() if not finds(scan(wrap(BAD)), BAD)] == []


def test_so_is_the_eicar_file(scan):
    assert (scan(EICAR).verdict, scan(EICAR + b"\r\n").source) == ("malicious", "signature")
    assert scan(makers.HEADERS + b"\n" + EICAR + b"\n").verdict == "malicious"
    for name, wrap in makers.ORDINARY.items():
        assert finds(scan(wrap(EICAR)), EICAR), name
    assert scan(b"The test string is " + EICAR).verdict == "skipped"


def test_ordinary_containers_with_nothing_bad_are_clean(scan):
    for name, wrap in makers.ORDINARY.items():
        assert (scan(wrap(GOOD)).verdict, scan(wrap(NOISE)).verdict) == ("benign", "skipped"), name


@pytest.mark.parametrize("name", tools.COMMANDS)
def test_containers_of_the_usual_tools(scan, name, tmp_path):
    for label, data in (("bad", BAD), ("good", GOOD)):
        if not (made := tools.made_by(tools.COMMANDS[name], data, tmp_path / label)):
            tools.missing(f"the programs of `{tools.COMMANDS[name]}`")
        verdict = scan(made)
        inside = [m.verdict for m in verdict.members if m.sha256 != digest(STUB)]
        assert finds(verdict, BAD) if data == BAD else set(inside) == {"benign"}, verdict


def test_other_files_are_skipped(scan):
    others = {
        "empty": b"",
        "text": b"MZ is Mozambique's code.\n" * 30,
        "short text": b"MZ, Maputo",
        "DOS": DOS,
        "noise": b"MZ" + NOISE,
        "digits": b"0" * 5000,
        "zeros": bytes(100_000),
        "docx": makers.docx(),
        "empty zip": zipped({}),
        "PDF": makers.pdf(),
        "mail": makers.HEADERS + b"\nbegin 644 at the beginning\n",
        "YAML": b"from: here\nto: there\n",
        "code that reads zips": NOISE
        + b"PK\3\4\x0f\x85\1\1"
        + bytes(18)
        + b"\x09\0\0\0A\0"
        + NOISE,
        "a trace of a zip": NOISE + makers.docx()[:2000] + NOISE,
    }
    for name, data in others.items():
        for wrapped in (data, zipped({"a.exe": data})):
            verdict = scan(wrapped)
            assert (verdict.verdict, verdict.sha256, verdict.cause) == ("skipped", None, None), name


def test_what_cannot_be_opened_has_its_cause(scan):
    partial = makers.multipart(b"Content-Type: message/partial; id=a; number=2", b"AAAA")
    pgp = makers.HEADERS + b"\n-----BEGIN PGP MESSAGE-----\n\nhQEMAw\n-----END PGP MESSAGE-----\n"
    unknown_method = zipped({"a": GOOD}).replace(b"\0\0\x08\0", b"\0\0\x61\0")
    causes = {
        "Broken.Executable": [GOOD[:100], b"MZ" + bytes(100), zipped({"a": GOOD[:150]})],
        "Broken.Archive": [
            makers.docx()[:3000],
            makers.gzipped(NOISE)[:-20],
            b"7z\xbc\xaf\x27\x1c",
        ],
        "Encrypted.RAR": [makers.rar4(NOISE, flags=4), makers.rar5(NOISE, encrypted=True)],
        "Encrypted.PDF": [makers.pdf(GOOD, "secret")],
        "Encrypted.Mail": [pgp],
        "Unsupported.Archive": [
            *(makers.rar4(NOISE, flags=2), makers.rar5(NOISE, flags=8), partial, unknown_method),
            bytes(7) + b"**ACE**" + NOISE,
        ],
    }
    for cause, files in causes.items():
        for number, data in enumerate(files):
            for wrapped in (data, mail(data), zipped({"good.exe": GOOD, "a": data})):
                verdict = scan(wrapped)
                assert (verdict.verdict, verdict.cause) == ("error", cause), (number, verdict)
            assert finds(scan(zipped({"a": data, "bad.exe": BAD})), BAD)


@pytest.mark.parametrize(
    ("cause", "command"),
    [
        ("Encrypted.Zip", "zip -qP infected out.zip a.exe && mv out.zip out"),
        ("Encrypted.Zip", "7zz a -tzip -mem=AES256 -psecret out. a.exe"),
        ("Encrypted.Zip", "zip -qP secret a.zip a.exe && cat notes.txt a.zip > out"),
        ("Encrypted.7Zip", "7zz a -t7z -psecret out. a.exe"),
        ("Encrypted.7Zip", "7zz a -t7z -psecret -mhe out. a.exe"),
        ("Encrypted.7Zip", "7zz a a.7z notes.txt && 7zz a -psecret a.7z a.exe && mv a.7z out"),
        ("Encrypted.Mail", f"{tools.KEY} && openssl cms -encrypt -in a.eml -out out cert"),
        ("Broken.Archive", "7zz a -v1k a.7z a.exe && mv a.7z.001 out"),
        (
            "Unsupported.Archive",
            "head -c 99999 /dev/urandom > b && zip -qs 64k a b && mv a.zip out",
        ),
        ("Broken.Archive", "wixl -o a.msi a.wxs && head -c 3000 a.msi > out"),
    ],
)
def test_what_the_usual_tools_make_unreadable(scan, cause, command, tmp_path):
    if not (made := tools.made_by(command, BAD, tmp_path / "in")):
        tools.missing(f"the programs of `{command}`")
    verdict = scan(made)
    assert verdict.verdict == "error"
    assert {member.cause for member in verdict.members} == {cause}


@pytest.mark.parametrize(
    ("name", "word"), [("7z", "malicious"), ("UDF only", "error"), ("zip, Deflate64", "error")]
)
def test_a_host_without_7_zip_calls_nothing_clean(make_scanner, name, word, tmp_path, monkeypatch):
    if not (made := tools.made_by(tools.COMMANDS[name], BAD, tmp_path / "in")):
        tools.missing("7-Zip and genisoimage")
    folders = {folder for folder in os.get_exec_path() if not shutil.which("7zz", path=folder)}
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    with ExtractorPool(1, Limits()) as pool:
        assert make_scanner(pool).scan_bytes(made, None).verdict == word


def test_a_file_that_is_both_is_judged_as_both(scan):
    verdict = scan(both := STUB + zipped({"a.exe": GOOD}))
    assert verdict.sha256 == digest(both)
    assert [(m.sha256, m.source) for m in verdict.members] == [(digest(GOOD), "correction")]
    assert scan(b"MZ" + bytes(100) + zipped({"a.exe": GOOD})).cause == "Broken.Executable"


def test_no_real_program_is_taken_for_a_broken_archive(scan, corpus):
    for path in sorted(corpus.rglob("*.exe")):
        assert scan(path.read_bytes()).cause is None, path
