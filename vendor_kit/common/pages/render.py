"""Fill a template that extends `base.html`."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

_HERE = Path(__file__).parent


def environment(folders: Sequence[Path]) -> Environment:
    """For the templates in these folders. Every value is escaped, and a missing one is an error."""
    made = Environment(
        loader=FileSystemLoader(folders),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters.update(
        percent=_percent, decimal=_decimal, thousands=_thousands, commands=with_commands
    )
    return made


def with_commands(sentence: str) -> Markup:
    """For the product's own sentences, in which backticks mark a command. The rest is escaped."""
    parts = enumerate(sentence.split("`"))
    return Markup().join(Markup("<code>%s</code>") % part if n % 2 else part for n, part in parts)


def render_page(template: Path, title: str, **context: object) -> bytes:
    """Return the whole page as UTF-8."""
    style = (_HERE / "page.css").read_text(encoding="utf-8")
    page = (
        environment([template.parent, _HERE])
        .get_template(template.name)
        .render(
            title=title,
            style=Markup(style),
            style_digest=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
            **context,
        )
    )
    # A file's name may hold bytes that are not UTF-8.
    return page.encode("utf-8", "backslashreplace")


def _percent(share: float | None, places: int = 1) -> str:
    return _number(share, f".{places}%")


def _decimal(value: float | None, places: int = 3) -> str:
    return _number(value, f".{places}f")


def _thousands(count: int | None) -> str:
    return _number(count, ",")


def _number(value: float | None, form: str) -> str:
    return "n/a" if value is None or value != value else format(value, form)
