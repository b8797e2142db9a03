"""What a host that joins gets, and what it may do."""

import hashlib
import json
from dataclasses import replace

import pytest

from agent.retraining.attempts import retrain_lock
from agent.store import hosts
from agent.store.membership import read_membership
from agent.store.site import Site
from tests import postgres
from tests.agent.hosts.members import as_role_of, hosts_of, join
from tests.agent.sites import asked, cli, flip_byte, logged, refusal, sha256, verdicts
from vendor_kit.features.pool import ExtractorPool

pytestmark = pytest.mark.postgres_only
HASH = "a" * 64


def test_a_scanning_host_gives_the_sites_verdicts_and_holds_no_key(worked, files, tmp_path):
    (worked / "site.toml").write_text(
        'name = "Zürich"\n[retention]\ndays = 400\n[scan]\njobs = 1\n'
    )
    gateway = join(worked, "gateway")
    assert verdicts(gateway, files[25:35]) == verdicts(worked, files[25:35])
    assert [*(gateway / "keys").iterdir()] == []
    given = b"".join(p.read_bytes() for p in gateway.rglob("*") if p.is_file())
    given += (tmp_path / "gateway.invitation").read_bytes()
    assert b"PRIVATE KEY" not in given
    assert postgres.PASSWORD.encode() not in given
    assert as_role_of(gateway, "SELECT name FROM shared_files WHERE name LIKE 'keys/%'") == []
    password = read_membership(gateway).url.split(":")[2].split("@")[0]
    assert password not in postgres.server().log.read_text()
    with Site.open(gateway) as site:
        assert (site.settings.name, site.settings.retention.days) == ("Zürich", 400)
    assert asked(gateway, "doctor")["healthy"]
    assert asked(gateway, "status")["files"] == asked(worked, "status")["files"] == 35
    for line in (
        ["rollback"],
        ["retrain"],
        ["token", "create", "mine"],
        ["backup", tmp_path / "backup"],
        ["report", "-o", tmp_path / "report"],
    ):
        assert "only scans" in refusal(gateway, *line)
    assert "first host" in refusal(gateway, "hosts", "add", "another")


