"""SIGHUP applies site.toml, and no client notices."""

import grp
import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse

import psutil
import pytest

from tests.agent.daemon.harness import (
    Daemon,
    as_user,
    configure,
    connect,
    eventually,
    instream,
    json_events,
    read_all,
)
from vendor_kit.features.synthetic import synthetic_pe


def reload(daemon):
    def answers():
        return daemon.output.count("Reloaded") + daemon.output.count("not reloaded")

    before = answers()
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: answers() > before)


def test_every_section_is_reloaded_while_clients_are_served(home, run, tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "a.exe").write_bytes(program := synthetic_pe("ordinary", 0))
    stop = threading.Event()
    configure(home)
    with Daemon(home, run) as daemon, connect(daemon.clamd) as begun, ThreadPoolExecutor() as pool:

        def keep_scanning():
            while not stop.wait(0.01):
                assert daemon.ask(instream(program)).endswith((b" OK\0", b" FOUND\0"))

        process, large = psutil.Process(daemon.process.pid), program.ljust(2 << 20, b"\0")
        (old_parser,) = process.children()
        begun.sendall(instream(large)[:-4])
        scanning = pool.submit(keep_scanning)
        configure(
            home,
            scan={"jobs": 2, "max_file_mib": 1},
            clients={"command_seconds": 1, "scanner_group": "mail"},
            clamd={"tcp": "127.0.0.1:0", "roots": [folder]},
            watch={"folders": [folder], "settle_seconds": 0.05},
            output={"verdict_log": run / "new.jsonl"},
        )
        try:
            reload(daemon)
        finally:
            stop.set()
        scanning.result()

        begun.sendall(bytes(4))
        assert read_all(begun).endswith((b" OK\0", b" FOUND\0"))
        eventually(lambda: not old_parser.is_running(), 30)
        assert len(process.children()) == 2
        answer = daemon.http.post("/v1/scan", content=large)
        assert answer.status_code == 413 or answer.json()["verdict"] == "error"
        assert b"Access denied" in daemon.ask(b"nSCAN /etc/hostname\n")
        assert daemon.clamd.stat().st_mode & 0o777 == 0o666
        eventually(lambda: "a.exe" in json.dumps(json_events(run / "new.jsonl")))
        address = ("127.0.0.1", daemon.port("clamd"))
        with socket.create_connection(address, 20) as silent:
            assert b"timed out" in read_all(silent)

        configure(home, scan={"jobs": 2, "max_file_mib": 1}, clamd={"socket": run / "moved.sock"})
        reload(daemon)
        assert not daemon.clamd.exists()
        daemon.clamd = run / "moved.sock"
        assert daemon.ask(b"PING") == b"PONG\n"
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)
        assert daemon.health()["status"] == "ok"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to play another user")
def test_an_open_api_connection_loses_the_role_that_a_reload_takes_away(home, run):
    configure(home, clients={"scanner_group": "mail"})
    with Daemon(home, run) as daemon:
        with as_user(65534, [grp.getgrnam("mail").gr_gid]):
            client = connect(daemon.api)

        def status():
            client.sendall(b"GET /v1/health HTTP/1.1\r\nHost: insitu\r\n\r\n")
            (response := HTTPResponse(client)).begin()
            response.read()
            return response.status

        with client:
            assert status() == 200
            configure(home, clients={"scanner_group": "adm"})
            reload(daemon)
            assert status() == 403


def test_unusable_settings_change_nothing_and_are_a_problem(home, run):
    configure(home)
    with Daemon(home, run) as daemon, socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for sections, cause in (
            ({"scan": {"job": 2}}, "scan.job"),
            ({"schedule": {"cron": "3am"}}, "not a crontab time"),
            ({"watch": {"folders": ["absent"]}}, "Cannot watch"),
            ({"output": {"verdict_log": "absent/log"}}, "absent/log"),
            ({"clamd": {"tcp": f"127.0.0.1:{port}"}}, "Cannot listen"),
        ):
            configure(home, api={"socket": run / "moved.sock"}, **sections)
            reload(daemon)
            (problem,) = daemon.health()["problems"]
            assert cause in problem
            assert not (run / "moved.sock").exists()
        configure(home)
        reload(daemon)
        assert daemon.health()["status"] == "ok"
