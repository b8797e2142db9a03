"""The Python API, and the examples of its page."""

import dataclasses
import json
import multiprocessing
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from agent import InsituError, Site
from tests.agent.daemon.harness import Daemon, configure
from tests.agent.scanning.makers import digest, zipped
from tests.support import ROOT, invoke
from vendor_kit import build, extract
from vendor_kit.features.extract import extract as extract_here
from vendor_kit.features.synthetic import synthetic_pe

PROGRAMS = [synthetic_pe("ordinary", seed) for seed in range(8)]


def test_the_examples_run(demo):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert len(blocks) >= 5
    script = [sys.executable, "-W", "error::ResourceWarning", "-c", "\n".join(blocks)]
    done = subprocess.run(script, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "There is no site in no-such-site." in done.stdout
    assert "ana" in invoke("insitu", "--home", "insitu-demo", "log").stdout


def test_importing_loads_no_heavy_library():
    script = "import agent, vendor_kit, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pydantic", "sqlalchemy", "typer"} & set(loaded)


def test_a_verdict_is_the_commands_by_path_by_content_and_through_a_daemon(home, tmp_path):
    configure(home)
    (path := tmp_path / "a.zip").write_bytes(data := zipped({"a.exe": PROGRAMS[0]}))
    printed = invoke("insitu", "--home", home, "scan", path, "--json", expect=(0, 1)).stdout
    with Site.open(home) as site:
        verdict = site.scan(str(path))
        assert verdict.as_dict() == json.loads(printed)
        assert [(m.path, m.sha256) for m in verdict.members] == [("a.exe", digest(PROGRAMS[0]))]
        assert site.scan(data) == dataclasses.replace(verdict, path=None)
        with Daemon(home, tmp_path) as daemon:
            assert (site.scan(path), site.scan(data).members) == (verdict, verdict.members)
            assert len(daemon.events()) == 2


def test_threads_share_a_site_and_each_scan_is_recorded_when_it_returns(home):
    with Site.open(home, jobs=1) as site, ThreadPoolExecutor(4) as threads:
        verdicts = list(threads.map(site.scan, PROGRAMS))
        assert [verdict.sha256 for verdict in verdicts] == list(map(digest, PROGRAMS))
        assert site.status().files == len(PROGRAMS)
        assert site.label(verdicts[0].md5, "malicious").counts()["applied"] == 1
        assert site.scan(PROGRAMS[0]).source == "correction"


def test_mistakes_are_named(home, tmp_path):
    with Site.open(home) as site:
        assert site.scan(tmp_path / "absent").verdict == "error"
        for mistake, cause in (
            (lambda: site.scan(tmp_path), "is a folder"),
            (lambda: site.label("0" * 64, "Benign?"), "is not a label"),
            (lambda: site.retrain(blend="stir"), "no blend"),
            (lambda: site.retrain(without_authors="ana"), "is by ana"),
            (lambda: site.report(home / "site.toml"), "belongs to"),
            (lambda: build("rows.csv", "key", "kit", fpr=2), "fpr is 2"),
            (lambda: extract(b"Hello"), "Not a valid PE"),
            (lambda: extract(PROGRAMS[0][:1500]), "cut short"),
        ):
            with pytest.raises(InsituError, match=cause):
                mistake()
    assert extract(PROGRAMS[0][:1500], allow_cut=True)[0] == 1500


def test_forked_processes_do_not_share_a_parser():
    wanted = [extract_here(data).vector for data in PROGRAMS]
    assert np.array_equal(extract(PROGRAMS[0]), wanted[0])
    with multiprocessing.get_context("fork").Pool(2) as processes:
        assert np.array_equal(processes.map(extract, PROGRAMS * 20, 1), wanted * 20)
    assert np.array_equal(extract(PROGRAMS[1]), wanted[1])
