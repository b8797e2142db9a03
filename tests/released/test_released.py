"""What each release wrote still opens whole. make.py writes the fixtures, whose keys are public."""

import json
import re
import tarfile
from importlib.metadata import version
from pathlib import Path

import pytest

from tests import postgres
from tests.agent.daemon.console import every_page
from tests.agent.daemon.harness import configure
from tests.support import invoke, json_lines

RELEASES = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def expected(request, tmp_path, monkeypatch):
    """Unpacks a release's files as the current folder."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="tar")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def answer(command, line, expect=0):
    return json.loads(invoke(command, *line.split(), "--json", expect=expect).stdout)


def as_before(now, then):
    """`now` without the keys that later versions have added."""
    if isinstance(then, dict):
        return {key: as_before(now[key], then[key]) for key in then}
    if isinstance(then, list):
        return [as_before(*pair) for pair in zip(now, then, strict=True)]
    return pytest.approx(now) if isinstance(then, float) else now


def assert_whole(home, expected):
    for line, then in expected["answers"].items():
        assert as_before(answer("insitu", f"--home {home} {line}"), then) == then
    verdicts = json_lines(
        invoke("insitu", "--home", home, "scan", "files", "--json", expect=(0, 1))
    )
    assert as_before(verdicts, expected["verdicts"]) == expected["verdicts"]
    invoke("insitu", "--home", home, "log", "verify")


def test_this_version_has_its_fixtures():
    assert f"{version('insitu')}.tar.xz" in [path.name for path in RELEASES]


def test_the_site_opens_and_goes_on(expected):
    assert_whole("site", expected)
    invoke("insitu", "--home", "site", "doctor")
    candidate = answer("insitu", "--home site retrain", expect=(0, 1))
    assert (candidate["model"], candidate["gated_against"]) == (3, 1)
    assert candidate["candidate"]["certified"]["count"] > 0
    assert "release 0.1.0" in invoke("insitu", "--home", "site", "replay", 1, expect=2).stderr
    assert answer("insitu", "--home site replay 0")["matches"]
    assert candidate["trained"]["base"]["false_positives"]["total"] == 4
    assert answer("insitu", "--home site rollback")["model"] == 0


@pytest.mark.postgres_only
def test_the_site_moves_to_postgresql_whole(expected):
    assert_whole(postgres.move_to(postgres.server(), Path("site")), expected)


def test_the_console_shows_the_site(expected, tmp_path):
    configure(tmp_path / "site")
    pages = every_page(tmp_path / "site", tmp_path)
    for model in expected["answers"]["models"]["models"]:
        assert f">{model['state']}</span></h1>" in re.sub(
            r"\s*\n", "", pages[f"/models/{model['model']}"]
        )
    for verdict in expected["verdicts"]:
        assert verdict["sha256"] in pages[f"/files/{verdict['sha256']}"]


def test_the_backup_restores(expected):
    invoke("insitu", "--home", "restored", "restore", "site.backup")
    assert_whole("restored", expected)


def test_the_kit_and_keys_open(expected):
    assert answer("insitu-vendor", "inspect vendor.kit --trust keys/vendor.pub")["trusted"]
    answer("insitu", "--home new init --kit vendor.kit --trust keys/vendor.pub")
    base = answer("insitu", "--home new show 0")
    assert base["digest"] == expected["answers"]["models"]["models"][0]["digest"]
    assert answer("insitu-vendor", "keygen next --succeeds keys/vendor.key")["fingerprint"]


def test_the_report_and_roster_open(expected):
    audit = answer("insitu-vendor", "audit site.report --kit vendor.kit --key keys/report.key")
    assert ([site["name"] for site in audit["sites"]], audit["left_out"]) == (["fixture"], [])
