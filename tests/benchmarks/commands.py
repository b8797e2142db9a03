"""The commands from keygen to audit, each as a process, on an input and on ten times as much.

Rows are real Android apps, drawn at random, with one correction for every 100 of them. The
baseline is `insitu --version`: the cost of starting at all.
"""

import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from agent import Site
from tests import support

ROWS = (5000, 50_000)


def cpu_seconds():
    return sum(os.times()[:4])


def timed(runner, command, *arguments):
    started, cpu = time.perf_counter(), cpu_seconds()
    runner(command, *arguments)
    return {"s": round(time.perf_counter() - started, 2), "cpu_s": round(cpu_seconds() - cpu, 2)}


def time_commands(folder, table, count, runner, settings):
    rows, corrections, kit = folder / "rows.parquet", folder / "local.parquet", folder / "kit"
    order = np.random.default_rng(0).permutation(len(table))
    parquet.write_table(table.take(order[:count]), rows)
    parquet.write_table(table.take(order[-count // 100 :]), corrections)
    (config := folder / "build.toml").write_text(settings)
    key, trust = ("--key", folder / "vendor.key"), ("--trust", folder / "vendor.pub")
    figures = {"--version": timed(runner, "insitu", "--version")}

    def vendor(*arguments):
        figures[arguments[0]] = timed(runner, "insitu-vendor", *arguments)

    def site(words, *arguments, home="site"):
        line = "--home", folder / home, *words.split(), *arguments
        figures[words] = timed(runner, "insitu", *line)

    vendor("keygen", folder)
    vendor("build", rows, *key, "-o", kit, "--config", config)
    vendor("inspect", kit, *trust)
    site("init", "--kit", kit, *trust)
    site("score", rows, "-o", folder / "scored.parquet")
    site("score --record", rows, "-o", folder / "recorded.parquet")
    site("label import", corrections)
    site("retrain")
    site("show", 1)
    site("models")
    site("status")
    site("replay", 1)
    site("approve", 1)
    site("explain", rows, "--row", 1)
    site("report", "-o", folder / "site.report")
    vendor("audit", folder / "site.report", "--kit", kit, "--key", folder / "report.key")
    site("backup", folder / "backup")
    site("restore", folder / "backup", home="restored")
    site("token create", "sensor", "--role", "scanner")
    for words in (
        "review --list",
        "alerts",
        "files",
        "drift",
        "label list",
        "log verify",
        "doctor",
    ):
        site(words)
    site("rollback")
    site("reject", 1)
    with Site.open(folder / "site") as opened:
        figures["states"] = [model.state for model in opened.models()]
    return figures


def run(small: bool) -> dict:
    # Wide margins cost no time, and let the smaller kit's candidate reach `approve`.
    settings = "[margins]\nmissed = 0.3\nfalse_positives = 0.1\ngraft = 1\n"
    source = parquet.ParquetFile(support.SHARED / "data/android-2012-2015.parquet")
    if small:
        table = next(source.iter_batches(4000, columns=source.schema.names[:200]))
        table, counts, runner = pa.table(table), (3000,), support.invoke
        settings += "[learner]\ntrees = 10\n[hardening]\nevasions = 50\n"
    else:
        table, counts, runner = source.read(), ROWS, support.run
    figures = {}
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            figures[f"{count}_rows"] = time_commands(Path(folder), table, count, runner, settings)
    return figures


def check(figures):
    assert figures["3000_rows"]["states"] == ["active", "rejected"]


if __name__ == "__main__":
    print(json.dumps(run(small=False), indent=2))
