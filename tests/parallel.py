"""The whole suite runs in two processes; tests that are named run in one."""

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_xdist_auto_num_workers(config):
    return 0 if config.getoption("file_or_dir") else 2
