"""Who is signed in, and whether a form really came from one of their pages."""

import secrets
import threading
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Request
from starlette.datastructures import FormData

from agent.daemon import tokens
from agent.daemon.api.guard import RefusedError, service_of
from agent.daemon.callers import Role

SESSION_SECONDS = 12 * 3600
_MOST_FOR_A_TOKEN = 20


class SignInNeededError(Exception):
    """The request has no live session."""


@dataclass(frozen=True)
class Notice:
    """What the last action did, shown once. `step` can be undone."""

    text: str
    step: int | None = None
    tone: str = "good"


@dataclass(frozen=True)
class Upload:
    """An export that has been previewed. Its folder goes when nothing holds this."""

    folder: TemporaryDirectory[str]
    name: str
    key: str = field(default_factory=secrets.token_urlsafe)


@dataclass
class Session:
    """Kept in memory only, so a restart of the daemon signs everyone out."""

    name: str
    token: str = field(repr=False)
    csrf: str = field(default_factory=secrets.token_urlsafe, repr=False)
    expires: float = field(default_factory=lambda: time.time() + SESSION_SECONDS)
    notice: Notice | None = None
    upload: Upload | None = None


class Sessions:
    """The live sessions, by the random keys that their cookies hold."""

    def __init__(self) -> None:
        self._by_key: dict[str, Session] = {}
        self._lock = threading.Lock()

    def start(self, name: str, token: str) -> str:
        """Give the key of a new session. A token's oldest sessions give way to it."""
        key, now = secrets.token_urlsafe(), time.time()
        with self._lock:
            own = [old for old, session in self._by_key.items() if session.name == name]
            ending = set(own[: 1 - _MOST_FOR_A_TOKEN])
            kept = {k: s for k, s in self._by_key.items() if s.expires > now and k not in ending}
            self._by_key = kept | {key: Session(name, token)}
        return key

    def find(self, key: str) -> Session | None:
        """None if there is none, or it has expired."""
        session = self._by_key.get(key)
        return session if session and session.expires > time.time() else None

    def end(self, key: str) -> None:
        """Forget a session, if there is one."""
        with self._lock:
            self._by_key.pop(key, None)


def cookie_name(request: Request) -> str:
    """Browsers share cookies among a host's ports, and each console needs its own."""
    return f"insitu-session-{request.scope['server'][1]}"


def _signed_in(request: Request) -> Session:
    """The token is checked anew at each request, so that revoking it signs its holder out."""
    sessions: Sessions = request.app.state.sessions
    session = sessions.find(request.cookies.get(cookie_name(request), ""))
    caller = session and tokens.holder(service_of(request).site.local, session.token)
    if not (session and caller and caller.role == Role.ANALYST):
        raise SignInNeededError
    request.state.session = session
    return session


SignedIn = Annotated[Session, Depends(_signed_in)]


def _foreign_form() -> RefusedError:
    return RefusedError(
        403,
        "That form did not come from a current page of this console.",
        "Go back, reload the page and try again.",
    )


def require_own_origin(request: Request) -> None:
    """Browsers say which site sent a form, and no page can make them lie."""
    if (origin := request.headers.get("origin")) is not None:
        try:
            is_own = urlsplit(origin).netloc == request.headers["host"]
        except ValueError:
            is_own = False
        if not is_own:
            raise _foreign_form()


async def _own_form(request: Request, session: SignedIn) -> AsyncIterator[FormData]:
    """Read only after the session is known, so that a stranger's body is never parsed."""
    require_own_origin(request)
    async with request.form(max_files=1) as form:
        if not secrets.compare_digest(str(form.get("csrf")).encode(), session.csrf.encode()):
            raise _foreign_form()
        yield form


OwnForm = Annotated[FormData, Depends(_own_form)]
