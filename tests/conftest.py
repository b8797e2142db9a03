"""Fixtures that every test may use."""

import os
import shutil
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from agent.kits.install import create_site
from agent.store.site import Site
from tests import support
from tests.postgres import on_chosen_database
from vendor_kit.features.pool import shared_pool
from vendor_kit.kit.build import BuildRequest, build_kit
from vendor_kit.kit.keys import generate_keys, private_pem, read_public_key, read_vendor_key
from vendor_kit.kit.plan import BuildSettings
from vendor_kit.tables.read import read_batches

QUICK_SETTINGS = BuildSettings(
    learner={"trees": 80},
    hardening={"evasions": 400},
    attacked=130,
    margins={"missed": 0.06, "false_positives": 0.04},
)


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


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """`once(name, make)` is a folder that `make` has filled, once for all test processes.

    Runs that name the same folder in INSITU_TEST_FIXTURES share them too.
    """
    root = tmp_path_factory.getbasetemp()
    root = root.parent if os.environ.get("PYTEST_XDIST_WORKER") else root
    root = Path(os.environ.get("INSITU_TEST_FIXTURES", root))

    def made(name, make):
        folder, done = root / f"once-{name}", root / f"once-{name}.done"
        with support.locked(folder):
            if not done.exists():
                make(support.emptied(folder))
                done.touch()
        return folder

    return made


@pytest.fixture(scope="session")
def keys(once):
    """A folder with vendor.key, vendor.pub and report.key."""
    return once("keys", generate_keys)


@pytest.fixture(scope="session")
def quick_kit(once, keys, shared):
    """A kit from real PE headers that retrains quickly, with margins that honest sites pass."""

    def make(folder):
        order = BuildRequest(
            read_vendor_key(keys / "vendor.key"),
            folder / "quick.kit",
            fpr=0.02,
            version=10,
            settings=QUICK_SETTINGS,
        )
        build_kit(order, read_batches([shared / "data/pe-brazil.parquet"]))

    return once("quick-kit", make) / "quick.kit"


@pytest.fixture
def home(once, quick_kit, keys, tmp_path):
    """A new site with the quick kit, and keys of its own."""
    trusted = read_public_key(keys / "vendor.pub")
    template = once("site", lambda folder: create_site(folder, quick_kit, trusted, None, "admin"))
    copy = shutil.copytree(template, tmp_path / "site")
    (copy / "keys/secret-0").write_bytes(os.urandom(32))
    (copy / "keys/identity.key").write_bytes(private_pem(Ed25519PrivateKey.generate()))
    (copy / "site.toml").write_text("[retrain]\nthreads = 1\n")
    return on_chosen_database(copy)


@pytest.fixture
def site(home):
    with Site.open(home) as opened:
        yield opened


@pytest.fixture(autouse=True, scope="module")
def _no_parser_outlives_its_module():
    """Some tests count this process's parsers."""
    yield
    if shared_pool.cache_info().currsize:
        shared_pool(os.getpid()).close()
        shared_pool.cache_clear()
