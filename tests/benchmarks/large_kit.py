"""`insitu retrain` at 400,000 synthetic training rows of full width."""

import tempfile
from pathlib import Path

from tests.benchmarks import wide
from vendor_kit.kit.plan import BuildSettings


def run(small):
    # The search for the hardening is the vendor's cost, and is timed by `retrain`'s build.
    rows, settings = (800, wide.SMALL) if small else (400_000, BuildSettings(hardening={}))
    with tempfile.TemporaryDirectory() as scratch:
        return wide.retrain_figures(Path(scratch), rows, settings)
