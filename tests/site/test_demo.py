"""`insitu demo`, in the checkout and installed."""

import json
import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import httpx
import pytest

from agent.demo.steps import unused_home
from tests.agent.daemon.console import console
from tests.agent.sites import asked
from tests.support import BIN, ROOT, invoke
from vendor_kit.cli.invocation import command_line


def test_the_next_commands_work(demo, monkeypatch):
    assert "synthetic" in demo.splitlines()[0]
    listed = demo.partition("go on with it:\n")[2].partition("\n\n")[0]
    export, *commands = map(shlex.split, listed.splitlines())
    assert export[1].endswith("/insitu-demo")
    monkeypatch.setenv("INSITU_HOME", "insitu-demo")
    assert len(commands) > 4
    for command in commands:
        words = command[3 if command[0] == "uv" else 1 :]
        assert invoke(
            "insitu", *words, expect=(0, 1) if words[0] in ("scan", "retrain") else 0
        ).stdout


def test_the_console_opens_as_the_demo_says(demo, tmp_path):
    making, serving = map(shlex.split, demo.splitlines()[-2:])
    home = tmp_path / "insitu-demo"
    token = asked(home, *making[making.index("token") :])["token"]
    assert serving[-3:-1] == ["daemon", "--console"]
    assert f"http://{serving[-1]}/" in demo
    with console(home, tmp_path) as daemon, httpx.Client(base_url=daemon.address) as client:
        client.post("/sign-in", data={"token": token}, timeout=60)
        assert "Model 1 passed the gate, and is active." in client.get("/models/1", timeout=60).text


@pytest.mark.parametrize(
    ("under_uv", "on_path", "in_clone", "expected"),
    [
        (True, True, True, "uv run insitu"),
        (True, True, False, str(BIN / "insitu")),
        (False, True, False, "insitu"),
        (False, False, True, str(BIN / "insitu")),
    ],
)
def test_a_suggested_command_starts_as_the_shell_needs(
    monkeypatch, tmp_path, under_uv, on_path, in_clone, expected
):
    monkeypatch.setattr(sys, "argv", [str(BIN / "insitu-vendor")])
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "clone/.venv"))
    (tmp_path / "clone").mkdir()
    monkeypatch.chdir(tmp_path / "clone" if in_clone else tmp_path)
    monkeypatch.setenv("PATH", str(BIN if on_path else tmp_path))
    monkeypatch.setenv("UV_RUN_RECURSION_DEPTH", "1")
    if not under_uv:
        monkeypatch.delenv("UV_RUN_RECURSION_DEPTH")
    assert command_line("insitu", "scan", "my files") == f"{expected} scan 'my files'"


def test_a_demo_takes_only_an_unused_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("empty").mkdir()
    assert [unused_home(wanted) for wanted in (None, Path("new"), Path("empty"))] == [
        Path(name) for name in ("insitu-demo", "new", "empty")
    ]
    Path("insitu-demo/keys").mkdir(parents=True)
    Path("insitu-demo-2").touch()
    assert unused_home(None) == unused_home(Path("insitu-demo")) == Path("insitu-demo-3")


def test_the_demo_runs_from_an_install_with_nothing_compiled_yet(tmp_path):
    """pip builds a wheel of the last commit. Its libraries are borrowed from this environment."""
    environment = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python"]
    source = f"git+{ROOT.as_uri()}" if (ROOT / ".git").exists() else ROOT
    subprocess.run([*pip, "install", "--quiet", "--no-deps", source], check=True)
    (libraries,) = environment.glob("lib/*/site-packages")
    (libraries / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    (tmp_path / "insitu-demo").mkdir()
    (earlier := tmp_path / "insitu-demo/site.db").write_text("an earlier demo")
    done = subprocess.run(
        [environment / "bin/insitu", "demo", "--json"],
        cwd=tmp_path,
        env={"PATH": os.defpath, "HOME": str(tmp_path)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        check=True,
    )
    outcome = json.loads(done.stdout)
    assert (outcome["home"], earlier.read_text()) == ("insitu-demo-2", "an earlier demo")
    before, after = outcome["flagged_before"], outcome["flagged_after"]
    assert after["in-house"]["rate"] < 0.2 < 0.5 < before["in-house"]["rate"]
    assert after["suspicious"]["rate"] > 0.6
