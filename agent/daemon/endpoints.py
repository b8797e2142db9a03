"""The daemon's sockets, opened as the settings say and kept across reloads."""

import errno
import logging
import socket
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from starlette.responses import Response

from agent.daemon import http
from agent.daemon.clamd import protocol as clamd
from agent.daemon.handover import serve_handover
from agent.daemon.listener import Endpoint, Listener
from agent.daemon.paths import DaemonPaths
from agent.daemon.service import LARGEST_STREAMS_AT_ONCE, Service
from agent.daemon.sockets import tcp_address, tcp_socket, unix_socket
from agent.scanning import remote
from agent.store.settings import SiteSettings
from vendor_kit.common.errors import InsituError

if TYPE_CHECKING:
    from agent.daemon.console.app import Console

_FULL = (errno.ENOSPC, errno.EDQUOT)
_log = logging.getLogger("insitu")

_Address = tuple[str, object]  # the protocol's name, and a path or a host and port


class Endpoints:
    """`bind` can fail and then changes nothing; `apply` follows it, and puts the sockets to use."""

    def __init__(self, service: Service, web: http.HttpServer) -> None:
        self._service = service
        self._web = web
        self.console = http.HttpServer(service, Response(status_code=503), None)
        self._open: dict[_Address, tuple[socket.socket, ExitStack]] = {}
        self._wanted: set[_Address] = set()
        self.listeners: dict[str, Listener] = {}

    def bind(self, settings: SiteSettings, paths: DaemonPaths) -> None:
        """Open the sockets that are not open yet."""
        site = self._service.site
        private = site.home / remote.SOCKET
        openers: dict[_Address, Callable[[], AbstractContextManager[socket.socket]]] = {
            ("cli", private): partial(unix_socket, site, private, 0o600, socket.SOCK_SEQPACKET)
        }
        for name, path, tcp in (
            ("api", paths.api_socket, settings.api.tcp),
            ("clamd", paths.clamd_socket, settings.clamd.tcp),
        ):
            openers[name, path] = partial(unix_socket, site, path, 0o600)
            if tcp:
                openers[name, tcp_address(tcp)] = partial(tcp_socket, tcp)
        if console := paths.console:
            openers["console", tcp_address(console.tcp)] = partial(tcp_socket, console.tcp)
        for address in [address for address in openers if address not in self._open]:
            stack = ExitStack()
            try:
                self._open[address] = stack.enter_context(openers[address]()), stack
            except InsituError as error:
                # Without its socket, `insitu scan` works alone.
                if address[0] != "cli" or getattr(error.__cause__, "errno", 0) not in _FULL:
                    self._close_unwanted()
                    raise
        for address, (opened, _) in self._open.items():
            if (name := address[0]) != "cli" and address not in self._wanted:
                if opened.family == socket.AF_UNIX:
                    _log.info("The %s socket is %s.", *address)
                    continue
                host, port, *_ = opened.getsockname()
                if name == "console" and console:
                    scheme = "https" if console.tls else "http"
                    host = f"[{host}]" if ":" in host else host
                    _log.info("The console is at %s://%s:%d/", scheme, host, port)
                else:
                    _log.info("The %s socket is also on %s port %d.", name, host, port)
        self._wanted = set(openers)

    def apply(self, paths: DaemonPaths) -> None:
        """Serve by the service's present settings, and close the sockets that they dropped."""
        service, clients = self._service, self._service.site.settings.clients
        for path in (paths.api_socket, paths.clamd_socket):
            with suppress(FileNotFoundError):
                path.chmod(service.groups.socket_mode)
        if paths.console:
            self.console.app = self._pages.under(paths.console.hosts)
            self.console.tls = paths.console.tls
        limits = {
            "seconds": clients.seconds,
            "command_seconds": clients.command_seconds,
            "max_pending_bytes": LARGEST_STREAMS_AT_ONCE * service.scanner.max_bytes / 2,
        }
        for name, serve, refusal, own in (
            ("cli", partial(serve_handover, service), b"", {}),
            ("api", self._web.serve, http.REFUSAL, limits),
            ("console", self.console.serve, http.REFUSAL, limits),
            ("clamd", partial(clamd.serve_clamd, service, paths.roots), clamd.REFUSAL, limits),
        ):
            sockets = [s for a, (s, _) in self._open.items() if a[0] == name and a in self._wanted]
            endpoint = Endpoint(name, sockets, serve, refusal, clients.max_connections, **own)
            if name not in self.listeners:
                self.listeners[name] = Listener(endpoint, service.metrics.refused)
            listener = self.listeners[name]
            listener.endpoint = endpoint
            while listener.thread.is_alive() and listener.listening is not sockets:
                time.sleep(0.01)
        self._close_unwanted()

    @cached_property
    def _pages(self) -> Console:
        from agent.daemon.console.app import Console  # only if wanted, since it slows the start

        return Console(self._service)

    def close(self) -> None:
        """Close every socket, and remove those that are files."""
        self._wanted = set()
        self._close_unwanted()

    def _close_unwanted(self) -> None:
        for address in self._open.keys() - self._wanted:
            self._open.pop(address)[1].close()
