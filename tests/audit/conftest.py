import json
import shutil

import pytest

from tests.audit.fleet import Fleet
from tests.audit.markers import plant
from tests.support import invoke


@pytest.fixture
def fleet(quick_kit, tmp_path):
    (tmp_path / "reports").mkdir()
    return Fleet(quick_kit, tmp_path / "reports")


@pytest.fixture
def run_audit(quick_kit, keys, tmp_path):
    """With a roster of the test's own."""

    def run(*arguments, expect=0):
        fixed = "--kit", quick_kit, "--key", keys / "report.key", "--roster", tmp_path / "roster"
        return invoke("insitu-vendor", "audit", *fixed, *arguments, expect=expect)

    return run


@pytest.fixture
def audit(run_audit):
    return lambda *given, **options: json.loads(run_audit(*given, "--json", **options).stdout)


@pytest.fixture
def marked_home(once, quick_kit, keys, corpus, tmp_path):
    """A site full of markers, whose active model, 1, was trained on them."""
    made = once("audit-marked", lambda folder: plant(folder, quick_kit, keys, corpus))
    return shutil.copytree(made / "site", tmp_path / "marked")
