"""`insitu retrain` at 400,000 synthetic training rows of full width."""

import tempfile
from pathlib import Path

from tests.benchmarks import wide
from vendor_kit.kit.plan import BuildSettings

# What `build` chooses at 40,000 rows; searching again would take most of the run.
_CHOSEN = BuildSettings(hardening={"base_weight": 0.05, "certified_share": 0.05})


def run(small):
    rows, settings = (800, wide.SMALL) if small else (400_000, _CHOSEN)
    with tempfile.TemporaryDirectory() as scratch:
        return wide.retrain_figures(Path(scratch), rows, settings)
