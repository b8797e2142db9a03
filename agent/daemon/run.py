"""Start the daemon, keep watch over its threads, and stop it cleanly."""

import gc
import logging
import resource
import signal
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress

from agent.daemon.api.routes import make_api
from agent.daemon.endpoints import Endpoints
from agent.daemon.events import VerdictLog
from agent.daemon.http import HttpServer
from agent.daemon.paths import PathOptions, daemon_paths
from agent.daemon.reloading import Reloader, Scanners, require_file_scanning
from agent.daemon.schedule.housekeeping import housekeeping
from agent.daemon.schedule.retrainer import Retrainer
from agent.daemon.service import Service
from agent.daemon.systemd import Notifier
from agent.daemon.watch.watcher import Watcher
from agent.store.site import Site
from vendor_kit.common.errors import InsituError
from vendor_kit.features.pool import ExtractorPool

_GRACE_SECONDS = 15
_log = logging.getLogger("insitu")


def run_daemon(site: Site, pool: ExtractorPool, options: PathOptions, notifier: Notifier) -> bool:
    """Until SIGTERM or SIGINT. Returns False if it had to stop because a thread died."""
    paths = daemon_paths(site, options)
    _tune_process()
    with ExitStack() as stack:
        log = VerdictLog(site, paths.verdict_log)
        scanners = stack.enter_context(closing(Scanners()))
        service = Service(site, scanners.start(site, pool), log)
        stack.callback(lambda: service.log.close())
        of_link = []
        if site.link:
            from agent.daemon.presence import presence

            of_link = stack.enter_context(presence(service, site.link))
        retrainer = Retrainer(service)
        if paths.watch:
            require_file_scanning(service)
        web = HttpServer(service, make_api(service), paths.tls)
        signals = _Signals()
        endpoints = stack.enter_context(closing(Endpoints(service, web)))
        endpoints.bind(site.settings, paths)
        endpoints.apply(paths)
        _log.info("Verdicts go to %s.", paths.verdict_log or "the standard output")
        listeners, watcher = endpoints.listeners.values(), Watcher(service, paths.watch)
        stoppable = [*(listener.thread for listener in listeners), watcher.thread]
        gc.collect()
        gc.freeze()  # or each full collection would stall the scans to search the libraries
        servers = web.thread, endpoints.console.thread
        for thread in (*servers, *stoppable):
            thread.start()
        stack.enter_context(housekeeping(service, retrainer))
        _log.info("Ready, with model %d.", service.scanner.serving.classifier.number)
        notifier.tell("READY=1")
        reloader = Reloader(service, options, scanners, endpoints, web, watcher)
        healthy = _supervise(reloader, [*servers, *stoppable, *of_link], signals, notifier)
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


class _Signals:
    """Handlers only set flags, since they can interrupt a thread that holds a lock."""

    def __init__(self) -> None:
        self.stop = self.reload = False
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "stop", True))
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "reload", True))


def _supervise(
    reloader: Reloader, threads: list[threading.Thread], signals: _Signals, notifier: Notifier
) -> bool:
    service, beat_at = reloader.service, 0.0
    while not signals.stop:
        if dead := [
            t.name for t in (*threads, service.scanner.recorder.thread) if not t.is_alive()
        ]:
            _log.critical("The %s thread died, so the daemon stops.", dead[0])
            return False
        if signals.reload:
            signals.reload = False
            reloader.reload()
        reloader.scanners.close_unused()
        if time.monotonic() >= beat_at:
            # This loads an approved model, and leaves the watchdog unfed if scans are stuck on it.
            with suppress(InsituError):
                service.scanner.classifier()
            status = [
                f"Model {service.scanner.serving.classifier.number} serves.",
                *service.problems(),
            ]
            notifier.tell("WATCHDOG=1", f"STATUS={' '.join(' '.join(status).split())}")
            beat_at = time.monotonic() + notifier.beat_seconds
        time.sleep(0.05)
    return True
