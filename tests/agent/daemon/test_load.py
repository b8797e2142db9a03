"""Many clients, slow clients, and changes made meanwhile."""

import hashlib
import itertools
import re
import socket
import struct
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import httpx

from agent.daemon.listener import Endpoint, Listener
from agent.daemon.sockets import unix_socket
from agent.store.settings import ClientSettings
from tests.agent.daemon.harness import (
    Daemon,
    add_candidate,
    configure,
    connect,
    correct,
    eventually,
    instream,
    read_all,
    sha256,
)
from tests.support import invoke
from vendor_kit.features.synthetic import synthetic_pe


def test_64_clients_get_one_answer_each_from_one_model(site, run):
    add_candidate(site)
    insitu = partial(invoke, "insitu", "--home", site.home)
    stop, answers, serial = threading.Event(), [], itertools.count()
    with Daemon(site.home, run) as daemon, ThreadPoolExecutor(64) as clients:

        def answer(data):
            return daemon.http.post("/v1/scan", content=data).json()

        programs = (synthetic_pe("ordinary", seed) for seed in range(200))
        program = next(data for data in programs if answer(data)["verdict"] == "benign")
        logged = len(daemon.events())

        def over_clamd(data):
            word = {b"OK": 0, b"Insitu.Malicious.Model1 FOUND": 1}
            return word[re.fullmatch(rb"stream: ([^\0]+)\0", daemon.ask(instream(data)))[1]]

        def over_http(data):
            said = answer(data)
            assert said["sha256"] == hashlib.sha256(data).hexdigest()
            expected = [("benign", False), ("malicious", True)][said["model"]]
            assert (said["verdict"], said["score"] == 1) == expected
            return said["model"]

        def client(ask):
            while not stop.is_set():
                answers.append(ask(program + b"%d" % (next(serial) // 2)))

        running = [clients.submit(client, ask) for ask in (over_clamd, over_http) * 32]
        try:
            for line, model in [(["approve", 1], 1), (["rollback"], 0)] * 2:
                goal = len(answers) + 128
                eventually(lambda g=goal: len(answers) > g or any(r.done() for r in running))
                insitu(*line)
                assert over_clamd(program) == model  # at once
        finally:
            stop.set()
        for done in running:
            done.result()
        events = daemon.events()[logged:]
        assert Counter(e["insitu"]["model"] for e in events) == Counter([*answers, 0, 0, 1, 1])
        assert set(answers) == {0, 1}

        digest = hashlib.sha256(program).hexdigest()
        insitu("label", "malicious", digest)
        assert daemon.ask(instream(program)) == b"stream: Insitu.Malicious.Correction FOUND\0"
        insitu("label", "withdraw", digest)
        assert over_clamd(program) == 0


def test_slow_and_silent_clients_are_cut_off(home, run):
    configure(home, clients={"seconds": 1})
    post = b"POST /v1/scan HTTP/1.1\r\nHost: insitu\r\n"
    with Daemon(home, run) as daemon, ExitStack() as stack:
        stalled = []
        for path, start in (
            (daemon.clamd, b""),
            (daemon.clamd, b"zINST"),
            (daemon.clamd, b"zIDSESSION\0"),
            (daemon.clamd, b"zINSTREAM\0\0\1\0\0MZ"),
            (daemon.api, b""),
            (daemon.api, post),
            (daemon.api, post + b"Content-Length: 99999\r\n\r\nMZ"),
        ):
            stalled.append(stack.enter_context(connect(path)))
            stalled[-1].sendall(start)
        replies = list(map(read_all, stalled))
        assert all(b"timed out. ERROR" in reply for reply in replies[:4])
        assert not any(b"200 OK" in reply for reply in replies[4:])

        def is_cut(client):
            try:
                client.send(b"x")
            except ConnectionError:
                return True

        for path, start in ((daemon.clamd, b"zSCAN /"), (daemon.api, post + b"A: ")):
            dripping = stack.enter_context(connect(path))
            dripping.sendall(start)
            eventually(partial(is_cut, dripping))
        assert daemon.metric('insitu_refused_total{channel="clamd",reason="slow"}') >= 5


def chunk(data):
    return struct.pack(">I", len(data)) + data


def test_the_default_timeouts_are_clamds():
    assert (ClientSettings().seconds, ClientSettings().command_seconds) == (120, 30)


def test_a_slow_stream_gets_its_verdict_and_one_that_is_cut_off_gets_an_error(site, run, samples):
    data = samples.bad.read_bytes()
    correct(site, {sha256(samples.bad): 1})
    limits = {"seconds": 2, "command_seconds": 0.5}
    configure(site.home, clients=limits, clamd={"tcp": "127.0.0.1:0"})
    with Daemon(site.home, run) as daemon, ExitStack() as stack:
        silent, slow, over_unix = (stack.enter_context(connect(daemon.clamd)) for _ in range(3))
        over_tcp = socket.create_connection(("127.0.0.1", daemon.port("clamd")), 60)
        stack.enter_context(over_tcp)
        for client in (slow, over_unix, over_tcp):
            client.sendall(b"nINSTREAM\n" + chunk(data[:100]))
        for place in range(100, 104):  # longer than either limit, at about a byte a second
            time.sleep(0.7)
            slow.sendall(chunk(data[place : place + 1]))
        slow.sendall(chunk(data[104:]) + bytes(4))
        assert read_all(slow).endswith(b" FOUND\n")
        assert b"timed out" in read_all(silent)

        # Nextcloud reads nothing before the end, and sends the rest anew if a write fails.
        series = 'insitu_refused_total{channel="clamd",reason="slow"}'
        eventually(lambda: daemon.metric(series) == 3)
        time.sleep(0.5)
        for client in (over_unix, over_tcp):
            for _ in range(500):
                client.sendall(chunk(bytes(8192)))
            client.sendall(bytes(4))
            assert read_all(client) == b"Command read timed out. ERROR\n"


def test_stalled_uploads_give_up_their_space(home, run):
    configure(home, scan={"jobs": 1, "max_file_mib": 3})
    program = synthetic_pe("ordinary", 0).ljust(5 << 19, b"\0")
    with Daemon(home, run) as daemon, ExitStack() as stack:
        for _ in range(16):
            stack.enter_context(connect(daemon.clamd)).sendall(instream(program)[:-4])
        eventually(lambda: not daemon.ask(instream(program)).endswith(b"ERROR\0"), 30)


def test_stalled_clients_that_fill_the_daemon_give_way(daemon):
    request = instream(synthetic_pe("ordinary", 0))

    def scans_over_http():
        with suppress(httpx.TransportError):
            return daemon.http.post("/v1/scan", content=b"text").is_success

    with ExitStack() as stack:
        for path in (daemon.clamd, daemon.api) * 270:
            stack.enter_context(connect(path))
        eventually(lambda: daemon.ask(request).startswith(b"stream: "))
        eventually(scans_over_http)
    eventually(lambda: daemon.ask(b"PING") == b"PONG\n")


def test_overload_is_refused_and_not_queued(site, run):
    working, done, refusals = threading.Semaphore(0), threading.Event(), []

    def serve(client):
        with client.working():
            working.release()
            done.wait()
        client.connection.sendall(b"answer")

    with unix_socket(site, run / "door", 0o600) as listening, ExitStack() as stack:
        endpoint = Endpoint("door", [listening], serve, b"busy", max_connections=4)
        listener = Listener(endpoint, lambda *why: refusals.append(why))
        listener.thread.start()
        stack.callback(listener.thread.join)
        stack.callback(listener.stop, 0)
        stack.callback(done.set)
        admitted = [stack.enter_context(connect(run / "door")) for _ in range(4)]
        for _ in admitted:
            working.acquire()
        for _ in range(20):
            refused = stack.enter_context(connect(run / "door"))
            refused.sendall(
                bytes(1 << 20)
            )  # a failed write would make Nextcloud send the rest anew
            assert read_all(refused) == b"busy"
        done.set()
        assert list(map(read_all, admitted)) == [b"answer"] * 4
    assert refusals == [("door", "overload")] * 20
