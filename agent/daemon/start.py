"""The daemon's first steps. Light, so that a parser loads while the rest does."""

import fcntl
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agent.daemon.options import Options
from agent.daemon.systemd import Notifier
from agent.scanning.workers import extractor_pool
from agent.store.site import Site
from vendor_kit.errors import InsituError


@contextmanager
def _sole_daemon(site: Site) -> Iterator[None]:
    flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
    with os.fdopen(os.open(site.home / "daemon.lock", flags, 0o600)) as lock:
        site.adopt(lock.fileno())
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InsituError(
                f"A daemon is already running on {site.home}.", "Stop it first."
            ) from error
        yield


def start_daemon(home: Path, options: Options) -> bool:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # a stop while starting is no failure
    signal.signal(signal.SIGHUP, lambda *_: None)
    notifier = Notifier()
    logging.getLogger("insitu").setLevel(logging.INFO)
    for library in ("apscheduler", "uvicorn", "asyncio"):  # or any client could fill the journal
        logging.getLogger(library).setLevel(logging.ERROR)
    with (
        Site.open(home.resolve()) as site,
        _sole_daemon(site),
        extractor_pool(site.settings.scan) as pool,
    ):
        pool.warm()
        from agent.daemon.run import run_daemon

        return run_daemon(site, pool, options, notifier)
