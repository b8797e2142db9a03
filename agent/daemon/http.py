"""Run the API on the connections that a `Listener` accepts, so that its limits hold here too."""

import asyncio
import socket
import ssl
import threading

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from agent.daemon.listener import Client
from agent.daemon.service import Service

_BUSY = b'{"error":"The daemon is overloaded.","remedy":"Try again shortly."}'
REFUSAL = (
    b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\n"
    b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(_BUSY), _BUSY)
)


def _clocked(app: ASGIApp) -> ASGIApp:
    """The client's clock runs while its body is awaited, and again once it is answered."""

    async def clocked(scope: Scope, receive: Receive, send: Send) -> None:
        client: Client = scope["state"]["client"]
        working = False

        def work(wanted: bool) -> None:
            nonlocal working
            if wanted != working:
                client.begin_work() if wanted else client.end_work()
                working = wanted

        async def receiving() -> Message:
            work(False)
            message = await receive()
            client.heard(len(message.get("body", b"")))
            work(not message.get("more_body"))
            return message

        async def sending(message: Message) -> None:
            work(False)
            await send(message)

        work(True)
        try:
            await app(scope, receiving, sending)
        finally:
            work(False)

    return clocked


class _Connection(H11Protocol):
    """Uvicorn's public `Server` accepts connections itself, and never shows their sockets.

    Callers' roles come from the socket's credentials, and slow clients are cut off through it.
    """

    ended: threading.Event

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        # A client that hangs up keeps its place until its scan is over, or there is no bound.
        waiting = asyncio.gather(*self.tasks, return_exceptions=True)
        waiting.add_done_callback(lambda _: self.ended.set())


class HttpServer:
    """`app` and `tls` may be replaced while it runs."""

    def __init__(self, service: Service, app: ASGIApp, tls: ssl.SSLContext | None) -> None:
        self._service = service
        self.app = app
        self.tls = tls
        self._config = Config(
            _clocked(self._answer),
            interface="asgi3",
            http="h11",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=3600,  # the listener's limit comes first
        )
        self._config.load()
        self._loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self._loop.run_forever, name="http", daemon=True)

    def serve(self, client: Client) -> None:
        """Returns when the connection has ended."""
        groups = self._service.groups
        is_local = client.connection.family == socket.AF_UNIX
        state = {"client": client, "caller_by": {groups: groups.caller(client.connection)}}
        protocol = _Connection(self._config, ServerState(), state, self._loop)
        protocol.ended = threading.Event()
        adopting = self._loop.connect_accepted_socket(
            lambda: protocol, client.connection.dup(), ssl=None if is_local else self.tls
        )
        asyncio.run_coroutine_threadsafe(adopting, self._loop).result()
        protocol.ended.wait()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        state, groups = scope["state"], self._service.groups
        if groups not in state["caller_by"]:  # a reload, which may have taken a role away
            state["caller_by"].clear()
            state["caller_by"][groups] = groups.caller(state["client"].connection)
        state["caller"] = state["caller_by"][groups]
        await self.app(scope, receive, send)
