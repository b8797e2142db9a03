import ctypes
import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from agent.store import audit
from agent.store.site import Site
from tests.agent.sites import (
    asked,
    cli,
    contents,
    flip_byte,
    give_away,
    model_file,
    needs_root,
    sql,
)
from vendor_kit.model.forests import Model


def checks(home, expect):
    return {check["name"]: check for check in asked(home, "doctor", expect=expect)["checks"]}


def failed(home):
    found = [check for check in checks(home, 1).values() if check["status"] == "failed"]
    assert len(found) == 1, found
    return found[0]


def test_a_healthy_site_passes_and_is_left_unchanged(worked):
    before = contents(worked)
    lines = cli(worked, "doctor").stdout.splitlines()
    passed = {line.split()[1] for line in lines if line.startswith("ok")}
    assert passed >= {"host", "permissions", "kit", "probes", "database", "models", "keys", "log"}
    assert contents(worked) == before


def test_without_a_site(tmp_path):
    assert "insitu init" in failed(tmp_path / "absent")["remedy"]
    assert not (tmp_path / "absent").exists()


def _settings(text):
    return lambda home: (home / "site.toml").write_text(text)


def _lose_newest_secret(home):
    with Site.open(home) as site, site.database.writing() as connection:
        audit.append(connection, "admin", "rekey", epoch=1)


@pytest.fixture
def without_probes(monkeypatch):
    """They start a parser, which most of these tests need not wait for."""
    monkeypatch.setattr("agent.doctor.site_checks.probes", lambda _: "not run")


@pytest.mark.parametrize(
    ("damage", "name", "words"),
    [
        (lambda home: (home / "site.db").write_bytes(b"x" * 9999), "database", "restore"),
        (lambda home: sql(home, "DELETE FROM vectors"), "database", "insitu restore"),
        (lambda home: flip_byte(next(home.glob("kits/*"))), "kit", "insitu kit install"),
        (lambda home: flip_byte(model_file(home, 1)), "models", "insitu replay 1"),
        (lambda home: (home / "keys/identity.key").unlink(), "keys", "keys/identity.key"),
        (lambda home: (home / "keys/secret-0").unlink(), "keys", "--rekey"),
        (_lose_newest_secret, "keys", "keys/secret-1"),
        (lambda home: sql(home, "UPDATE audit_log SET actor = 'x'"), "log", "insitu log verify"),
        (_settings("[scan]\njbos = 1"), "settings", "jbos"),
        (_settings("[schedule]\ncron = 'weekly'"), "service", "weekly"),
        (_settings("[watch]\nfolders = ['absent']"), "service", "absent"),
        (_settings("[api]\ntcp = 'no port'"), "service", "IP address and a port"),
    ],
)
@pytest.mark.usefixtures("without_probes")
def test_damage_fails_one_check_which_names_the_remedy(worked, damage, name, words):
    damage(worked)
    check = failed(worked)
    assert check["name"] == name
    assert check["remedy"]
    assert words in f"{check['finding']} {check['remedy']}"


@pytest.mark.parametrize(
    "damage",
    [
        lambda home: home.chmod(0o755),
        lambda home: (home / "keys/secret-0").chmod(0o644),
        pytest.param(lambda home: (home / "site.db").chmod(0o400), marks=needs_root),
        pytest.param(
            lambda home: (give_away(home), os.chown(home / "site.db", 0, 0)), marks=needs_root
        ),
    ],
)
@pytest.mark.usefixtures("without_probes")
def test_the_remedy_for_permissions_works_as_printed(worked, damage):
    home = worked.rename(worked.with_name("our site"))
    damage(home)
    check = failed(home)
    assert check["name"] == "permissions"
    subprocess.run(check["remedy"].split("`")[1], shell=True, check=True)
    assert checks(home, 0)["permissions"]["status"] == "ok"


@pytest.mark.usefixtures("without_probes")
def test_a_site_is_warned_while_it_runs_the_base(worked):
    assert checks(worked, 0)["models"]["status"] == "ok"
    cli(worked, "rollback")
    check = checks(worked, 0)["models"]
    assert check["status"] == "warning"
    assert "runs the base" in check["finding"]
    assert "insitu retrain" in check["remedy"]


@needs_root
@pytest.mark.usefixtures("without_probes")
def test_root_is_told_of_a_folder_that_the_daemon_cannot_read(worked, tmp_path):
    (tmp_path / "private").mkdir(mode=0o700)
    (worked / "site.toml").write_text(f"[watch]\nfolders = ['{tmp_path}/private']")
    give_away(worked)
    assert "closed to the site's owner" in failed(worked)["finding"]
    (worked / "site.toml").write_text("[watch]\nfolders = ['/usr']")
    assert checks(worked, 0)["service"]["status"] == "ok"


def test_a_host_that_scores_differently_fails_the_probes(worked, monkeypatch):
    margins = Model.margins
    monkeypatch.setattr(Model, "margins", lambda *given: margins(*given) + 0.5)
    assert failed(worked)["name"] == "probes"


@pytest.mark.usefixtures("without_probes")
def test_faults_of_the_host(worked, monkeypatch):
    load = ctypes.CDLL
    missing = SimpleNamespace(CDLL=lambda name: load(f"absent-{name}"))
    monkeypatch.setattr("agent.doctor.host_checks.ctypes", missing)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    flip_byte(model_file(worked, 0))
    found = checks(worked, 1)
    assert "libgomp1" in found["openmp"]["remedy"]
    assert (found["disk"]["status"], found["models"]["status"]) == ("failed", "warning")
