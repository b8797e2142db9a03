"""Damage containers at random. For a long run: `python -m tests.agent.scanning.fuzz COUNT`."""

import bz2
import email
import gzip
import io
import lzma
import random
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

from agent.scanning.scanner import Scanner
from agent.store.site import Site
from tests.agent.daemon.harness import correct
from tests.agent.scanning import makers, tools
from tests.agent.scanning.makers import BAD, digest
from vendor_kit.features.pool import ExtractorPool, Limits


def damaged(data, rng):
    """Headers and directories stand at the two ends, so most changes fall there."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        near = int(rng.expovariate(1 / 60)) % len(data)
        at = rng.choice([near, len(data) - 1 - near, rng.randrange(len(data))])
        match rng.randrange(6):
            case 0:
                del data[max(at, 8) :]
            case 1:
                data[at:at] = rng.randbytes(rng.choice([1, 4, 100]))
            case 2:
                data[at : at + 4] = rng.choice([bytes(4), b"\xff" * 4, b"\xff\xff\xff\x7f"])
            case _:
                data[at] ^= 1 << rng.randrange(8)
    return bytes(data)


def _by_python(data):
    def zip_members():
        archive = zipfile.ZipFile(io.BytesIO(data))
        return [lambda m=m: archive.read(m) for m in archive.infolist()]

    def tar_members():
        archive = tarfile.open(fileobj=io.BytesIO(data), ignore_zeros=True)  # noqa: SIM115
        return [lambda m=m: archive.extractfile(m).read() for m in archive]

    def mail_parts():
        parts = email.message_from_bytes(data).walk()
        return [lambda p=p: p.get_payload(decode=True) for p in parts]

    reads = [lambda m=m: m.decompress(data) for m in (gzip, bz2, lzma)]
    for members in (zip_members, tar_members, mail_parts):
        with suppress(Exception):
            reads += members()
    for read in reads:
        with suppress(Exception):
            yield read()


def extractable(data, folder, depth=3):
    """Whether Python's own readers, 7-Zip or bsdtar get the flagged file back whole."""
    with warnings.catch_warnings(action="ignore"):
        found = [member for member in _by_python(data) if member and member != data]
    if BAD in found or (depth and any(extractable(m, folder, depth - 1) for m in found)):
        return True
    (folder / "case").write_bytes(data)
    for command in (["7zz", "x", "-so", "-p-", "case"], ["bsdtar", "xOf", "case"]):
        if shutil.which(command[0]):
            with suppress(subprocess.TimeoutExpired):
                options = {"cwd": folder, "stdin": subprocess.DEVNULL, "timeout": 5}
                output = subprocess.run(command, capture_output=True, **options).stdout
                if output in (BAD, b"Hello" + BAD, b"Hello\n" + BAD, BAD + b"Hello\n"):
                    return True
    return False


def fuzz(scan, count, folder, seed=0):
    """The verdicts, counted, and the cases that were called clean though the file can be had."""
    seeds = {name: wrap(BAD) for name, wrap in (makers.ORDINARY | makers.ODD).items()}
    for number, (name, command) in enumerate(tools.COMMANDS.items()):
        seeds[name + " by its tool"] = tools.made_by(command, BAD, folder / str(number))
    seeds = {name: data for name, data in seeds.items() if data and len(data) < 1 << 20}
    words, missed = Counter(), []
    for case in range(seed, seed + count):
        rng = random.Random(case)
        data = damaged(seeds[name := rng.choice(list(seeds))], rng)
        verdict = scan(data)
        assert verdict.verdict != "error" or verdict.cause, (case, name, verdict)
        words[verdict.cause or verdict.verdict] += 1
        if verdict.verdict in ("benign", "skipped") and extractable(data, folder):
            missed.append((case, name))
            (folder / f"missed-{case}").write_bytes(data)
    return words, missed


def main(count):
    from tests.real_site import workplace

    folder = Path(tempfile.mkdtemp(prefix="insitu-fuzz-"))
    with workplace(True) as place, Site.open(place / "site") as site:
        correct(site, {digest(BAD): 1})
        with ExtractorPool(1, Limits()) as pool:
            scanner, slowest = Scanner(site, pool), [0.0]
            scanner.scan_bytes(makers.zipped({"a": BAD}), None)

            def scan(data):
                started = time.perf_counter()
                verdict = scanner.scan_bytes(data, None)
                slowest[0] = max(slowest[0], time.perf_counter() - started)
                return verdict

            words, missed = fuzz(scan, count, folder)
            scanner.recorder.close()
    print(dict(words), f"slowest {slowest[0]:.2f} s", f"missed, in {folder}: {missed}", sep="\n")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main(int(sys.argv[1]))
