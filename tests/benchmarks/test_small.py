"""Every benchmark still runs. Each makes its own checks; none is timed here."""

import json

import pytest

from tests.benchmarks.__main__ import NAMES, figures_of


@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize("name", NAMES)
def test_the_small_version_gives_figures(name):
    assert json.loads(json.dumps(figures_of(name, small=True)))
