"""Containers made by the usual tools, and a real clamd to compare with."""

import ctypes.util
import hashlib
import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from functools import partial

import pytest

from tests.agent.daemon.harness import connect, eventually, instream, read_all
from tests.agent.scanning import makers

WIX = """<Wix xmlns="http://schemas.microsoft.com/wix/2006/wi">
<Product Id="*" Name="A" Language="1033" Version="1.0.0" Manufacturer="A"
 UpgradeCode="11111111-1111-1111-1111-111111111111">
<Package InstallerVersion="200" Compressed="yes"/>
<Media Id="1" Cabinet="a.cab" EmbedCab="yes"/><Directory Id="TARGETDIR" Name="SourceDir">
<Component Id="C" Guid="22222222-2222-2222-2222-222222222222"><File Id="a.exe" Source="a.exe"/>
</Component></Directory><Feature Id="F" Level="1"><ComponentRef Id="C"/></Feature></Product></Wix>
"""
KEY = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -keyout key -out cert"
# Each runs in a folder that has a.exe and notes.txt, and writes `out`.
COMMANDS = {
    "zip": "zip -q out.zip notes.txt a.exe && mv out.zip out",
    "zip, from a pipe": "zip -q - notes.txt a.exe | cat > out",
    "zip64": "zip -q -fz out.zip notes.txt a.exe && mv out.zip out",
    "zip, Deflate64": "7zz a -tzip -mm=Deflate64 out. notes.txt a.exe",
    "zip, PPMd": "7zz a -tzip -mm=PPMd out. notes.txt a.exe",
    "self-extracting zip": "zip -q a.zip a.exe && cat stub a.zip > out.zip"
    " && zip -qA out.zip && mv out.zip out",
    "7z": "7zz a -t7z out. notes.txt a.exe",
    "7z, BCJ2": "7zz a -t7z -mx9 -mf=BCJ2 out. notes.txt a.exe",
    "7z with a forged name": "cp notes.txt \"$(printf 'A\\n\\nSize = 1')\""
    " && 7zz a -t7z out. A* a.exe",
    "self-extracting 7z": "7zz a a.7z a.exe && cat stub a.7z > out",
    "tar": "tar cf out notes.txt a.exe",
    "tar, V7": "tar cf out --format=v7 notes.txt a.exe",
    "tar.gz": "tar czf out notes.txt a.exe",
    "tar.bz2": "tar cjf out notes.txt a.exe",
    "tar.xz": "tar cJf out notes.txt a.exe",
    "tar.zst": "zstd -V && tar cf out --zstd notes.txt a.exe",
    "gzip": "gzip -c a.exe > out",
    "bzip2": "bzip2 -c a.exe > out",
    "xz": "xz -c a.exe > out",
    "zstd": "zstd -c a.exe > out",
    "CAB": "gcab -cz out notes.txt a.exe",
    "self-extracting CAB": "gcab -cz a.cab a.exe && cat stub a.cab > out",
    "MSI": "wixl -o out a.wxs",
    "ISO": "genisoimage -o out notes.txt a.exe",
    "ISO, Joliet and Rock Ridge": "genisoimage -J -r -o out notes.txt a.exe",
    "ISO, Joliet only": "genisoimage -J -r -hide a.exe -o out notes.txt a.exe",
    "ISO, hidden from Joliet": "genisoimage -J -hide-joliet a.exe -o out notes.txt a.exe",
    "ISO with UDF": "genisoimage -udf -o out notes.txt a.exe && 7zz i",
    "UDF only": "genisoimage -udf -o out a.exe && 7zz i"
    " && dd if=/dev/zero of=out bs=2048 seek=16 count=2 conv=notrunc",
    "WIM": "7zz a -twim out. notes.txt a.exe",
    "FAT image": "mformat -C -f 1440 -i out :: && mcopy -i out notes.txt a.exe :: && 7zz i",
    "uuencode in mail": "uuencode a.exe a.exe | cat headers - > out",
    "S/MIME, signed": f"{KEY} && openssl cms -sign -nodetach -stream -binary"
    " -signer cert -inkey key -in a.eml -out out",
    "zip in 7z in ISO": "zip -q a.zip a.exe && 7zz a a.7z a.zip && genisoimage -J -o out a.7z",
}


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            missing(f"the program {program}")


def need_libarchive():
    if not ctypes.util.find_library("archive"):
        missing("the package libarchive13")


def made_by(command, data, folder):
    """None if a tool is not installed."""
    folder.mkdir(parents=True)
    files = {"a.exe": data, "notes.txt": b"Hello\n", "stub": makers.STUB, "a.wxs": WIX.encode()}
    files |= {"headers": makers.HEADERS + b"\n", "a.eml": makers.mail(data)}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command], cwd=folder, capture_output=True
    )
    if done.returncode == 127:
        return None
    assert done.returncode == 0, done
    return (folder / "out").read_bytes()


def ask(path, data):
    """What the clamd at this socket says of a stream."""
    with connect(path) as client:
        client.sendall(instream(data))
        return read_all(client).decode().removeprefix("stream: ").rstrip("\0")


@contextmanager
def running(command, socket_is_up, **options):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **options) as process:
        try:
            eventually(lambda: socket_is_up() or process.poll() is not None)
            assert process.poll() is None
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


@contextmanager
def real_clamd(folder, flagged):
    """ClamAV's daemon with one signature, the hash of `flagged`. Yields its socket."""
    (folder / "db").mkdir()
    (folder / "db/one.hsb").write_text(
        f"{hashlib.sha256(flagged).hexdigest()}:{len(flagged)}:One\n"
    )
    path, config = folder / "real.sock", folder / "clamd.conf"
    config.write_text(f"Foreground yes\nDatabaseDirectory {folder}/db\nLocalSocket {path}\n")
    with running(["clamd", "-c", config], partial(_answers, path), stdout=subprocess.DEVNULL):
        yield path


def _answers(path):
    """Its socket exists a moment before it listens."""
    with suppress(OSError):
        return ask(path, b"Hello") == "OK"
    return False
