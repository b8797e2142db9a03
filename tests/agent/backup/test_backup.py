import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import zipfile
from pathlib import Path

import pytest

from tests.agent.daemon.harness import Daemon, configure, eventually
from tests.agent.sites import (
    OTHER_USER,
    asked,
    cli,
    contents,
    flip_byte,
    give_away,
    logged,
    model_file,
    needs_root,
    refusal,
    sql,
    verdicts,
)
from vendor_kit.common.files import scratch_folder


@pytest.fixture
def backup(worked, tmp_path):
    cli(worked, "backup", tmp_path / "site.backup")
    return tmp_path / "site.backup"


def repacked(backup, change):
    with zipfile.ZipFile(backup) as source:
        members = {name: source.read(name) for name in source.namelist()}
    manifest = json.loads(members["insitu-backup.json"])
    change(members, manifest)
    with zipfile.ZipFile(backup, "w") as target:
        for name, content in (members | {"insitu-backup.json": json.dumps(manifest)}).items():
            target.writestr(name, content)


def with_huge_settings(members, manifest):
    members["site.toml"] = b"#" * (2 << 20)
    next(m for m in manifest["members"] if m["name"] == "site.toml")["size"] = 2 << 20


def test_a_restored_site_gives_the_same_verdicts_and_replays_the_same_model(
    worked, backup, files, tmp_path
):
    restored = tmp_path / "elsewhere/site"
    assert asked(restored, "restore", backup)["model"] == 1
    found = verdicts(restored, files)
    assert found == verdicts(worked, files)
    assert {line["source"] for line in found} == {"model", "correction"}
    assert asked(restored, "replay", 1)["replayed_digest"] == model_file(worked, 1).stem
    *before, last = logged(restored)
    assert (before, last["action"]) == (logged(worked), "restore")
    assert asked(restored, "log", "verify")["intact"]
    for name in ("site.toml", "keys/identity.key"):
        assert (restored / name).read_bytes() == (worked / name).read_bytes()


def test_secrets_stay_private_whatever_the_umask(worked, tmp_path):
    before = os.umask(0)
    try:
        cli(worked, "backup", "-o", tmp_path / "b")
        cli(tmp_path / "new", "restore", tmp_path / "b")
    finally:
        os.umask(before)
    made = [tmp_path / "b", tmp_path / "new", *(tmp_path / "new").rglob("*")]
    assert [path for path in made if path.stat().st_mode & 0o077] == []
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b", "new", "worked"]


def test_a_file_system_without_modes_gets_no_secrets(worked, tmp_path, monkeypatch):
    make = os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, _: (make(path), Path(path).chmod(0o755)))
    assert "umask=077" in refusal(worked, "backup", tmp_path / "b")
    assert list(tmp_path.iterdir()) == [worked]


def test_beside_a_busy_daemon(worked, tmp_path):
    configure(worked)
    acknowledged, stop = [], threading.Event()
    with tempfile.TemporaryDirectory() as run, Daemon(worked, run) as daemon:

        def correct():
            while not stop.is_set():
                said = {"hash": f"{len(acknowledged) + 2**250:064x}", "label": "malicious"}
                daemon.http.post("/v1/corrections", json=said).raise_for_status()
                acknowledged.append(said["hash"])

        analyst = threading.Thread(target=correct)
        analyst.start()
        try:
            before = list(eventually(lambda: acknowledged, 30))
            cli(worked, "backup", tmp_path / "b")
            assert "in use" in refusal(worked, "restore", tmp_path / "b", "--replace")
            count = len(acknowledged)
            eventually(lambda: len(acknowledged) > count)
        finally:
            stop.set()
            analyst.join()
        checks = {check["name"]: check["status"] for check in asked(worked, "doctor")["checks"]}
        assert checks["daemon"] == "ok"
    assert asked(tmp_path / "new", "restore", tmp_path / "b")["log_intact"]
    kept = sql(tmp_path / "new", "SELECT digest FROM corrections WHERE label = 1 ORDER BY id")
    assert [digest for (digest,) in kept] == acknowledged[: max(len(kept), len(before))]
    assert len(sql(worked, "SELECT id FROM corrections WHERE label = 1")) == len(acknowledged)


def test_a_replaced_site_is_set_aside_and_its_revoked_tokens_stay_revoked(worked, backup):
    cli(worked, "rollback")
    cli(worked, "token", "revoke", "proxy")
    head = asked(worked, "log", "verify")["head"]
    assert "--replace" in refusal(worked, "restore", backup)
    done = asked(worked, "restore", backup, "--replace")
    assert (done["model"], done["tokens"]) == (1, [])
    assert [entry["action"] for entry in logged(worked, "--last", 2)] == ["restore", "revocation"]
    assert asked(done["replaced_site"], "status")["model"] == 0
    assert "backup was restored" in cli(worked, "log", "verify", "--head", head, expect=1).stdout


def test_a_site_whose_database_is_ruined_can_be_replaced(worked, backup):
    (worked / "site.db").write_bytes(b"ruined" * 1000)
    assert "tokens are valid: proxy" in cli(worked, "restore", backup, "--replace").stdout
    assert asked(worked, "status")["model"] == 1


