import pytest

from agent.scanning.scanner import Scanner
from agent.store.site import Site
from tests.agent.daemon.harness import configure, correct
from tests.agent.scanning.makers import BAD, GOOD, STUB, digest
from tests.agent.scanning.tools import need_libarchive


@pytest.fixture(autouse=True)
def _libarchive():
    need_libarchive()


@pytest.fixture
def make_scanner(home, site, pool):
    """Each call is as a new start, with these settings. An analyst has corrected BAD and GOOD."""
    correct(site, {digest(BAD): 1, digest(GOOD): 0, digest(STUB): 0})
    made = []

    def make(workers=pool, **sections):
        configure(home, **sections)
        made.append((opened := Site.open(home), Scanner(opened, workers)))
        return made[-1][1]

    yield make
    for opened, scanner in made:
        scanner.recorder.close()
        opened.database.close()


@pytest.fixture
def scan(make_scanner):
    scanner = make_scanner()
    return lambda data: scanner.scan_bytes(data, None)
