import os
import subprocess

import numpy as np
import pyarrow.parquet as pq
import pytest

from agent.retraining.attempts import retrain_lock
from agent.store.site import Site
from tests.agent.sites import asked, cli, contents, flip_byte, logged, refusal, sql, verdicts
from tests.support import BIN, invoke
from vendor_kit.kit.keys import fingerprint, generate_keys, read_vendor_key
from vendor_kit.kit.kit_file import open_kit, write_kit


@pytest.fixture
def key(keys):
    return read_vendor_key(keys / "vendor.key")


@pytest.fixture
def reissue(quick_kit, key, tmp_path):
    """The quick kit, which is version 10, with another head. Much quicker than a build."""
    with open_kit(quick_kit, None) as kit:
        manifest = kit.manifest
    members = tmp_path / "members"
    members.mkdir()
    content = quick_kit.read_bytes()
    for member in reversed(manifest.members):
        (members / member.name).write_bytes(content[len(content) - member.size :])
        content = content[: len(content) - member.size]

    def signed(version, signer=key, **changes):
        changed = manifest.model_copy(update={"version": version, **changes})
        write_kit(tmp_path / "offered.kit", changed, members, signer)
        return tmp_path / "offered.kit"

    return signed


def test_an_upgrade_with_other_columns_and_a_rotated_key(worked, keys, files, shared, tmp_path):
    table = pq.read_table(shared / "data/pe-brazil.parquet").drop_columns("header.timestamp")
    pq.write_table(table, tmp_path / "rows.parquet")
    (tmp_path / "build.toml").write_text(
        "attacked = 20\n[learner]\ntrees = 30\nrate = 0.3\n[hardening]\nevasions = 100\n"
        "[margins]\nmissed = 0.1\nfalse_positives = 0.1\ncertified = 0.3\n"
    )
    invoke("insitu-vendor", "keygen", tmp_path / "next", "--succeeds", keys / "vendor.key")
    invoke(
        *("insitu-vendor", "build", tmp_path / "rows.parquet", "--fpr", 0.02),
        *("--key", tmp_path / "next/vendor.key", "--config", tmp_path / "build.toml"),
        *("-o", tmp_path / "next.kit"),
    )
    before = verdicts(worked, files)
    kept = [f"SELECT * FROM {name}" for name in ("corrections", "files", "scans")]
    records = [sql(worked, query) for query in kept]

    done = asked(worked, "kit", "install", tmp_path / "next.kit")
    assert (done["base"], done["active"], done["new_signer"]) == (2, 1, True)
    assert (done["corrections"], done["unusable_corrections"]) == (30, 0)
    assert [sql(worked, query) for query in kept] == records
    assert verdicts(worked, files) == before
    assert logged(worked)[-1]["detail"]["signer"] == done["signer"]

    assert "insitu retrain" in cli(worked, "status").stdout
    assert asked(worked, "retrain")["model"] == 3
    assert len(sql(worked, "SELECT * FROM model_rows WHERE model = 3 AND label = 0")) == 30
    assert asked(worked, "status")["model"] == 1
    cli(worked, "approve", 3, "--note", "change 41")
    assert logged(worked)[-1]["detail"]["note"] == "change 41"
    explained = asked(worked, "explain", before[35]["sha256"])
    assert (explained["model"], explained["base"]["model"]) == (3, 2)
    cli(worked, "rollback")
    # The new base knows none of the corrections, so nobody is urged to approve it.
    assert asked(worked, "status")["awaiting_approval"] == []
    assert "approve" not in cli(worked, "status").stdout
    assert verdicts(worked, files) == before
    assert asked(worked, "log", "verify")["intact"]


@pytest.mark.parametrize(
    ("version", "changes", "reason"),
    [
        (9, {}, "already has 10"),
        (10, {}, "already has 10"),
        (11, {"lineage": "other"}, "lineage other"),
        (11, {"extractor_version": None}, "vectors only"),
        (11, {"extractor_version": 99}, "extractor version 99"),
    ],
)
def test_an_unfit_kit_is_refused_and_nothing_changes(worked, reissue, version, changes, reason):
    before = contents(worked)
    assert reason in refusal(worked, "kit", "install", reissue(version, **changes))
    assert contents(worked) == before


