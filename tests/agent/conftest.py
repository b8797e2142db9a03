"""Sites, real files and a running daemon, for the agent's tests."""

import lzma
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from agent.daemon.events import VerdictLog
from agent.daemon.service import Service
from agent.kits.install import create_site
from agent.scanning.scanner import Scanner
from agent.store.site import Site
from tests.agent.daemon.harness import Daemon, configure, correct, sha256
from tests.agent.sites import cli, small_files
from tests.agent.weekend import make_weekend
from tests.postgres import on_chosen_database
from vendor_kit.features.pool import ExtractorPool, Limits
from vendor_kit.kit.build import BuildRequest, wrap_model
from vendor_kit.kit.keys import read_public_key, read_vendor_key
from vendor_kit.model.trees import Booster


@dataclass(frozen=True)
class Samples:
    """Real, harmless PE files. An analyst has called one benign and one malicious."""

    folder: Path
    good: Path
    bad: Path
    cut: Path
    text: Path


def public_folder():
    """Short enough for a socket's address, and open to the other users that tests play."""
    with tempfile.TemporaryDirectory(prefix="insitu-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


run = pytest.fixture(public_folder, name="run")
shared_run = pytest.fixture(public_folder, name="shared_run", scope="session")


@pytest.fixture(scope="session")
def samples(shared_run, corpus):
    folder = shared_run / "roots/samples"
    folder.mkdir(parents=True)
    first, second = sorted(corpus.rglob("*.exe"))[:2]
    made = Samples(folder, *(folder / n for n in ("good.exe", "bad.exe", "cut.exe", "notes.txt")))
    shutil.copy(first, made.good)
    shutil.copy(second, made.bad)
    made.cut.write_bytes(b"MZ" + bytes(100))
    made.text.write_text("Not a program.\n")
    return made


@pytest.fixture(scope="session")
def daemon(shared_run, samples, quick_kit, keys):
    """One daemon for the tests that leave its site as they found it."""
    home = shared_run / "site"
    create_site(home, quick_kit, read_public_key(keys / "vendor.pub"), None, "admin")
    configure(
        home,
        scan={"jobs": 2, "max_file_mib": 8},
        clients={"analyst_group": "adm", "scanner_group": "mail"},
        clamd={"tcp": "127.0.0.1:0", "roots": [samples.folder.parent]},
        api={"tcp": "127.0.0.1:0"},
    )
    with Site.open(on_chosen_database(home)) as site:
        correct(site, {sha256(samples.good): 0, sha256(samples.bad): 1})
    with Daemon(home, shared_run) as running:
        yield running


@pytest.fixture(scope="module")
def pool():
    with ExtractorPool(1, Limits()) as started:
        yield started


@pytest.fixture
def make_service(home, pool, tmp_path):
    """The daemon's core in this process. Each call is as a new start, with these settings."""
    with ExitStack() as stack:

        def make(**sections):
            configure(home, **sections)
            site = stack.enter_context(Site.open(home))
            scanner, log = Scanner(site, pool), VerdictLog(site, tmp_path / "verdicts.jsonl")
            stack.callback(log.close)
            stack.callback(scanner.recorder.close)
            return Service(site, scanner, log)

        yield make


@pytest.fixture(scope="session")
def files(corpus):
    """Forty real files. The site of `worked` has corrected the first thirty."""
    return small_files(corpus)


@pytest.fixture(scope="session")
def worked_template(once, quick_kit, keys, files):
    def make(home):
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
    return on_chosen_database(shutil.copytree(worked_template, tmp_path / "worked"))


@pytest.fixture(scope="session")
def ember_home(once, keys, shared):
    """A site with the published EMBER2024 model, which takes every column. It has no rows."""

    def make(folder):
        text = lzma.decompress((shared / "data/ember3/EMBER2024_all.model.xz").read_bytes())
        order = BuildRequest(read_vendor_key(keys / "vendor.key"), folder / "ember.kit")
        wrap_model(order, Booster.parse(text.decode()), 0.8)
        trusted = read_public_key(keys / "vendor.pub")
        create_site(folder / "site", order.output, trusted, None, "admin")

    return once("custody-ember", make) / "site"


@pytest.fixture
def weekend(once, quick_kit, keys, corpus, shared, tmp_path):
    """The home of a site with over 200 false alarms on the real corpus."""
    made = once("weekend", lambda home: make_weekend(home, quick_kit, keys, corpus, shared))
    return on_chosen_database(shutil.copytree(made, tmp_path / "weekend"))
