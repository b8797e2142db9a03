"""The daemon's first steps. Light, so that a parser loads while the rest does."""

import errno
import fcntl
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from agent.daemon.paths import PathOptions
from agent.daemon.systemd import Notifier
from agent.scanning.workers import extractor_pool
from agent.store.site import RESTORING, Site
from vendor_kit.common.errors import InsituError
from vendor_kit.common.files import remove_abandoned


def _lock(site: Site, descriptor: int) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        raise InsituError(
            f"A daemon is already running on {site.home}.", "Stop it first."
        ) from error


@contextmanager
def _sole_daemon(site: Site) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            lock = os.open(site.home / "daemon.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
        else:
            stack.callback(os.close, lock)
            site.adopt(lock)
            _lock(site, lock)
        # A full disk may have no room for a new file, and NFS cannot lock a folder.
        folder = os.open(site.home, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, folder)
        with suppress(OSError):
            _lock(site, folder)
        yield


def start_daemon(home: Path, options: PathOptions) -> bool:
    """Run as the site's only daemon until it stops, and tell whether it stopped cleanly."""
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
        remove_abandoned(site.home, RESTORING)
        from agent.daemon.run import run_daemon

        return run_daemon(site, pool, options, notifier)
