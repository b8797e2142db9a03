"""Start the daemon, keep watch over its threads, and stop it cleanly."""

import gc
import logging
import math
import resource
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

from agent.daemon import clamd, http
from agent.daemon.api import make_api
from agent.daemon.events import VerdictLog
from agent.daemon.handover import serve_handover
from agent.daemon.housekeeping import housekeeping
from agent.daemon.listener import Door, Listener
from agent.daemon.options import Options
from agent.daemon.places import Places, places_of
from agent.daemon.retrainer import Retrainer
from agent.daemon.service import Service
from agent.daemon.sockets import tcp_socket, unix_socket
from agent.daemon.systemd import Notifier
from agent.daemon.watch import Watcher
from agent.scanning import remote
from agent.scanning.scanner import Scanner
from agent.store.site import Site
from vendor_kit.errors import InsituError
from vendor_kit.features.builder import PeSpec, build_pe
from vendor_kit.features.pool import ExtractorPool

_GRACE_SECONDS = 15
_log = logging.getLogger("insitu")


def run_daemon(site: Site, pool: ExtractorPool, options: Options, notifier: Notifier) -> bool:
    """Until SIGTERM or SIGINT. Returns False if it had to stop because a thread died."""
    places = places_of(site, options)
    _tune_process()
    with ExitStack() as stack:
        log = VerdictLog(site, places.verdict_log)
        stack.callback(log.close)
        scanner = Scanner(site, pool)
        stack.callback(scanner.recorder.close, _GRACE_SECONDS / 3)
        service = Service(site, scanner, log)
        retrainer = Retrainer(service)
        _test_self(service, pool, needs_files=bool(places.watch))
        web = http.HttpServer(make_api(service), service.groups, places.tls)
        signals = _Signals()
        most = site.settings.clients.max_connections
        listeners = [
            Listener(door, most, service.metrics.refused)
            for door in _doors(service, places, web, stack)
        ]
        stoppable = [listener.thread for listener in listeners]
        stoppable += [Watcher(service, places.watch).thread] if places.watch else []
        gc.collect()
        gc.freeze()  # or each full collection would stall the scans to search the libraries
        for thread in (web.thread, *stoppable):
            thread.start()
        stack.enter_context(housekeeping(service, retrainer))
        _log.info("Ready, with model %d.", scanner.serving.judge.number)
        notifier.tell("READY=1")
        threads = [web.thread, scanner.recorder.thread, *stoppable]
        healthy = _supervise(service, threads, signals, notifier)
        notifier.tell("STOPPING=1")
        service.stopping.set()
        deadline = time.monotonic() + _GRACE_SECONDS
        for listener in listeners:
            listener.stop(deadline)
        for thread in stoppable:
            thread.join(deadline + 1 - time.monotonic())
    _log.info("Stopped.")
    return healthy


def _tune_process() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    sys.setswitchinterval(0.001)  # a scan hands over the GIL a dozen times


def _test_self(service: Service, pool: ExtractorPool, needs_files: bool) -> None:
    """This also starts every parser, so that no client waits for one."""
    judge = service.scanner.serving.judge
    judge.warm()
    if needs_files:
        with service.site.database.reading() as connection:
            service.scanner.file_judge(connection)
    if judge.places is not None:
        with ThreadPoolExecutor(pool.jobs) as threads:
            for result in threads.map(pool.extract, [build_pe(PeSpec())] * pool.jobs):
                if result.vector is None:
                    raise InsituError(
                        f"The self-test failed: {result.error}.", "Run `insitu doctor`."
                    )


def _doors(service: Service, places: Places, web: http.HttpServer, stack: ExitStack) -> list[Door]:
    site, settings = service.site, service.site.settings
    private = unix_socket(site, site.home / remote.SOCKET, 0o600, socket.SOCK_SEQPACKET)
    doors = [
        Door("cli", [stack.enter_context(private)], partial(serve_handover, service), b"", math.inf)
    ]
    serve_clamd = partial(clamd.serve_clamd, service, places.roots)
    for name, path, tcp, serve, refusal in (
        ("api", places.api_socket, settings.api.tcp, web.serve, http.REFUSAL),
        ("clamd", places.clamd_socket, settings.clamd.tcp, serve_clamd, clamd.REFUSAL),
    ):
        sockets = [stack.enter_context(unix_socket(site, path, service.groups.socket_mode))]
        _log.info("The %s socket is %s.", name, path)
        if tcp:
            sockets.append(stack.enter_context(tcp_socket(tcp)))
            _log.info("The %s socket is also on %s port %d.", name, *sockets[1].getsockname()[:2])
        doors.append(Door(name, sockets, serve, refusal, settings.clients.seconds))
    _log.info("Verdicts go to %s.", places.verdict_log or "the standard output")
    return doors


class _Signals:
    """Handlers only set flags, since they can interrupt a thread that holds a lock."""

    def __init__(self) -> None:
        self.stop = self.reopen = False
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "stop", True))
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "reopen", True))


def _supervise(
    service: Service, threads: list[threading.Thread], signals: _Signals, notifier: Notifier
) -> bool:
    beat_at = 0.0
    while not signals.stop:
        if dead := [thread.name for thread in threads if not thread.is_alive()]:
            _log.critical("The %s thread died, so the daemon stops.", dead[0])
            return False
        if signals.reopen:
            signals.reopen = False
            service.log.close()
        if time.monotonic() >= beat_at:
            # This loads an approved model, and leaves the watchdog unfed if scans are stuck on it.
            with suppress(InsituError):
                service.scanner.judge()
            status = [f"Model {service.scanner.serving.judge.number} serves.", *service.problems()]
            notifier.tell("WATCHDOG=1", f"STATUS={' '.join(' '.join(status).split())}")
            beat_at = time.monotonic() + notifier.beat_seconds
        time.sleep(0.05)
    return True
