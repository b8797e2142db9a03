"""Daemons on several hosts, while hosts and their server fail."""

import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from agent.retraining import promotion
from agent.scanning.scanner import Scanner
from agent.store import backlog, schema, server_link
from agent.store.database import StorageError
from agent.store.site import Site
from tests import postgres
from tests.agent.daemon.harness import Daemon, add_candidate, configure, correct, count, eventually
from tests.agent.hosts.members import as_role_of, hosts_of, join
from tests.agent.sites import asked, cli, refusal, sha256

pytestmark = pytest.mark.postgres_only


@pytest.fixture
def server():
    with postgres.Server() as started:
        yield started


@pytest.fixture
def first(server, worked_template, tmp_path):
    """The first host of a site whose server the test may stop."""
    home = postgres.move_to(server, shutil.copytree(worked_template, tmp_path / "first"))
    configure(home)
    return home


def daemon_of(home, run):
    configure(home)
    (run / home.name).mkdir(exist_ok=True)
    return Daemon(home, run / home.name)


def scanned(daemon, path):
    answer = daemon.http.post("/v1/scan", content=path.read_bytes()).json()
    return answer["verdict"], answer["source"], answer["model"]


def test_a_host_serves_through_an_outage_and_a_restart_and_then_catches_up(
    server, first, files, run
):
    gateway, new = join(first, "gateway"), files[-1]
    token = {"Authorization": f"Bearer {asked(first, 'token', 'create', 'mail')['token']}"}
    said = {"hash": sha256(new), "label": "benign"}
    with daemon_of(gateway, run) as daemon:
        cli(first, "label", "malicious", sha256(new))
        cli(first, "rollback")
        eventually(lambda: daemon.health()["model"] == 0)
        eventually(lambda: hosts_of(first)["gateway"]["model"] == 0)
        server.kill()
        eventually(lambda: daemon.metric("insitu_database_up") == 0)
        assert scanned(daemon, new) == ("malicious", "correction", 0)
        assert daemon.http.get(f"/v1/files/{sha256(new)}", headers=token).is_success
        assert daemon.ask(b"zVERSION\0").startswith(b"ClamAV")
        (problem,) = daemon.health()["problems"]
        assert "from what it last knew" in problem
        refused = daemon.http.post("/v1/corrections", json=said)
        assert (refused.status_code, "takes no corrections" in refused.text) == (503, True)
        assert "database" in refusal(gateway, "label", "benign", new)
        eventually(lambda: daemon.metric("insitu_backlog_scans") == 1)
        daemon.kill()
    with daemon_of(gateway, run) as daemon:
        assert scanned(daemon, files[0]) == ("benign", "correction", 0)
        assert scanned(daemon, files[-2])[1:] == ("model", 0)
        server.start()
        eventually(lambda: daemon.health()["problems"] == [])
        assert daemon.http.post("/v1/corrections", json=said).json()["result"] == "disputed"
        assert daemon.metric("insitu_backlog_scans") == 0
    assert as_role_of(first, "SELECT count(*) FROM scans") == [(3,)]
    assert asked(first, "status")["files"] == 32


def test_a_server_that_hangs_holds_up_no_verdict(server, first, files, pool, monkeypatch):
    with Site.open(first) as site:
        scanner = Scanner(site, pool)
        server.signal(signal.SIGSTOP)
        assert scanner.scan_path(files[0]).source == "correction"
        assert scanner.scan_path(files[-1]).source == "model"
        with monkeypatch.context() as patch:
            patch.setattr(server_link, "_STALL_SECONDS", 0.5)
            eventually(lambda: site.link.fault)
            with pytest.raises(StorageError, match="takes no corrections"):
                correct(site, {"a" * 64: 1})
        server.signal(signal.SIGCONT)
        eventually(lambda: not site.link.fault and count(site, schema.scans) == 2)
        scanner.recorder.close()


