"""The small version of every benchmark gives the right values. None is judged by its time."""

import json
from importlib import import_module

import pytest

from tests.benchmarks.__main__ import NAMES


@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.postgres_only] * (n == "hosts")) for n in NAMES]
)
def test_the_small_version_gives_the_right_figures(name):
    benchmark = import_module(f"tests.benchmarks.{name}")
    figures = json.loads(json.dumps(benchmark.run(small=True)))
    assert figures
    if hasattr(benchmark, "check"):
        benchmark.check(figures)