def test_damage_anywhere_in_a_backup_is_refused_or_harmless(worked, backup, tmp_path):
    whole, chance = backup.read_bytes(), random.Random(0)
    expected = {p.relative_to(worked): c for p, c in contents(worked).items() if p.parent != worked}
    # Most of the zip's own structure is at its two ends.
    places = [*chance.sample(range(len(whole)), 10), *range(0, 60, 6), *range(-600, 0, 23)]
    refused = 0
    for place in places:
        home = tmp_path / f"try{place}"
        backup.write_bytes(whole)
        flip_byte(backup, place)
        done = cli(home, "restore", backup, expect=(0, 2))
        if done.returncode:
            refused += 1
            assert "backup" in done.stderr.replace(str(tmp_path), ""), done.stderr
            assert not home.exists()
        else:
            assert all((home / name).read_bytes() == c for name, c in expected.items())
    assert refused > 15


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda members, _: members.update({"keys/secret-0": b"x" * 32}), "does not match"),
        (lambda members, _: members.pop("site.db"), "is damaged"),
        (lambda _, manifest: manifest["members"].pop(0), "not hold a usable site"),
        (lambda _, manifest: manifest["members"][1].update(name="../out"), "cannot be read"),
        (lambda _, manifest: manifest.update(format=2), "upgrade insitu"),
        (lambda _, manifest: manifest.update(insitu=" " * (9 << 20)), "too many members"),
        (lambda _, manifest: manifest["members"].extend(manifest["members"] * 50), "repeat"),
        (lambda members, _: members.update({f"{n:060000}": b"" for n in range(150)}), "too many"),
        (with_huge_settings, "site.toml is too large"),
    ],
)
def test_a_bad_backup_leaves_the_site_as_it_was(worked, backup, change, reason):
    repacked(backup, change)
    before = contents(worked.parent)
    assert reason in refusal(worked, "restore", backup, "--replace")
    assert contents(worked.parent) == before


def test_other_files_and_other_folders_are_refused(backup, quick_kit, tmp_path):
    assert "not an insitu backup" in refusal(tmp_path / "new", "restore", quick_kit)
    assert "holds other files" in refusal(tmp_path, "restore", backup)


KILLED_AT = """
import os, sys
from pathlib import Path
from agent.store.site import Site
from agent.backup import backup
from agent.backup import restore

action, home, file, last = sys.argv[1:]
def progress(step, done, total):
    if step == last and done:
        os.kill(os.getpid(), 9)
if action == "backup":
    backup.back_up(Site.open(Path(home)), Path(file), False, progress)
restore.restore(Path(file), Path(home), False, "admin", progress)
"""


def test_a_killed_backup_leaves_nothing(worked, tmp_path):
    (folder := tmp_path / "backups").mkdir()
    killed = [sys.executable, "-c", KILLED_AT, "backup", worked, folder / "b", "Writing the backup"]
    assert subprocess.run(killed).returncode == -9
    assert not [*folder.iterdir()]


def test_what_a_killed_restore_left_goes_with_the_next(backup, tmp_path):
    home = tmp_path / "new"
    killed = [sys.executable, "-c", KILLED_AT, "restore", home, backup, "Verifying the backup"]
    assert subprocess.run(killed).returncode == -9
    assert [*home.glob(".*/site.db")]
    cli(home, "restore", backup)
    assert not [*home.glob(".*")]


def test_a_backup_removes_the_leftovers_of_dead_processes_only(worked, tmp_path):
    (folder := tmp_path / "backups").mkdir()
    (folder / ".backing-up-k3_9xw2a").mkdir()
    for name in (".backing-up-k3_9xw2a/site.db", ".0123456789abcdef.partial", ".mine.partial"):
        (folder / name).write_text("data")
    with scratch_folder(folder, ".backing-up-") as live:
        (live / "site.db").write_text("data")
        cli(worked, "backup", folder / "b")
        assert {path.name for path in folder.iterdir()} == {"b", live.name, ".mine.partial"}


def test_a_backup_overwrites_only_when_asked(worked, backup):
    assert "--replace" in refusal(worked, "backup", backup)
    assert "inside the site" in refusal(worked, "backup", worked / "site.db", "--replace")
    assert "Name a file" in refusal(worked, "backup", backup.parent)
    cli(worked, "rollback")
    assert asked(worked, "backup", backup, "--replace")["log_head"].startswith("35:")


@pytest.mark.parametrize("part", ["active", "earlier", "secret"])
def test_a_damaged_site_does_not_displace_a_good_backup(worked, backup, part):
    parts = {"active": model_file(worked, 1), "earlier": model_file(worked, 0)}
    parts.get(part, worked / "keys/secret-0").unlink()
    before = backup.read_bytes()
    assert "missing or damaged" in refusal(worked, "backup", backup, "--replace")
    assert backup.read_bytes() == before


def test_a_damaged_model_that_is_not_in_use_is_left_out(worked, tmp_path):
    flip_byte(model_file(worked, 0))
    (worked / "keys/stray file~").touch()
    assert "model 0" in asked(worked, "backup", tmp_path / "b")["left_out"][0]
    cli(tmp_path / "new", "restore", tmp_path / "b")
    assert asked(tmp_path / "new", "replay", 0)["repaired"]


@needs_root
def test_root_follows_its_own_link_but_not_the_site_owners(worked, tmp_path):
    settings = worked / "site.toml"
    settings.symlink_to(settings.rename(tmp_path / "managed.toml"))
    cli(worked, "backup", tmp_path / "a")
    assert b"[retrain]" in zipfile.ZipFile(tmp_path / "a").read("site.toml")
    os.lchown(settings, OTHER_USER, OTHER_USER)
    assert "another user has made" in refusal(worked, "backup", tmp_path / "b")


@needs_root
def test_what_root_restores_belongs_to_the_sites_owner(worked, backup):
    give_away(worked)
    cli(worked, "restore", backup, "--replace")
    assert {path.stat().st_uid for path in worked.rglob("*")} == {OTHER_USER}
