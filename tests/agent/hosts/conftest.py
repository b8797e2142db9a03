"""Sites in PostgreSQL, and hosts that join them."""

import pytest

from tests import postgres
from tests.agent.hosts.members import join


@pytest.fixture
def url():
    """Of an empty database."""
    return postgres.server().new_database()


@pytest.fixture
def gateway(home):
    """The folder of a host that only scans."""
    return join(home, "gateway")
