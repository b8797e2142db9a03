"""Turn a template into a response. Whatever a value holds, it is shown as text."""

import hashlib
import re
from pathlib import Path
from typing import Annotated
from urllib.parse import urlencode

from fastapi import Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse
from markupsafe import Markup

from agent.daemon.api.guard import service_of
from agent.daemon.console.sessions import Notice, Session
from vendor_kit.cli.terminal import printable
from vendor_kit.common.pages.render import environment, with_commands
from vendor_kit.common.wording import counted

STATIC = Path(__file__).with_name("static")
PAGE_SIZE = 50
PageNumber = Annotated[int, Query(ge=1, le=20_000)]
_LOCAL_ADDRESS = re.compile(r"/(?![/\\])[!-~]*")


def _visible(value: object) -> object:
    """A name must not hide its ending behind a character that reverses the text."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _name_and_folder(path: str) -> tuple[str, str]:
    cut = max(map(path.rfind, "/\\!")) + 1
    return (path[cut:], path[:cut]) if path[cut:] else (path, "")


_templates = environment([Path(__file__).with_name("templates")])
_templates.finalize = _visible
_templates.filters.update(counted=counted, split_path=_name_and_folder)
_templates.filters["commands"] = lambda sentence: with_commands(printable(sentence))
# In the addresses of the style and the script, so that an upgrade is never met by old copies.
_templates.globals["release"] = hashlib.sha256(
    b"".join(file.read_bytes() for file in sorted(STATIC.iterdir()))
).hexdigest()[:12]


def own_address(request: Request) -> str:
    """The path and query of this request."""
    return f"{request.url.path}?{request.url.query}".rstrip("?")


def render(
    request: Request, template: str, status: int = 200, /, **context: object
) -> HTMLResponse:
    """A whole page. It shows the session's notice, which is then forgotten."""
    session: Session | None = getattr(request.state, "session", None)
    notice = None
    if session:
        notice, session.notice = session.notice, None

    def page_address(number: int) -> str:
        return f"?{urlencode({**request.query_params, 'page': number})}"

    page = _templates.get_template(template).render(
        session=session,
        notice=notice,
        site_name=service_of(request).site.settings.name,
        here=own_address(request),
        page_address=page_address,
        **context,
    )
    return HTMLResponse(page, status)


def go_to(
    address: object, session: Session | None = None, notice: Notice | None = None
) -> RedirectResponse:
    """Send the browser to a page of this console, and never elsewhere."""
    if session:
        session.notice = notice
    return RedirectResponse(str(address) if _LOCAL_ADDRESS.fullmatch(str(address)) else "/", 303)
