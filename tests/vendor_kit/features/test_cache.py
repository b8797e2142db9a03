import os
import subprocess
import sys

import pytest

from vendor_kit.features import strings
from vendor_kit.features.cache import cache_directory

chosen = cache_directory.__wrapped__


@pytest.fixture
def places(tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    for variable in ("HOME", "TMPDIR"):
        (tmp_path / variable).mkdir(mode=0o700)
        monkeypatch.setenv(variable, str(tmp_path / variable))
    return tmp_path / "HOME", tmp_path / "TMPDIR" / f"insitu-cache-{os.geteuid()}"


def test_the_cache_is_private_and_at_home(places):
    home, _ = places
    assert chosen() == home / ".cache/insitu"
    assert chosen().stat().st_mode & 0o777 == 0o700


def test_a_home_that_others_can_write_is_not_used(places):
    home, spare = places
    home.chmod(0o777)
    assert chosen() == spare


@pytest.mark.parametrize("planted", ["link", "open folder"])
def test_a_place_that_someone_prepared_is_not_used(places, planted, monkeypatch):
    home, spare = places
    monkeypatch.setenv("HOME", str(home / "absent"))
    if planted == "link":
        spare.symlink_to(home)
    else:
        spare.mkdir()
        spare.chmod(0o777)
    assert chosen() is None


def test_without_a_home_kernels_compile_once_and_leave_the_install_alone(places, monkeypatch):
    home, _ = places
    monkeypatch.setenv("HOME", "/dev/null")
    (home / "example.py").write_text(
        "from vendor_kit.features.kernels import kernel\n"
        "@kernel\ndef double(x): return 2 * x\n"
        "print(double(2), len(double._compiled().stats.cache_hits))"
    )
    command = [sys.executable, home / "example.py"]
    assert [subprocess.check_output(command) for _ in range(2)] == [b"4 0\n", b"4 1\n"]
    assert [path.name for path in home.iterdir()] == ["example.py"]


def test_a_damaged_pattern_cache_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(strings, "cache_directory", lambda: tmp_path)
    strings._database.cache_clear()
    strings.describe_strings(b"")
    [path] = tmp_path.iterdir()
    whole = path.stat().st_size
    os.truncate(path, whole // 2)
    for _ in range(2):
        strings._database.cache_clear()
        assert strings.describe_strings(b"a file")["string_counts"] == {"file": 1}
    assert path.stat().st_size == whole


def test_code_that_an_earlier_release_kept_may_name_a_class_that_is_gone(tmp_path):
    for name in ("Before", "Afterwards"):
        (tmp_path / "release.py").write_text(
            "from collections import namedtuple\n"
            "from vendor_kit.features.kernels import kernel\n"
            f"{name} = namedtuple('{name}', 'value')\n"
            "@kernel\ndef doubled(given):\n    return 2 * given.value\n"
            f"print(doubled({name}(21)))\n"
        )
        kept_here = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        line = [sys.executable, "-B", "-c", "import release"]
        assert subprocess.check_output(line, cwd=tmp_path, env=kept_here) == b"42\n"
        assert any(tmp_path.rglob("*.nbi"))
