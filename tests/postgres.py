"""A real PostgreSQL for the tests. With `pytest --postgres`, their sites are kept in it."""

import atexit
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import pytest

CHOSEN = "INSITU_TEST_POSTGRES"
PASSWORD = "owners-own-password"
sqlite_only = pytest.mark.sqlite_only


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="keep the sites in PostgreSQL")


def pytest_configure(config):
    config.addinivalue_line("markers", "sqlite_only: left out with --postgres")
    config.addinivalue_line("markers", "postgres_only: left out without --postgres")
    if config.getoption("postgres"):
        os.environ[CHOSEN] = "1"


def pytest_collection_modifyitems(config, items):
    unfit = "sqlite_only" if os.environ.get(CHOSEN) else "postgres_only"
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(unfit)])
    items[:] = [item for item in items if not item.get_closest_marker(unfit)]


def _programs():
    """Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=0
    )
    assert found, "This needs PostgreSQL's programs: install the package postgresql."
    return Path(found).parent


class Server:
    """On loopback, with passwords. The role `insitu` is as docs/hosts.md makes it."""

    def __init__(self, durable=False):
        # Deleting a hundred databases from a disk takes over a minute.
        in_memory = not durable and shutil.disk_usage("/dev/shm").free > 4 << 30
        parent = "/dev/shm" if in_memory else None
        self._folder = Path(tempfile.mkdtemp(prefix="insitu-postgres-", dir=parent))
        self._as = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}
        if self._as:
            shutil.chown(self._folder, **self._as)
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self.port = unused.getsockname()[1]
        self._data, self.log = self._folder / "data", self._folder / "log"
        self._settings = [
            *("-p", str(self.port), "-k", self._folder, "-h", "127.0.0.1"),
            *([] if durable else ["-F", "-c", "full_page_writes=off"]),
        ]
        initdb = [_programs() / "initdb", "-U", "postgres", "-E", "UTF8", "--locale=C.UTF-8", "-N"]
        initdb += ["--auth-local=trust", "--auth-host=scram-sha-256", self._data]
        subprocess.run(initdb, check=True, capture_output=True, cwd=self._folder, **self._as)
        self.start()
        self.sql(f"CREATE ROLE insitu LOGIN CREATEROLE PASSWORD '{PASSWORD}'")

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [_programs() / "postgres", "-D", self._data, *self._settings],
                stderr=log,
                cwd=self._folder,
                **self._as,
            )
        import psycopg

        while True:
            assert self.process.poll() is None, self.log.read_text()
            with suppress(psycopg.OperationalError):
                return self.sql("SELECT 1")
            time.sleep(0.02)

    def sql(self, statement, database="postgres"):
        """As the server's superuser."""
        import psycopg

        place = {"host": str(self._folder), "port": self.port, "dbname": database}
        with psycopg.connect(user="postgres", autocommit=True, **place) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_database(self, options=""):
        """The URL of an empty one."""
        name = f"site_{secrets.token_hex(4)}"
        self.sql(f"CREATE DATABASE {name} OWNER insitu {options}")
        return f"postgresql://insitu:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def processes(self):
        first = psutil.Process(self.process.pid)
        return [first, *first.children()]

    def signal(self, number):
        """To all of its processes. The first is held meanwhile, so that it starts no other."""
        self.process.send_signal(signal.SIGSTOP)
        processes = self.processes()
        for process in reversed(processes):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return processes

    def kill(self):
        """As a crash would."""
        _, *children = self.signal(signal.SIGKILL)
        self.process.wait()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                while child.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.005)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.signal(signal.SIGCONT)
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()
        shutil.rmtree(self._folder)


@cache
def server():
    """One for all of this process's tests that leave it running."""
    atexit.register((started := Server()).__exit__)
    return started


def move_to(server, home):
    """Leaves no trace of the move, so the site is as if `init --database` had made it."""
    from agent.store import moving
    from agent.store.site import Site

    with Site.open(home) as site:
        moving.move(site, moving.as_owner(server.new_database()))
    (home / "site.db").unlink()
    return home


def on_chosen_database(home):
    """Every fixture that gives a test its own site passes it through this."""
    return move_to(server(), home) if os.environ.get(CHOSEN) else home
