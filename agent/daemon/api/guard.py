"""Who may ask the API for what, how much they may send, and how they are refused."""

from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agent.daemon import tokens
from agent.daemon.api.shapes import Failure
from agent.daemon.callers import Caller, Role
from agent.daemon.events import as_text
from agent.daemon.service import Service
from agent.daemon.spool import NoRoomError
from agent.store.database import StorageError
from vendor_kit.common.errors import InsituError

FAILURES: dict[int | str, dict[str, Any]] = {"4XX": {"model": Failure}, "5XX": {"model": Failure}}
EXPECTED_ERRORS = (HTTPException, RequestValidationError, InsituError, ClientDisconnect)
_JSON_BYTES = 64 << 10
_SEE_DESCRIPTION = "/openapi.json describes the requests."
_Token = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class RefusedError(HTTPException):
    """A request that is refused, with its status, cause and remedy."""

    def __init__(self, status: int, cause: str, remedy: str) -> None:
        super().__init__(status, cause, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
        self.remedy = remedy


@contextmanager
def refused_with(status: int) -> Iterator[None]:
    """Answer an error of the request's own with this status."""
    try:
        yield
    except StorageError:
        raise
    except InsituError as error:
        raise RefusedError(status, error.cause, error.remedy) from error


def service_of(request: Request) -> Service:
    """The daemon behind a request."""
    service: Service = request.app.state.service
    return service


async def with_role(request: Request, token: _Token) -> Caller:
    """A token counts on the Unix socket too, and alone, so that a proxy can pass one on."""
    service = service_of(request)
    caller: Caller | None = request.state.caller
    if "authorization" in request.headers:
        caller = tokens.holder(service.site.local, token.credentials) if token else None
    if caller and caller.role:
        return caller
    service.metrics.refused("api", "denied")
    if caller:
        raise RefusedError(403, f"{caller.name} has no role here.", service.groups.remedy)
    raise RefusedError(
        401,
        "The token is missing, unknown or revoked.",
        "Send `Authorization: Bearer TOKEN`; an admin makes one with `insitu token create`.",
    )


Anyone = Annotated[Caller, Depends(with_role)]


async def _analyst(caller: Anyone) -> Caller:
    if caller.role != Role.ANALYST:
        raise RefusedError(403, f"{caller.name} is a scanner.", "This takes the analyst role.")
    return caller


Analyst = Annotated[Caller, Depends(_analyst)]


class RoleFirst(APIRoute):
    """FastAPI reads a body before it asks who sent it. A stranger learns nothing from that."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """FastAPI's handler, with a stranger refused before a bad body is."""
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                return await handle(request)
            except (RequestValidationError, HTTPException) as error:
                if getattr(error, "status_code", None) not in (401, 403):
                    await with_role(request, await HTTPBearer(auto_error=False)(request))
                raise

        return guarded


def limit_body(app: ASGIApp, larger: Mapping[str, int]) -> ASGIApp:
    """Refuse a body of more than a few kilobytes, unless `larger` allows its path more."""

    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        most = larger.get(scope["path"], _JSON_BYTES)
        declared = int(dict(scope["headers"]).get(b"content-length", 0))
        received = 0

        async def receiving() -> Message:
            nonlocal received
            if declared <= most:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= most:
                    return message
            raise RefusedError(413, f"The body is over {most:,} bytes.", "Send a smaller one.")

        await app(scope, receiving, send)

    return limited


def explain_failures(app: FastAPI) -> None:
    """Answer each expected error with its cause and a remedy, in JSON."""
    for kind in EXPECTED_ERRORS:
        app.add_exception_handler(kind, _explained)


def failure_of(error: Exception, remedy: str) -> tuple[int, str, str]:
    """The status, cause and remedy of an expected error. `remedy` is for one that has none."""
    if isinstance(error, HTTPException):
        return error.status_code, error.detail, getattr(error, "remedy", remedy)
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in error.errors())
        return 422, "; ".join(faults), remedy
    if isinstance(error, InsituError):
        status = 503 if isinstance(error, StorageError | NoRoomError) else 409
        return status, error.cause, error.remedy
    return 400, "The request is cut short.", remedy


async def _explained(_: Request, error: Exception) -> JSONResponse:
    status, cause, remedy = failure_of(error, _SEE_DESCRIPTION)
    headers = getattr(error, "headers", None)
    return JSONResponse({"error": as_text(cause), "remedy": remedy}, status, headers)
