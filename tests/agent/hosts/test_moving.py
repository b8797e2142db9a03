"""Starting a site in PostgreSQL, moving one there, and its backups."""

import shutil
import subprocess
import zipfile

import psutil
import pytest

from agent.store import copying
from agent.store.site import Site
from tests import postgres
from tests.agent.daemon.harness import eventually
from tests.agent.hosts.members import hosts_of, join
from tests.agent.sites import asked, cli, logged, refusal, sha256, verdicts
from tests.postgres import PASSWORD
from tests.support import BIN

needs_server = pytest.mark.postgres_only


@pytest.fixture
def in_sqlite(worked_template, tmp_path):
    return shutil.copytree(worked_template, tmp_path / "worked")


@pytest.fixture
def init(quick_kit, keys):
    return ("init", "--kit", quick_kit, "--trust", keys / "vendor.pub", "--database")


def rows_of(home):
    with Site.open(home) as site, site.database.reading() as connection:
        return {
            table.name: connection.execute(table.select().order_by(*table.primary_key)).all()
            for table in copying.SITE_TABLES
        }


@needs_server
def test_a_new_site_works_and_never_shows_its_password(init, url, files, tmp_path):
    home = tmp_path / "site"
    said = [cli(home, *init, url.replace("postgresql:", "postgresql+psycopg:"))]
    said += [cli(home, "label", "malicious", files[0]), cli(home, "scan", files[0], expect=1)]
    said += [cli(home, *line) for line in (["status", "--json"], ["doctor"], ["log"], ["hosts"])]
    said.append(cli(home, "backup", tmp_path / "backup"))
    assert not (home / "site.db").exists()
    assert asked(home, "status")["corrections"] == {"standing": 1}
    assert not any(PASSWORD in done.stdout + done.stderr for done in said)
    holders = [
        p for p in tmp_path.rglob("*") if p.is_file() and PASSWORD.encode() in p.read_bytes()
    ]
    assert holders == [home / "database.toml"]
    assert holders[0].stat().st_mode & 0o777 == 0o600
    assert "already holds a site" in refusal(tmp_path / "second", *init, url)
    assert not (tmp_path / "second").exists()


@needs_server
def test_a_password_from_the_environment_is_kept_for_the_daemon(init, tmp_path, monkeypatch):
    server, password = postgres.server(), "p@ss: wörd/%41?#"
    server.sql(f"CREATE ROLE awkward LOGIN CREATEROLE PASSWORD '{password}'")
    server.sql("CREATE DATABASE awkward OWNER awkward")
    monkeypatch.setenv("PGPASSWORD", password)
    cli(home := tmp_path / "site", *init, f"postgresql://awkward@127.0.0.1:{server.port}/awkward")
    monkeypatch.delenv("PGPASSWORD", raising=False)
    assert hosts_of(join(home, "gateway"))["gateway"]["role"] == "scanner"


@needs_server
def test_a_password_leaves_the_command_line_before_any_work(init, url, tmp_path):
    line = [BIN / "insitu", "--home", tmp_path / "site", *init, url]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as process:
        eventually((tmp_path / "site").exists)
        shown = psutil.Process(process.pid).cmdline()
    assert (process.returncode, "".join(shown).strip()) == (0, "insitu")


