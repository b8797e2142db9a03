"""`insitu init`."""

import os
import re
import stat
import tomllib
from unittest import mock

import pytest

from agent.store.settings import SiteSettings
from agent.store.site import Site
from tests.site.conftest import Admin
from tests.support import ROOT
from vendor_kit.kit.keys import generate_keys
from vendor_kit.kit.kit_file import Kit


@pytest.fixture
def new(tmp_path):
    return Admin(tmp_path / "new/site")


@pytest.fixture
def init(quick_kit, keys):
    return "init", "--kit", quick_kit, "--trust", keys / "vendor.pub"


def contents(folder):
    return {path: path.is_dir() or path.read_bytes() for path in folder.rglob("*")}


def test_a_new_site_is_private_and_has_keys_of_its_own(new, init, retrained):
    usual = os.umask(0)
    try:
        status = new.json(*init, "--name", 'Zürich "HQ" 🏔')
    finally:
        os.umask(usual)
    assert (status["model"], status["name"], status["scans_files"]) == (0, 'Zürich "HQ" 🏔', True)
    with Site.open(new.home) as site, site.database.reading() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
        for path in (new.home, *new.home.rglob("*")):
            assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path
    for key in ("keys/identity.key", "keys/secret-0"):
        assert (new.home / key).read_bytes() != (retrained.home / key).read_bytes()


@pytest.mark.parametrize("fault", ["changed", "cut", "other key"])
def test_a_bad_kit_touches_nothing(fault, new, init, quick_kit, tmp_path):
    content = bytearray(quick_kit.read_bytes())
    content[-1000] ^= fault == "changed"
    (bad := tmp_path / "bad.kit").write_bytes(content[: -1 if fault == "cut" else None])
    trust = init[-1]
    if fault == "other key":
        generate_keys(tmp_path / "other")
        trust = tmp_path / "other/vendor.pub"
    before = contents(tmp_path)
    assert "bad.kit: The kit" in new.refused("init", "--kit", bad, "--trust", trust)
    assert contents(tmp_path) == before


def test_init_spares_a_site_and_a_folder_of_other_things(admin, new, init, tmp_path):
    new.home.mkdir(parents=True)
    (new.home / "thesis.tex").write_text("years")
    before = contents(tmp_path)
    assert "already holds a site" in admin.refused(*init)
    assert "holds other files" in new.refused(*init)
    assert contents(tmp_path) == before


def test_an_init_that_fails_midway_can_be_run_again(new, init):
    with mock.patch.object(Kit, "copy_to", side_effect=OSError(28, "No space left on device")):
        assert "No space left" in new.refused(*init)
    assert "no site" in new.refused("status")
    assert new.json(*init)["model"] == 0


def test_a_host_that_computes_otherwise_is_refused(new, init):
    with mock.patch("vendor_kit.model.forests.Model.margins", return_value=0.5):
        assert "scores the probes unlike" in new.refused(*init)
    assert not new.home.exists()


def test_an_unprintable_name_is_refused(new, init):
    assert "printable" in new.refused(*init, "--name", "a\x1b[2J")


def test_an_unknown_setting_is_an_error(admin):
    (admin.home / "site.toml").write_text("[retrain]\nthread = 1\n")
    assert "retrain.thread: unknown key" in admin.refused("status")


def test_the_settings_file_describes_every_default(new, init):
    new(*init, "--name", 'Plant "4"')
    text = (new.home / "site.toml").read_text()
    assert tomllib.loads(text) == {"name": 'Plant "4"'}
    switched_on = tomllib.loads(re.sub(r"^#(?=\w)", "", text, flags=re.MULTILINE))
    sample = tomllib.loads((ROOT / "configs/site.toml").read_text())
    for section, values in sample.items():
        assert section == "name" or values.items() <= switched_on[section].items()
    assert SiteSettings.model_validate(switched_on).scan.jobs == 8
    assert "Daemon       not running" in new("status").stdout
