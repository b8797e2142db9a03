"""Run the API on the connections that a `Listener` accepts, so that its limits hold here too."""

import asyncio
import os
import socket
import ssl
import threading
from functools import partial
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn import Config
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


class _WatchedSocket(socket.socket):
    """Tells when the event loop has closed it."""

    def __init__(self, original: socket.socket) -> None:
        super().__init__(fileno=os.dup(original.fileno()))
        self.is_closed = asyncio.Event()

    def close(self) -> None:
        super().close()
        self.is_closed.set()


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
        state = {"client": client, "caller_by": {groups: groups.caller(client.connection)}}
        tls = None if client.connection.family == socket.AF_UNIX else self.tls
        conversation = self._converse(_WatchedSocket(client.connection), state, tls)
        asyncio.run_coroutine_threadsafe(conversation, self._loop).result()

    async def _converse(
        self, connection: _WatchedSocket, state: dict[str, Any], tls: ssl.SSLContext | None
    ) -> None:
        """Uvicorn's own `Server` would accept connections itself, and never show their sockets.

        Callers' roles come from the socket's credentials, and slow clients are cut off through it.
        """
        requests = ServerState()
        protocol: Any = self._config.http_protocol_class
        speak = partial(protocol, self._config, requests, state)
        await self._loop.connect_accepted_socket(speak, connection, ssl=tls)
        await connection.is_closed.wait()
        # A client that hangs up keeps its place until its scan is over, or there is no bound.
        await asyncio.gather(*requests.tasks, return_exceptions=True)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        state, groups = scope["state"], self._service.groups
        if groups not in state["caller_by"]:  # a reload, which may have taken a role away
            state["caller_by"].clear()
            state["caller_by"][groups] = groups.caller(state["client"].connection)
        state["caller"] = state["caller_by"][groups]
        await self.app(scope, receive, send)
