"""The console's application: its guards, its errors, and signing in and out."""

from collections.abc import Sequence
from functools import partial
from urllib.parse import urlencode

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agent.daemon import tokens
from agent.daemon.api.guard import EXPECTED_ERRORS, failure_of, limit_body, service_of
from agent.daemon.callers import Role
from agent.daemon.console import alerts, corrections, files, models, overview
from agent.daemon.console.pages import STATIC, go_to, own_address, render
from agent.daemon.console.sessions import (
    SESSION_SECONDS,
    OwnForm,
    Sessions,
    SignInNeededError,
    cookie_name,
    require_own_origin,
)
from agent.daemon.service import Service

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self';"
    " img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_routes = APIRouter()


class Console:
    """Outlives a reload of the settings, so that nobody is signed out by one."""

    def __init__(self, service: Service) -> None:
        app = self._app = FastAPI(openapi_url=None, redirect_slashes=False)
        app.state.service, app.state.sessions = service, Sessions()
        app.state.figures = overview.FiguresCache(service.site)
        app.state.figures.refresh_soon()
        for part in (overview, alerts, files, corrections, models):
            app.include_router(part.routes)
        app.include_router(_routes)
        app.mount("/static", StaticFiles(directory=STATIC))
        app.add_middleware(limit_body, larger={"/import": corrections.MOST_UPLOAD_BYTES})
        app.add_exception_handler(SignInNeededError, _ask_to_sign_in)
        for kind in EXPECTED_ERRORS:
            app.add_exception_handler(kind, _explained)

    def under(self, hosts: Sequence[str]) -> ASGIApp:
        """The console, answering only to these names, which defeats DNS rebinding."""
        return partial(self._answer, hosts)

    async def _answer(
        self, hosts: Sequence[str], scope: Scope, receive: Receive, send: Send
    ) -> None:
        is_static = scope["path"].startswith("/static/")
        caching = {"Cache-Control": "max-age=86400" if is_static else "no-store"}

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS | caching)
            await send(message)

        guarded = TrustedHostMiddleware(self._app, hosts, www_redirect=False)
        await guarded(scope, receive, with_headers)


def _ask_to_sign_in(request: Request, _: Exception) -> Response:
    wanted = own_address(request) if request.method == "GET" else "/"
    return go_to("/sign-in" if wanted == "/" else f"/sign-in?{urlencode({'next': wanted})}")


def _explained(request: Request, error: Exception) -> Response:
    status, cause, remedy = failure_of(error, "Check the address, or start from the overview.")
    return render(request, "error.html", status, cause=cause, remedy=remedy)


@_routes.get("/sign-in")
def sign_in_page(request: Request, next: str = "/") -> Response:
    """Ask for a token."""
    return render(request, "sign_in.html", next=next, fault="")


@_routes.post("/sign-in")
async def sign_in(request: Request) -> Response:
    """Start a session for the holder of an analyst's token."""
    require_own_origin(request)
    service = service_of(request)
    async with request.form(max_files=0) as form:
        token, wanted = str(form.get("token", "")).strip(), form.get("next", "/")
    caller = await run_in_threadpool(tokens.holder, service.site.local, token)
    if not caller or caller.role != Role.ANALYST:
        service.metrics.refused("console", "denied")
        fault = "That token is unknown or revoked."
        if caller:
            fault = "That is a scanner's token. The console takes an analyst's."
        return render(request, "sign_in.html", 403, next=wanted, fault=fault)
    response = go_to(wanted)
    # Behind a proxy that ends TLS, only the browser knows that the page came over it.
    secure = request.url.scheme == "https" or request.headers.get("origin", "")[:6] == "https:"
    key = request.app.state.sessions.start(caller.name, token)
    response.set_cookie(
        cookie_name(request), key, SESSION_SECONDS, secure=secure, httponly=True, samesite="strict"
    )
    return response


@_routes.post("/sign-out")
def sign_out(request: Request, form: OwnForm) -> Response:
    """End the session here as well as in the browser."""
    request.app.state.sessions.end(request.cookies[cookie_name(request)])
    response = go_to("/sign-in")
    response.delete_cookie(cookie_name(request))
    return response
