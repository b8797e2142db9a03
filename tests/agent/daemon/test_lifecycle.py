"""Starting, stopping and faults, as an admin and systemd meet them."""

import ipaddress
import os
import resource
import shutil
import signal
import socket
import ssl
from datetime import UTC, datetime, timedelta

import httpx
import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding

from agent.daemon import tokens
from agent.daemon.callers import Role
from agent.daemon.events import Origin
from agent.daemon.paths import PathOptions, daemon_paths
from agent.daemon.sockets import unix_socket
from agent.retraining import promotion
from agent.store import corrections, models, schema
from agent.store.site import Site
from tests.agent.daemon.harness import (
    Daemon,
    add_candidate,
    configure,
    connect,
    count,
    eventually,
    instream,
    json_events,
    read_all,
)
from tests.support import insitu
from vendor_kit.common.errors import InsituError
from vendor_kit.features.synthetic import synthetic_pe
from vendor_kit.kit.keys import private_pem


def test_systemd_hears_of_each_step_and_sigterm_drops_no_scan(site, run, samples):
    configure(site.home, output={"metrics_file": run / "insitu.prom"})
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(run / "notify"))
        manager.settimeout(300)
        env = {"NOTIFY_SOCKET": str(run / "notify"), "WATCHDOG_USEC": "400000"}
        with Daemon(site.home, run, env=env) as daemon:
            assert manager.recv(4096) == b"READY=1"
            for _ in range(3):
                assert manager.recv(4096) == b"WATCHDOG=1\nSTATUS=Model 0 serves."
            eventually((run / "insitu.prom").exists)
            assert "\ninsitu_model 0.0\n" in (run / "insitu.prom").read_text()

            (run / "verdicts.jsonl").rename(run / "rotated")
            daemon.process.send_signal(signal.SIGHUP)
            eventually(lambda: daemon.ask(instream(b"text")) and (run / "verdicts.jsonl").exists())

            manager.setblocking(False)
            while _heard(manager):
                pass
            manager.settimeout(60)
            children = psutil.Process(daemon.process.pid).children()
            with connect(daemon.clamd) as client, connect(daemon.clamd):
                client.sendall(instream(samples.good.read_bytes()))
                daemon.process.send_signal(signal.SIGTERM)
                while manager.recv(4096) != b"STOPPING=1":
                    pass
                assert read_all(client).endswith((b" OK\0", b" FOUND\0"))
                assert daemon.process.wait(60) == 0
    assert count(site, schema.scans) == 1
    assert not [*run.glob("*.sock"), *site.home.glob("*.sock")]
    assert children
    assert not any(child.is_running() for child in children)


def _heard(manager):
    try:
        return manager.recv(4096)
    except BlockingIOError:
        return None


def test_after_a_kill_it_starts_again_and_watches_on(home, run, tmp_path):
    (folder := tmp_path / "in").mkdir()
    configure(home, watch={"settle_seconds": 0.05})
    for seed in range(300):
        (folder / f"{seed}.exe").write_bytes(synthetic_pe("ordinary", seed))
    with Daemon(home, run, "--watch", folder) as daemon:
        children = psutil.Process(daemon.process.pid).children()
        eventually(daemon.events)
        daemon.kill()
    with Daemon(home, run, "--watch", folder) as daemon, Site.open(home) as site:
        eventually(lambda: count(site, schema.watched) == 300)
        assert count(site, schema.vectors) == 300
    assert sorted(e["file"]["name"] for e in daemon.events()) == sorted(os.listdir(folder))  # noqa: PTH208
    assert not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children)


def test_a_second_daemon_is_refused(daemon):
    assert "already running" in insitu(daemon.home, "daemon", expect=2).stderr
    assert daemon.ask(b"PING") == b"PONG\n"