def test_a_strangers_or_a_changed_kit_is_refused(worked, reissue, tmp_path):
    before = contents(worked)
    stranger = generate_keys(tmp_path / "stranger")
    endorsed_by_stranger = generate_keys(tmp_path / "endorsed", stranger)
    for signer in (stranger, endorsed_by_stranger):
        assert "not the trusted one" in refusal(worked, "kit", "install", reissue(11, signer))
    size = reissue(11).stat().st_size
    for place in np.random.default_rng(0).integers(size, size=5):
        flip_byte(offered := reissue(11), place)
        assert "changed after signing" in refusal(worked, "kit", "install", offered)
    assert contents(worked) == before


def test_a_site_may_skip_a_key_and_then_refuses_the_earlier_ones(worked, reissue, key, tmp_path):
    second = generate_keys(tmp_path / "second", key)
    third = generate_keys(tmp_path / "third", second)
    assert fingerprint(third.public) in cli(worked, "kit", "install", reissue(11, third)).stdout
    for retired in (key, second, generate_keys(tmp_path / "fork", key)):
        assert "has replaced" in refusal(worked, "kit", "install", reissue(12, retired))
    assert not asked(worked, "kit", "install", reissue(12, third))["new_signer"]
    cli(worked, "approve", 3)
    assert asked(worked, "log", "verify")["intact"]


def test_a_running_retrain_keeps_its_kit(worked, reissue):
    with Site.open(worked) as site, retrain_lock(site):
        assert "retrain is running" in refusal(worked, "kit", "install", reissue(11))
    assert asked(worked, "status")["kit_version"] == 10


def test_a_damaged_kit_is_repaired_only_by_the_same_kit(worked, quick_kit, reissue):
    [stored] = worked.glob("kits/*")
    flip_byte(stored)
    assert "lineage" in refusal(worked, "kit", "install", reissue(10, lineage="other"))
    assert asked(worked, "kit", "install", quick_kit)["outcome"] == "repaired"
    assert stored.read_bytes() == quick_kit.read_bytes()
    assert logged(worked)[-1]["action"] == "kit-repair"


@pytest.fixture
def without_rows(ember_home):
    return ember_home.parent / "ember.kit"


def test_a_kit_that_ends_retraining_needs_a_yes(worked, without_rows):
    before = contents(worked)
    assert asked(worked, "kit", "install", without_rows, "--dry-run")["ends_retraining"]
    done = cli(worked, "kit", "install", without_rows, expect=2)
    assert "RETRAINING ENDS" in done.stdout
    assert "--yes" in done.stderr
    assert contents(worked) == before

    cli(worked, "kit", "install", without_rows, "--yes")
    status, printed = asked(worked, "status"), cli(worked, "status").stdout
    assert (status["can_retrain"], status["trainable_corrections"]) == (False, 0)
    assert "cannot retrain" in printed
    assert "can be trained on" not in printed


@pytest.mark.parametrize(("answer", "retrains"), [(b"\n", True), (b"y\n", False)])
def test_a_terminal_is_asked(worked, without_rows, answer, retrains):
    keyboard, terminal = os.openpty()
    os.write(keyboard, answer)
    line = [BIN / "insitu", "--home", worked, "kit", "install", without_rows]
    done = subprocess.run(line, stdin=terminal, capture_output=True, text=True)
    os.close(keyboard)
    os.close(terminal)
    assert "end retraining?" in done.stderr
    assert asked(worked, "status")["can_retrain"] == retrains


def test_init_says_that_a_site_cannot_retrain(without_rows, keys, tmp_path):
    done = cli(tmp_path / "new", "init", "--kit", without_rows, "--trust", keys / "vendor.pub")
    assert "cannot retrain" in done.stdout
    assert "insitu retrain" not in done.stdout
