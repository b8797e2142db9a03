"""Apply site.toml to a running daemon: all of it or, if any of it is unusable, none."""

import logging
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass

from agent.daemon.api.routes import make_api
from agent.daemon.endpoints import Endpoints
from agent.daemon.events import VerdictLog
from agent.daemon.http import HttpServer
from agent.daemon.paths import PathOptions, daemon_paths
from agent.daemon.schedule.cron import parse_cron
from agent.daemon.service import Service
from agent.daemon.watch.watcher import Watcher
from agent.scanning.scanner import Scanner
from agent.scanning.workers import extractor_pool
from agent.store.settings import site_settings
from agent.store.site import Site
from vendor_kit.common.errors import InsituError
from vendor_kit.features.builder import PeSpec, build_pe
from vendor_kit.features.pool import ExtractorPool

_RECORDING_SECONDS = 5
# A change to any other section takes a new scanner, with new parsers.
_NOT_THE_SCANNERS = {
    "name",
    "retrain",
    "clients",
    "clamd",
    "api",
    "console",
    "watch",
    "output",
    "schedule",
    "retention",
}
_log = logging.getLogger("insitu")


class Scanners:
    """Keeps each scanner's parsers and recorder for as long as any request still holds it."""

    def __init__(self) -> None:
        self._started: list[tuple[weakref.ref[Scanner], ExitStack]] = []

    def start(self, site: Site, pool: ExtractorPool) -> Scanner:
        """A scanner that has passed a self-test on every parser, so that no client waits."""
        with ExitStack() as stack:
            stack.enter_context(pool)
            scanner = Scanner(site, pool)
            stack.callback(scanner.recorder.close, _RECORDING_SECONDS)
            scanner.serving.classifier.warm()
            if scanner.serving.classifier.column_indices is not None:
                _test_parsers(pool)
            self._started.append((weakref.ref(scanner), stack.pop_all()))
        return scanner

    def close_unused(self) -> None:
        """Stop the parsers of each scanner that no request holds any longer."""
        for entry in [entry for entry in self._started if entry[0]() is None]:
            self._started.remove(entry)
            entry[1].close()

    def close(self) -> None:
        """Stop all parsers, and record the scans that are still queued."""
        while self._started:
            self._started.pop()[1].close()


def _test_parsers(pool: ExtractorPool) -> None:
    with ThreadPoolExecutor(pool.jobs) as threads:
        for result in threads.map(pool.extract, [build_pe(PeSpec())] * pool.jobs):
            if result.vector is None:
                raise InsituError(f"The self-test failed: {result.error}.", "Run `insitu doctor`.")


def require_file_scanning(service: Service) -> None:
    """Refuse to watch folders with a kit that is for vectors only."""
    with service.site.local.reading() as connection:
        service.scanner.file_classifier(connection)


@dataclass(frozen=True)
class Reloader:
    """No client is disconnected, and a request in progress ends under the limits it began with."""

    service: Service
    options: PathOptions
    scanners: Scanners
    endpoints: Endpoints
    web: HttpServer
    watcher: Watcher

    def reload(self) -> None:
        """Also opens the verdict log, and reads the certificate and the groups, anew."""
        self.service.log.close()
        try:
            self._apply()
        except (InsituError, OSError) as error:
            problem = f"The settings were not reloaded, and those from before still hold. {error}"
            self.service.set_problem("settings", problem)
        else:
            self.service.set_problem("settings", None)
            _log.info("Reloaded the settings.")

    def _apply(self) -> None:
        service, site = self.service, self.service.site
        before, proposed = site.settings, copy(site)
        settings = proposed.settings = site_settings(site.home)
        changed = {section for section, value in settings if value != getattr(before, section)}
        parse_cron(settings.schedule.cron)
        paths = daemon_paths(proposed, self.options)
        if paths.watch:
            require_file_scanning(service)
        scanner, log = service.scanner, service.log
        if changed - _NOT_THE_SCANNERS:
            scanner = self.scanners.start(proposed, extractor_pool(settings.scan))
        if "output" in changed:
            log = VerdictLog(proposed, paths.verdict_log)
            log.close()
        self.endpoints.bind(settings, paths)

        site.settings = settings
        service.reconfigure(scanner, log)
        self.web.tls = paths.tls
        self.endpoints.apply(paths)
        if changed:
            self.web.app = make_api(service)
            self.watcher.configure(paths.watch)
