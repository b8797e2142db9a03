"""`starter` on a synthetic mock of EMBER2024's test weeks, and what its kit and rows go on to.

INSITU_EMBER_MOCK names a folder that keeps the mock from one run to the next.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests import support
from tests.ember_mock import QUICK_SETTINGS, write_mock


def measured(folder, *command):
    """A whole command's costs, and what it printed. Its peak is at least this process's own."""
    started = time.perf_counter()
    program = support.BIN / command[0]
    with subprocess.Popen(
        [program, *map(str, command[1:]), "--json"], cwd=folder, stdout=subprocess.PIPE
    ) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1), command
    costs = {
        "seconds": round(time.perf_counter() - started),
        "CPU seconds": round(usage.ru_utime + usage.ru_stime),
        "peak GiB": round(usage.ru_maxrss / 2**20, 2),
        "load": round(os.getloadavg()[0], 1),
    }
    print(*command, costs, file=sys.stderr)
    return costs, [json.loads(line) for line in printed.splitlines()]


def site_figures(folder, corpus):
    """Scan real harmless files, correct the alarms or else the highest scores, and retrain."""
    home = folder / "site"
    support.insitu(home, "init", "--kit", folder / "kit", "--trust", folder / "keys/vendor.pub")
    scan, verdicts = measured(folder, "insitu", "--home", home, "scan", *corpus)
    scored = sorted((v for v in verdicts if v["score"] is not None), key=lambda v: -v["score"])
    flagged = sum(verdict["verdict"] == "malicious" for verdict in scored)
    corrected = scored[: max(flagged, 20)]
    support.insitu(home, "label", "benign", *(verdict["path"] for verdict in corrected))
    retrain, _ = measured(folder, "insitu", "--home", home, "retrain")
    models = json.loads(support.insitu(home, "models", "--json").stdout)["models"]
    return {
        "scan": scan | {"files": len(scored), "flagged": flagged},
        "retrain": retrain | {"corrections": len(corrected), "state": models[-1]["state"]},
    }


def run(small):
    with tempfile.TemporaryDirectory() as scratch:
        folder, corpus = Path(scratch), [support.pe_corpus()]
        mock = Path((not small and os.environ.get("INSITU_EMBER_MOCK")) or folder / "mock")
        mock = mock.absolute()
        if not (mock / "Dot_Net_test.zip").exists():
            mock.mkdir(parents=True, exist_ok=True)
            write_mock(mock, *((540, 6, 500) if small else (720_000, 12, 20_000)))
        options = ()
        if small:
            (folder / "quick.toml").write_text(QUICK_SETTINGS)
            options, corpus = ("--config", "quick.toml"), sorted(corpus[0].rglob("*.pyd"))[:5]
        support.vendor("keygen", folder / "keys")
        kit = "--key", "keys/vendor.key", "-o", "kit", "--from", mock, *options
        costs, [manifest] = measured(folder, "insitu-vendor", "starter", *kit)
        figures = {
            "starter": costs | {"sets": manifest["findings"]["sets"]},
            "kit megabytes": round((folder / "kit").stat().st_size / 1e6),
            **site_figures(folder, corpus),
        }
        if small:
            return figures
        costs, [played] = measured(folder, "insitu-vendor", "timeline", mock, "--train-months", 2)
        rows = played["training_rows"] + sum(slot["rows"] for slot in played["slots"])
        figures["timeline"] = costs | {"rows": rows}
        costs, [result] = measured(folder, "insitu-vendor", "simulate", "kit", mock, "--sites", 2)
        passed = {each["corrections"]: each["passed"] for each in result["corrections"]}
        return figures | {"simulate": costs | {"rows": result["local_rows"], "passed": passed}}


def check(figures):
    assert sum(sum(counts.values()) for counts in figures["starter"]["sets"].values()) > 400
    assert figures["scan"]["files"] == figures["retrain"]["corrections"] == 5
    assert figures["retrain"]["state"] in ("awaiting approval", "not passed")
