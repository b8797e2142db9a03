import lzma
import shutil

import pytest

from agent.kits.install import create_site
from tests.custody.sites import cli, small_files
from vendor_kit.kit.build import Order, wrap_model
from vendor_kit.kit.keys import read_public_key, read_vendor_key
from vendor_kit.model.trees import Booster


@pytest.fixture(autouse=True)
def no_system_log(monkeypatch):
    monkeypatch.setenv("INSITU_SYSLOG", "")


@pytest.fixture(scope="session")
def files(corpus):
    """Forty real files. The site of `worked` has corrected the first thirty."""
    return small_files(corpus)


@pytest.fixture(scope="session")
def worked_template(once, quick_kit, keys, files):
    def make(home):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("INSITU_SYSLOG", "")
            create_site(home, quick_kit, read_public_key(keys / "vendor.pub"), None, "admin")
            (home / "keys/secret-0").write_bytes(bytes(32))
            (home / "site.toml").write_text("[scan]\njobs = 1\n[retrain]\nthreads = 1\n")
            cli(home, "label", "benign", *files[:30], "--author", "ana", "--note", "our build")
            cli(home, "retrain")
            cli(home, "approve", 1)
            cli(home, "token", "create", "proxy", "--role", "scanner")

    return once("custody-site", make)


@pytest.fixture
def worked(worked_template, tmp_path):
    """A site with corrections, a token, and model 1 active."""
    return shutil.copytree(worked_template, tmp_path / "worked")


@pytest.fixture(scope="session")
def ember_home(once, keys, shared):
    """A site with the published EMBER2024 model, which takes every column. It has no rows."""

    def make(folder):
        text = lzma.decompress((shared / "data/ember3/EMBER2024_all.model.xz").read_bytes())
        order = Order(read_vendor_key(keys / "vendor.key"), folder / "ember.kit")
        wrap_model(order, Booster.parse(text.decode()), 0.8)
        trusted = read_public_key(keys / "vendor.pub")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("INSITU_SYSLOG", "")
            create_site(folder / "site", order.output, trusted, None, "admin")

    return once("custody-ember", make) / "site"
