"""Fixtures that every test may use."""

import os

import pytest

from tests import support

os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture(scope="session")
def shared():
    if not support.SHARED.is_dir():
        reason = f"needs the shared data: set INSITU_SHARED (now {support.SHARED})"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return support.SHARED


@pytest.fixture(scope="session")
def corpus(shared):
    """The folder of real, harmless PE files."""
    return support.pe_corpus()