def test_the_schedule_is_one_admin_hosts_and_passes_on_when_it_dies(home, gateway, run):
    standby = join(home, "standby", "--admin")

    def scheduling():
        return [name for name, host in hosts_of(home).items() if host["runs_schedule"]]

    with ExitStack() as stack:
        leader = stack.enter_context(daemon_of(home, run))
        (name,) = eventually(scheduling)
        others = [stack.enter_context(daemon_of(other, run)) for other in (standby, gateway)]
        eventually(lambda: {host["state"] for host in hosts_of(home).values()} == {"up"})
        assert [d.metric("insitu_runs_schedule") for d in (leader, *others)] == [1, 0, 0]
        checks = {check["name"]: check for check in asked(gateway, "doctor")["checks"]}
        assert checks["hosts"]["status"] == "ok"
        assert "standby is up with model 0, last contact" in checks["hosts"]["finding"]
        leader.kill()
        # As if its ten seconds had passed.
        as_role_of(home, "UPDATE hosts SET last_contact = last_contact - 10 WHERE role = 'owner'")
        eventually(lambda: scheduling() == ["standby"])
        assert hosts_of(home)[name]["state"] == "down"
        assert "down" in cli(gateway, "status").stdout
    assert scheduling() == []


def test_of_many_that_ask_at_once_one_takes_the_schedule(home):
    homes = [home, *(join(home, f"standby-{n}", "--admin") for n in range(2))]
    with ExitStack() as stack, ThreadPoolExecutor(3) as threads:
        links = [stack.enter_context(Site.open(each)).link for each in homes]
        for _ in range(10):
            list(threads.map(lambda link: link.note_contact(0, None), links))
            (holder,) = [link for link in links if link.runs_schedule]
            holder.give_up_schedule()


def test_writers_on_several_hosts_make_one_chain(home, gateway):
    start = threading.Barrier(4)

    def write(number):
        with Site.open((home, gateway)[number % 2]) as site:
            start.wait()
            for each in range(15):
                correct(site, {f"{number}{each:063x}": 1})

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(4)))
    verified = asked(home, "log", "verify")
    assert (verified["intact"], verified["entries"]) == (True, 2 + 60)
    for each in (home, gateway):
        with Site.open(each) as site, site.local.reading() as connection:
            assert len(connection.execute(schema.corrections.select()).all()) == 60


def test_an_approval_brings_its_model_before_it_is_in_force(home, site, gateway, pool, files):
    with Site.open(gateway) as host:
        scanner = Scanner(host, pool)
        promotion.approve(site, add_candidate(site), "admin")
        eventually(lambda: scanner.classifier().number == 1)
        assert (scanner.scan_path(files[0]).verdict, scanner.serving.fault) == ("malicious", None)
        scanner.recorder.close()


def test_a_batch_is_recorded_once_though_its_sender_never_heard_so(site, pool, files, monkeypatch):
    forget, failures = backlog.forget, iter(range(2))

    def failing(*arguments):
        if next(failures, None) is not None:
            raise StorageError("Killed.", "")
        forget(*arguments)

    monkeypatch.setattr(backlog, "forget", failing)
    scanner = Scanner(site, pool)
    for file in files[:3]:
        scanner.scan_path(file)
        scanner.recorder.flush()
    scanner.recorder.close()
    assert (count(site, schema.scans), site.link.backlog_size()) == (3, 0)


def test_past_its_bound_the_backlog_drops_the_oldest_and_counts_them(
    site, pool, files, monkeypatch
):
    monkeypatch.setattr(backlog, "MOST_SCANS", 3)
    site.link.refusal = StorageError("Down.", "")
    scanner = Scanner(site, pool)
    for file in files[:5]:
        scanner.scan_path(file)
        scanner.recorder.flush()
    assert (site.link.backlog_size(), site.link.lost) == (3, 2)
    site.link.refusal = None
    eventually(lambda: not site.link.backlog_size())
    scanner.recorder.close()
    recorded = as_role_of(site.home, "SELECT sha256 FROM files WHERE vector_id IS NOT NULL")
    assert sorted(recorded) == sorted((sha256(file),) for file in files[2:5])


def test_a_file_that_the_site_has_forgotten_is_sent_again(site, pool, files):
    scanner = Scanner(site, pool)
    for _ in range(2):
        as_role_of(site.home, "DELETE FROM files")
        scanner.scan_path(files[0])
        scanner.recorder.flush()
        assert as_role_of(site.home, "SELECT count(vector_id) FROM files") == [(1,)]
    scanner.recorder.close()
