"""Run the benchmarks in turn, and print and save their figures."""

import argparse
import json
import os
import platform
import re
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from importlib import import_module
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path

from tests.support import ROOT

NAMES = sorted(
    path.stem
    for path in Path(__file__).parent.glob("*.py")
    if re.search(r"^def run\(", path.read_text(), re.MULTILINE)
)


def figures_of(name, small):
    return import_module(f"tests.benchmarks.{name}").run(small)


def host():
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "load": round(os.getloadavg()[0], 1),
        "python": platform.python_version(),
        "insitu": version("insitu"),
    }


def measure(name, small):
    """In a new process, so that no benchmark inherits another's memory or imports."""
    about = {"benchmark": name, "small": small, "date": f"{datetime.now(UTC):%F}", "host": host()}
    started = time.perf_counter()
    # Named by its module: a spawned process does not import a package's __main__.
    task = import_module("tests.benchmarks.__main__").figures_of
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        figures = process.submit(task, name, small).result()
    return about | {"seconds": round(time.perf_counter() - started), "figures": figures}


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(NAMES)}")
    parser.add_argument("--small", action="store_true", help="the quick versions that CI runs")
    parser.add_argument("--output", type=Path, default=ROOT / "build/benchmarks", metavar="DIR")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no benchmark {min(unknown)}; there are {', '.join(NAMES)}")
    options.output.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in options.names or NAMES:
        print(f"Running {name}", file=sys.stderr)
        try:
            text = json.dumps(measure(name, options.small), indent=2)
        except Exception:
            traceback.print_exc()
            failed.append(name)
            continue
        print(text, flush=True)
        (options.output / f"{name}{'-small' * options.small}.json").write_text(text + "\n")
    print(f"The figures are in {options.output}.", file=sys.stderr)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
