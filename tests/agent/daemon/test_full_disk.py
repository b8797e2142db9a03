"""Starting on a real file system that has no room left."""

import errno
import itertools
import shutil
import subprocess
from contextlib import suppress

import pytest

from agent.store import schema
from agent.store.site import Site
from tests.agent.daemon.harness import (
    Daemon,
    configure,
    correct,
    count,
    eventually,
    instream,
    sha256,
)
from tests.support import invoke


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=32m,nr_inodes=200", "none", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a file system")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder, inodes):
    folder.mkdir()
    with pytest.raises(OSError, match=str(errno.ENOSPC)):
        (folder / "blocks").write_bytes(bytes(33 << 20))
    with suppress(OSError):
        for number in itertools.count() if inodes else ():
            (folder / str(number)).touch()


@pytest.mark.parametrize("case", ["stopped", "killed", "no inodes"])
def test_the_daemon_starts_gives_verdicts_and_recovers(site, disk, run, samples, case):
    configure(site.home)
    correct(site, {sha256(samples.bad): 1})
    if case != "killed":  # or else the correction is in the write-ahead log alone
        site.database.close()
    home = shutil.copytree(site.home, disk / "site", ignore=shutil.ignore_patterns("*-shm"))
    fill(disk / "filler", inodes=case == "no inodes")
    with Daemon(home, run) as daemon:
        found = b"stream: Insitu.Malicious.Correction FOUND\0"
        assert daemon.ask(instream(samples.bad.read_bytes())) == found
        invoke("insitu", "--home", home, "scan", samples.bad, expect=1)
        said = {"hash": sha256(samples.good), "label": "malicious"}
        assert daemon.http.post("/v1/corrections", json=said).status_code == 503
        eventually(lambda: "free space" in " ".join(daemon.health()["problems"]))

        shutil.rmtree(disk / "filler")
        invoke("insitu", "--home", home, "label", "malicious", sha256(samples.good))
        assert daemon.ask(instream(samples.good.read_bytes())) == found
        with Site.open(home) as recovered:
            eventually(lambda: count(recovered, schema.scans) >= 2)
        eventually(lambda: daemon.health()["status"] == "ok", 15)