def test_another_programs_socket_and_other_files_are_left_alone(site, run):
    (run / "file").write_text("kept")
    with unix_socket(site, run / "taken", 0o600):
        for name, cause in (("file", "not a socket"), ("taken", "listens"), ("no/x", "No such")):
            with pytest.raises(InsituError, match=cause), unix_socket(site, run / name, 0o600):
                pass
        assert (run / "taken").is_socket()
    assert (run / "file").read_text() == "kept"


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"api": {"tcp": "0.0.0.0:8310"}}, "in the clear"),
        ({"api": {"tcp": "0.0.0.0:8310", "certificate": "absent.pem"}}, "absent.pem"),
        ({"clamd": {"tcp": "3310"}}, "not an address"),
        ({"watch": {"folders": ["absent"]}}, "Cannot watch"),
    ],
)
def test_unsafe_or_wrong_places_are_refused(home, sections, cause):
    configure(home, **sections)
    with Site.open(home) as site, pytest.raises(InsituError, match=cause):
        daemon_paths(site, PathOptions(None, None, (), None))


def test_tls(site, run):
    key, now = Ed25519PrivateKey.generate(), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=insitu")
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    day = timedelta(days=1)
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = unsigned.add_extension(address, False).sign(key, None).public_bytes(Encoding.PEM)
    (site.home / "api.pem").write_bytes(certificate + private_pem(key))
    configure(site.home, api={"tcp": "127.0.0.1:0", "certificate": "api.pem"})
    headers = {"Authorization": f"Bearer {tokens.create(site.database, 'a', Role.SCANNER, 'b')}"}
    trusting = ssl.create_default_context(cadata=certificate.decode())
    with (
        Daemon(site.home, run) as daemon,
        httpx.Client(verify=trusting, headers=headers, timeout=60, trust_env=False) as client,
    ):
        url = f"127.0.0.1:{daemon.port('api')}/v1/health"
        with pytest.raises(httpx.TransportError):
            client.get(f"http://{url}")
        assert client.get(f"https://{url}").json()["status"] == "ok"


def test_on_a_full_disk_verdicts_go_on_and_no_correction_is_falsely_acknowledged(site, run):
    """A limit on the size of files stands in for the disk."""
    with Daemon(site.home, run) as daemon:

        def limit(size):
            resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size, -1))

        def said(digest):
            return daemon.http.post("/v1/corrections", json={"hash": digest, "label": "malicious"})

        limit(60_000)
        replies = {digest: said(digest) for digest in (f"{n:064x}" for n in range(20))}
        assert {reply.status_code for reply in replies.values()} == {200, 503}
        assert "free space" in replies[f"{19:064x}"].json()["remedy"]
        for seed in range(100):
            reply = daemon.ask(instream(synthetic_pe("ordinary", seed)))
            assert reply.endswith((b" OK\0", b" FOUND\0"))
        assert daemon.ask(instream(b"MZ" * (1 << 20))).endswith(b"TMPDIR. ERROR\0")
        eventually(lambda: len(daemon.health()["problems"]) == 2)
        assert (run / "verdicts.jsonl").read_bytes().endswith(b"}\n")
        assert "not being recorded" in insitu(site.home, "scan", site.home / "site.toml").stderr

        limit(-1)
        eventually(lambda: count(site, schema.scans) == 100)
        daemon.ask(instream(b"text"))
        eventually(lambda: daemon.health()["status"] == "ok")
        daemon.kill()
    with site.database.reading() as connection:
        standing = {correction.sha256 for correction in corrections.matching(connection)}
    assert standing == {digest for digest, reply in replies.items() if reply.is_success}


def test_a_damaged_model_leaves_the_one_before_serving(make_service, tmp_path):
    service = make_service()
    site = service.site
    promotion.approve(site, add_candidate(site), "admin")
    with site.database.reading() as connection:
        path = site.model_path(models.entry(connection, 1).digest)
    whole = shutil.copy(path, tmp_path)
    os.truncate(path, 1000)
    assert service.scanner.scan_bytes(synthetic_pe("ordinary", 0), None).model == 0
    assert "in place of model 1" in service.problems()[0]
    shutil.copy(whole, path)
    eventually(lambda: service.scanner.classifier().number == 1)
    assert not service.problems()


def test_the_verdict_log_is_bounded(make_service):
    service = make_service(output={"verdict_log_mib": 1})
    verdict = service.scanner.unjudged("x" * 2000, "skipped", "")
    for _ in range(400):
        assert service.report(verdict, Origin("api"), 0)
    logs = list(service.log.path.parent.glob("verdicts.jsonl*"))
    assert [log.stat().st_size <= 1 << 20 for log in logs] == [True, True]
    assert sum(len(json_events(log)) for log in logs) == 400
