"""A real daemon in its own process, and plain clients for it."""

import hashlib
import json
import os
import re
import signal
import socket
import struct
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import httpx
from sqlalchemy import func, select

from agent.labels.corrections import submit
from agent.labels.decisions import Statement
from agent.retraining import attempts
from agent.scanning.classifier import Classifier
from agent.scanning.remote import short_address
from agent.store import audit, corrections, kits, models
from agent.store.schema import model_rows
from tests.support import BIN

NO_SCHEDULE = {
    "cron": "",
    "after_corrections": 0,
    "max_age_days": 0,
    "on_drift": False,
    "first_day": False,
}
# Root without these rights is held to permissions like anyone else.
UNPRIVILEGED = (
    ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"]
    if os.geteuid() == 0
    else []
)


def configure(home, **sections):
    sections = {"scan": {"jobs": 1}, "retrain": {"threads": 1}, "schedule": NO_SCHEDULE} | sections
    lines = []
    for name, values in sections.items():
        lines += [f"[{name}]", *(f"{k} = {json.dumps(v, default=str)}" for k, v in values.items())]
    (home / "site.toml").write_text("\n".join(lines) + "\n")


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.03)
    return value


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def correct(site, labels, author="analyst-1"):
    with site.database.writing() as connection:
        statements = [Statement(digest, label, author) for digest, label in labels.items()]
        return submit(connection, statements, author, "test")


def add_candidate(site, passed=True):
    """Stands in for a retrain on all corrections. The candidate flags every file."""
    with attempts.attempt(site, "admin") as attempt, site.database.writing() as connection:
        base = Classifier.load(site, connection, 0)
        forests = tuple(replace(forest, offset=100.0) for forest in base.model.forests)
        added = models.add(
            site,
            connection,
            replace(base.model, forests=forests),
            base.conformal,
            "admin",
            kit_id=kits.current(connection).id,
            gated_against=models.active_number(connection),
            passed=passed,
        )
        number = added.number
        for row in corrections.trainable(connection):
            connection.execute(
                model_rows.insert(), {"model": number, "held_out": False} | row._asdict()
            )
        attempts.finish(connection, attempt, number)
        audit.append(
            connection, "admin", "retrain", model=number, digest=added.digest, passed=passed
        )
    return number


def count(site, table):
    with site.database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def json_events(path):
    text = path.read_bytes()
    return [json.loads(line) for line in text[: text.rfind(b"\n") + 1].splitlines()]


def connect(path):
    client = socket.socket(socket.AF_UNIX)
    with short_address(path) as address:
        client.connect(address)
    client.settimeout(60)
    return client


def read_all(client):
    received = b""
    with suppress(ConnectionResetError):
        while piece := client.recv(65536):
            received += piece
    return received


def instream(data):
    return b"zINSTREAM\0" + (struct.pack(">I", len(data)) + data if data else b"") + bytes(4)


@contextmanager
def as_user(user, groups=()):
    """Sockets connected meanwhile belong to this user."""
    before = os.getgroups()
    os.setgroups(groups)
    os.setegid(user)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(before)


class Daemon:
    """Its sockets, logs and output are in `run`."""

    def __init__(self, home, run, *arguments, prefix=(), env=None):
        self.home, self.run = home, Path(run)
        self.clamd, self.api = self.run / "clamd.sock", self.run / "api.sock"
        self._output = self.run / "daemon.log"
        places = {"RUNTIME_DIRECTORY": str(run), "LOGS_DIRECTORY": str(run)}
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                [*prefix, BIN / "insitu", "--home", home, "daemon", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | places | (env or {}),
            )
        transport = httpx.HTTPTransport(uds=str(self.api))
        self.http = httpx.Client(transport=transport, base_url="http://insitu", timeout=60)

    def __enter__(self):
        try:
            eventually(lambda: "Ready" in self.output or self.process.poll() is not None, 300)
            assert self.process.poll() is None, self.output
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, kind, *_):
        try:
            if self.process.poll() is None and not kind:
                self.process.send_signal(signal.SIGTERM)
                assert self.process.wait(60) == 0, self.output
            assert not re.search("Traceback|Warning:", self.output), self.output
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.http.close()

    @property
    def output(self):
        return self._output.read_text()

    def port(self, name):
        return int(re.search(rf"The {name} socket is also on \S+ port (\d+)", self.output)[1])

    def ask(self, request):
        with connect(self.clamd) as client:
            with suppress(BrokenPipeError, ConnectionResetError):
                client.sendall(request)
            return read_all(client)

    def events(self):
        return json_events(self.run / "verdicts.jsonl")

    def health(self):
        return self.http.get("/v1/health").json()

    def metric(self, series):
        found = re.search(rf"^{re.escape(series)} (.+)$", self.http.get("/metrics").text, re.M)
        return float(found[1]) if found else 0