def test_the_server_itself_holds_a_scanning_host_to_its_role(home, gateway):
    import psycopg

    cli(home, "label", "malicious", HASH, "--author", "ana")
    cli(home, "label", "benign", "b" * 32, "--author", "ana")
    said = "INSERT INTO corrections (id, digest, label, state, author, note, source, created_at)"
    entry = "INSERT INTO audit_log VALUES (99, 0, '{}', '{}', '{{}}', '')"
    for statement in (
        "INSERT INTO activations (model, at, actor) VALUES (0, 0, 'ana via gateway')",
        "UPDATE models SET passed = true",
        "UPDATE kits SET signer = ''",
        "INSERT INTO tokens VALUES ('mine', 'analyst', '', 0, NULL)",
        "INSERT INTO shared_files VALUES ('models/a.model', 1, '')",
        f"{said} VALUES (9, '', 0, 'standing', 'ana', '', '', 0)",
        f"{said} VALUES (9, '', 0, 'standing', 'ana via sensor', '', '', 0)",
        "UPDATE corrections SET label = 0",
        "UPDATE corrections SET author = 'ana via gateway'",
        f"UPDATE corrections SET state = 'standing', sha256 = '{HASH}' WHERE id = 2",
        "DELETE FROM corrections",
        entry.format("ana", "correction"),
        entry.format("ana via gateway", "approve"),
        "DELETE FROM audit_log",
        "UPDATE hosts SET role = 'admin'",
        "UPDATE hosts SET schedules = true",
        "UPDATE vectors SET data = ''",
        "DELETE FROM files",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            as_role_of(gateway, statement)
    assert as_role_of(gateway, "UPDATE corrections SET state = 'withdrawn' WHERE id = 1") == 0
    assert as_role_of(gateway, "UPDATE hosts SET release = '9' WHERE role = 'owner'") == 0
    assert as_role_of(gateway, f"{said} VALUES (9, '', 0, '', 'ana via gateway', '', '', 0)") == 1


def test_corrections_through_a_scanning_host_bear_its_name(home, gateway, files):
    cli(home, "label", "malicious", HASH, "--author", "ana")
    cli(gateway, "label", "malicious", files[0], "--author", "ana")
    assert logged(home)[-1]["detail"]["author"] == "ana via gateway"
    assert logged(home)[-1]["actor"].endswith(" via gateway")
    assert verdicts(home, files[:1])[0]["source"] == "correction"
    assert "only scans" in refusal(gateway, "label", "withdraw", HASH)
    cli(gateway, "label", "benign", files[0], "--author", "ana")
    cli(gateway, "label", "undo")
    assert verdicts(home, files[:1])[0]["verdict"] == "malicious"
    cli(gateway, "label", "benign", HASH)
    assert "only scans" in refusal(gateway, "label", "settle", HASH, "--as", "benign")
    cli(home, "label", "benign", hashlib.md5(files[1].read_bytes()).hexdigest())
    verdicts(gateway, files[1:2])
    assert "only scans" in refusal(gateway, "label", "confirm", files[1])
    cli(gateway, "label", "withdraw", "--author", "ana")
    assert asked(home, "log", "verify")["intact"]
    assert verdicts(gateway, files[:1]) == verdicts(home, files[:1])


def test_a_waiting_md5_binds_at_the_host_that_first_sees_its_file(home, gateway, files):
    cli(home, "label", "malicious", hashlib.md5(files[0].read_bytes()).hexdigest())
    assert verdicts(gateway, files[:1])[0]["source"] == "correction"
    with Site.open(home) as site, site.local.reading() as connection:
        bound = connection.exec_driver_sql("SELECT sha256, state FROM corrections").all()
    assert bound == [(sha256(files[0]), "standing")]


def test_an_admin_host_gets_the_secrets_but_the_database_cannot_read_them(home):
    standby = join(home, "standby", "--admin")
    with Site.open(standby) as site, Site.open(home) as first:
        assert site.secret(0) == first.secret(0)
        epoch = site.draw_secret()
        assert (first.epoch, first.secret(epoch)) == (1, site.secret(1))
        stored = as_role_of(home, "SELECT data FROM shared_files WHERE name LIKE 'keys/%'")
        assert len(stored) == 2
        assert not any(first.secret(n) in data for n in (0, 1) for (data,) in stored)
        with retrain_lock(first):
            assert "Another retrain" in refusal(standby, "retrain")
    cli(standby, "token", "create", "proxy")
    assert (standby / "keys/identity.key").read_bytes() == (home / "keys/identity.key").read_bytes()


def test_a_damaged_model_is_fetched_again_but_never_used(home, gateway, files):
    (model,) = (gateway / "models").iterdir()
    flip_byte(model)
    assert verdicts(gateway, files[:1]) == verdicts(home, files[:1])
    model.unlink()
    as_role_of(home, "UPDATE shared_files SET data = data || 'x' WHERE name LIKE 'models/%'")
    assert "missing or damaged" in refusal(gateway, "scan", files[0])


def test_a_host_that_fails_the_kit_does_not_join(home, tmp_path, monkeypatch):
    cli(home, "hosts", "add", "sensor", "-o", invitation := tmp_path / "invitation")
    extract = ExtractorPool.extract
    with monkeypatch.context() as patch:
        patch.setattr(
            ExtractorPool, "extract", lambda *a: replace(r := extract(*a), vector=r.vector + 1)
        )
        assert "probe" in refusal(tmp_path / "sensor", "join", invitation)
    changed = "set_byte(data, 5000, get_byte(data, 5000) # 1)"
    flip = f"UPDATE shared_files SET data = {changed} WHERE name LIKE 'kits/%'"
    as_role_of(home, flip)
    assert "kit" in refusal(tmp_path / "other", "join", invitation)
    assert hosts_of(home)["sensor"]["state"] == "invited"
    as_role_of(home, flip)
    cli(tmp_path / "other", "join", invitation)
    assert "already joined" in refusal(tmp_path / "sensor", "join", invitation)


def test_the_owner_upgrades_the_site_and_other_versions_are_refused(home, gateway, monkeypatch):
    cli(home, "hosts", "add", "sensor", "-o", invitation := home.with_name("invitation"))
    with monkeypatch.context() as newer:
        newer.setattr(hosts, "own_release", lambda: "99.0+0099")
        assert "is refused" in refusal(gateway, "status")
        assert "is refused" in refusal(home.with_name("sensor"), "join", invitation)
        cli(home, "status")
        cli(gateway, "label", "benign", HASH)
    for old in (home, gateway):
        assert "the site has 99.0+0099" in refusal(old, "label", "malicious", HASH)


def test_a_removed_host_is_shut_out_and_can_join_again(home, gateway, files, tmp_path):
    cli(home, "hosts", "remove", "Gateway")
    assert "was not removed" in refusal(gateway, "label", "benign", HASH)
    verdicts(gateway, files[:2])
    assert asked(home, "status")["files"] == 0
    assert "no other host" in refusal(home, "hosts", "remove", *hosts_of(home))
    (tmp_path / "gateway.invitation").unlink()
    verdicts(join(home, "gateway"), files[2:3])
    assert asked(home, "status")["files"] == 3


def test_bad_invitations_and_names_are_refused(home, gateway, tmp_path):
    for name in ("a b", "x via gateway", "'", "a" * 64):
        assert "unusable" in refusal(home, "hosts", "add", name)
    assert "has a host" in refusal(home, "hosts", "add", "gateway", "-o", tmp_path / "again")
    assert not (tmp_path / "again").exists()
    invitation = tmp_path / "gateway.invitation"
    assert "already holds a site" in refusal(home, "join", invitation)
    invitation.write_text(invitation.read_text()[:-20])
    assert "not an invitation" in refusal(tmp_path / "new", "join", invitation)
    cli(home, "hosts", "add", "far", "--server", "db.example.org:6543", "-o", tmp_path / "far")
    assert (
        "@db.example.org:6543/" in json.loads((tmp_path / "far").read_text())["membership"]["url"]
    )
