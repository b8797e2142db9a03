"""Sites at several stages, each made once and copied for a test."""

import json
import shutil

import numpy as np
import pytest

from agent.store.membership import read_membership
from tests.postgres import on_chosen_database
from tests.support import invoke, vendor
from vendor_kit.tables.read import read_table
from vendor_kit.tables.write import TableWriter


class Admin:
    """Runs `insitu` at one site."""

    def __init__(self, home):
        self.home = home

    def __call__(self, *arguments, expect=0):
        return invoke("insitu", "--home", self.home, *arguments, expect=expect)

    def json(self, *arguments, expect=0):
        return json.loads(self(*arguments, "--json", expect=expect).stdout)

    def refused(self, *arguments):
        return self(*arguments, expect=2).stderr

    def states(self):
        return [model["state"] for model in self.json("models")["models"]]

    def copied(self, home):
        if read_membership(self.home):  # a copy of its folder would share its database
            self("backup", backup := home.with_suffix(".backup"))
            Admin(home)("restore", backup)
        else:
            shutil.copytree(self.home, home)
        return Admin(on_chosen_database(home))


def write_table(path, table):
    with TableWriter(path) as writer:
        writer.write(table)
    return path


@pytest.fixture
def admin(home):
    return Admin(home)


@pytest.fixture(scope="session")
def default_kit(once, keys, shared):
    """From real PE headers, by the installed command, with default training."""

    def make(folder):
        table, key = shared / "data/pe-brazil.parquet", keys / "vendor.key"
        (config := folder / "build.toml").write_text("attacked = 100\n")
        vendor(
            "build",
            table,
            "--key",
            key,
            "-o",
            folder / "default.kit",
            "--fpr",
            0.02,
            "--config",
            config,
        )

    return once("site-default-kit", make) / "default.kit"


@pytest.fixture(scope="session")
def harmless(once, shared):
    """A table of 120 real harmless files."""

    def make(folder):
        table = read_table([shared / "data/ember3/golden.parquet"], labelled=False)
        _, distinct = np.unique(table.sha256, return_index=True)
        write_table(folder / "harmless.parquet", table.take(distinct[:120]))

    return once("harmless", make) / "harmless.parquet"


@pytest.fixture(scope="session")
def stage(once, keys, harmless):
    """`stage(name, kit, go_on)` is a site with honest corrections, on which `go_on` has run."""

    def stage(name, kit, go_on):
        def make(folder):
            admin = Admin(folder)
            admin("init", "--kit", kit, "--trust", keys / "vendor.pub")
            (folder / "keys/secret-0").write_bytes(bytes(32))
            (folder / "site.toml").write_text("[retrain]\nthreads = 1\n")
            admin("label", "import", harmless, "--as", "benign", "--author", "ana")
            go_on(admin)

        return Admin(once(name, make))

    return stage


@pytest.fixture
def retrained(stage, quick_kit, tmp_path):
    """Models 1 and 2 have passed, with different secrets. The base is still active."""

    def go_on(admin):
        admin("retrain")
        (admin.home / "keys/secret-1").write_bytes(bytes([1]) * 32)
        admin("retrain")

    return stage("retrained", quick_kit, go_on).copied(tmp_path / "retrained")


@pytest.fixture
def poisoned(stage, default_kit, shared, tmp_path):
    """Mallory has called 500 rows of real malware benign, and model 1 has not passed."""

    def go_on(admin):
        table = read_table([shared / "data/pe-brazil.parquet"])
        rows = np.random.default_rng(0).choice(np.flatnonzero(table.labels), 500, replace=False)
        lies = table.take(rows)
        lies.labels[:] = 0
        write_table(tmp_path / "lies.parquet", lies)
        admin("label", "import", tmp_path / "lies.parquet", "--author", "mallory")
        admin("retrain", expect=1)

    return stage("poisoned", default_kit, go_on).copied(tmp_path / "poisoned")


@pytest.fixture
def demo(once, tmp_path, monkeypatch):
    """What `insitu demo` printed. The current folder holds a copy of what it left."""
    monkeypatch.delenv("INSITU_HOME", raising=False)

    def make(folder):
        monkeypatch.chdir(folder)
        (folder / "printed").write_text(invoke("insitu", "demo").stdout)

    folder = once("demo", make)
    shutil.copytree(folder / "insitu-demo", tmp_path / "insitu-demo")
    monkeypatch.chdir(tmp_path)
    return (folder / "printed").read_text()
