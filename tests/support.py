"""What tests and benchmarks share: the data, and the installed commands."""

import fcntl
import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.metadata import entry_points
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("INSITU_SHARED", ROOT.parent / "shared")).resolve()
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "insitu-tests"
BIN = Path(sys.executable).parent
os.environ["INSITU_SYSLOG"] = ""  # or every test would write to the developer's system log


@contextmanager
def locked(path):
    """Keep other test processes away from `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def emptied(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder


def pe_corpus():
    with locked(CACHE / "corpus"):
        tool = SHARED / "tools" / "get-pe-corpus"
        subprocess.run([sys.executable, tool, CACHE / "corpus"], check=True)
    return CACHE / "corpus"


def run(command, *arguments, expect=0, **options):
    """Run an installed command and check its exit code (one, several, or None for any)."""
    done = subprocess.run(
        [BIN / command, *map(str, arguments)],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        **options,
    )
    return _checked(done, expect)


def invoke(command, *arguments, expect=0):
    """Like `run`, but in this process, which saves a second or two."""
    line, out, err, code = [command, *map(str, arguments)], io.StringIO(), io.StringIO(), 0
    main = entry_points(group="console_scripts")[command].load()
    with (
        mock.patch.dict(os.environ),
        mock.patch.multiple(sys, argv=line, stdin=io.StringIO()),
        mock.patch("signal.signal"),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    return _checked(subprocess.CompletedProcess(line, code, out.getvalue(), err.getvalue()), expect)


def _checked(done, expect):
    allowed = (expect,) if isinstance(expect, int) else expect
    assert allowed is None or done.returncode in allowed, (done.stdout, done.stderr)
    assert "Traceback" not in done.stderr, done.stderr
    assert "Error: Unexpected" not in done.stderr, done.stderr
    return done


def vendor(*arguments, **options):
    return run("insitu-vendor", *arguments, **options)


def insitu(home, *arguments, **options):
    return run("insitu", "--home", home, *arguments, **options)


def json_lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]