@needs_server
@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda url: url.replace(PASSWORD, "wrong-hunter2"), "password authentication failed"),
        (lambda url: url.replace(PASSWORD, "a@hunter2"), "write it as %40"),
        (lambda url: url.replace("postgresql", "mysql"), "cannot be kept in mysql"),
        (lambda url: url.replace("://", " hunter2 "), "cannot be read"),
        (lambda url: f"{url}_absent", "does not exist"),
        (lambda url: f"{url}?no_such_option=1", "no_such_option"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(init, url, tmp_path, change, said):
    error = refusal(tmp_path / "site", *init, change(url))
    assert said in error
    assert "hunter2" not in error
    assert PASSWORD not in error
    assert not (tmp_path / "site").exists()


@needs_server
def test_a_database_that_is_unfit_is_refused(init, url, tmp_path):
    server = postgres.server()
    server.sql("CREATE TABLE payroll (name text)", url.rpartition("/")[2])
    assert "holds other tables" in refusal(tmp_path / "site", *init, url)
    narrow = server.new_database("ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    assert "--encoding UTF8" in refusal(tmp_path / "site", *init, narrow)


def test_a_url_of_sqlite_names_the_sites_file(init, tmp_path, files):
    home, file = tmp_path / "site", tmp_path / "elsewhere.db"
    cli(home, *init, f"sqlite:///{file}")
    cli(home, "label", "benign", files[0])
    assert sha256(files[0]).encode() in file.read_bytes()
    assert asked(home, "hosts") == {"hosts": []}
    assert "insitu move" in refusal(home, "hosts", "add", "gateway")
    assert "new file" in refusal(tmp_path / "second", *init, f"sqlite:///{file}")


@needs_server
def test_a_moved_site_has_every_row_and_goes_on(in_sqlite, url, files):
    cli(in_sqlite, "label", "malicious", "a" * 64, "--note", "nul \0, escape \ufdd00, é, 100%s")
    scanned, before = verdicts(in_sqlite, files), rows_of(in_sqlite)
    moved = asked(in_sqlite, "move", "--database", url)
    after = rows_of(in_sqlite)
    assert after["audit_log"].pop().action == "move"
    assert after == before
    assert moved["rows"] == sum(map(len, before.values()))
    assert [p.name for p in in_sqlite.glob("replaced-*/site.db")] == ["site.db"]
    assert verdicts(in_sqlite, files) == scanned
    assert len(rows_of(in_sqlite)["scans"]) == len(before["scans"]) + len(files)
    cli(in_sqlite, "rollback")
    assert asked(in_sqlite, "log", "verify")["intact"]
    assert "already" in refusal(in_sqlite, "move", "--database", url)


@needs_server
def test_a_copy_that_differs_leaves_the_site_where_it_was(in_sqlite, url, monkeypatch):
    insert = copying.insert_many
    with monkeypatch.context() as patch:
        patch.setattr(
            copying, "insert_many", lambda c, t, n, r: insert(c, t, n, r[t.name == "tokens" :])
        )
        assert "table tokens differs" in refusal(in_sqlite, "move", "--database", url)
    with Site.open(in_sqlite) as site:
        assert site.link is None
    cli(in_sqlite, "move", "--database", url)


@needs_server
def test_a_command_that_began_before_the_move_cannot_write_to_the_old_database(in_sqlite, url):
    with Site.open(in_sqlite) as site:
        postgres.move_to(postgres.server(), shutil.copytree(in_sqlite, in_sqlite.with_name("twin")))
        shutil.copy(in_sqlite.with_name("twin") / "database.toml", in_sqlite)
        with pytest.raises(Exception, match="has just moved"), site.database.writing():
            pass


@needs_server
def test_a_backup_restores_to_sqlite_or_to_another_server(worked, url, files, tmp_path):
    verdicts(worked, files[-3:])
    cli(worked, "backup", backup := tmp_path / "backup")
    with zipfile.ZipFile(backup) as archive:
        assert {name.split("/")[0] for name in archive.namelist()} == {
            *("site.db", "site.toml", "keys", "kits", "models", "insitu-backup.json")
        }
    original = rows_of(worked)
    for name, options in (("in-sqlite", ()), ("on-server", ("--database", url))):
        home = tmp_path / name
        assert asked(home, "restore", backup, *options)["log_intact"]
        restored = rows_of(home)
        assert restored["audit_log"].pop().action == "restore"
        assert restored == original
        assert (home / "site.db").exists() == (not options)
        assert asked(home, "doctor")["healthy"]
    assert "holds this site" in refusal(tmp_path / "third", "restore", backup, "--database", url)


@needs_server
def test_a_restore_reaches_the_other_hosts_and_sets_the_later_state_aside(
    worked, home, files, tmp_path
):
    cli(worked, "backup", backup := tmp_path / "backup")
    gateway = join(worked, "gateway")
    cli(worked, "label", "malicious", files[-1])
    cli(worked, "token", "revoke", "proxy")
    cli(worked, "rollback")
    (later,) = verdicts(gateway, files[-1:])
    assert (later["source"], later["model"]) == ("correction", 0)
    assert "first host" in refusal(gateway, "restore", backup, "--replace")
    assert "another site" in refusal(home, "restore", backup, "--replace")

    done = asked(worked, "restore", backup, "--replace")
    (earlier,) = verdicts(gateway, files[-1:])
    assert (earlier["source"], earlier["model"]) == ("model", 1)
    assert done["tokens"] == []
    assert "gateway" in hosts_of(worked)
    assert logged(done["replaced_site"])[-1]["action"] == "rollback"


@needs_server
def test_a_site_changes_servers_and_its_hosts_keep_their_backlog(home, url, files, tmp_path):
    gateway = join(home, "gateway")
    cli(home, "label", "malicious", sha256(files[0]))
    cli(home, "backup", backup := tmp_path / "backup")
    cli(home, "hosts", "remove", "gateway")
    verdicts(gateway, files[1:3])
    cli(home, "restore", backup, "--replace", "--database", url)
    (tmp_path / "gateway.invitation").unlink()
    assert verdicts(join(home, "gateway"), files[:1])[0]["source"] == "correction"
    status = asked(home, "status")
    assert (status["database"], status["files"]) == (url.rpartition("@")[2], 3)
