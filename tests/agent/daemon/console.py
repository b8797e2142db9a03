"""A real daemon's console, in a real browser."""

import os
import re
from contextlib import contextmanager
from pathlib import Path

import httpx
from axe_playwright_python.sync_playwright import Axe

from tests.agent.daemon.harness import Daemon
from tests.agent.sites import asked
from tests.browser import browsing

SCREENSHOTS = os.environ.get("INSITU_SCREENSHOTS")  # a folder, for a look at every page
_OVERFLOWING = """[...document.querySelectorAll("main *")]
    .filter(e => !e.closest(".folder, .hidden, svg"))
    .filter(e => e.getBoundingClientRect().right > (e.parentElement.closest(".card")
        ?? document.documentElement).getBoundingClientRect().right + 1)
    .map(e => e.outerHTML.slice(0, 80))"""


def token(home, name="analyst-1", role="analyst"):
    return asked(home, "token", "create", name, "--role", role)["token"]


@contextmanager
def console(home, run):
    """The daemon, with its console's `address`."""
    with Daemon(home, run, "--console", "127.0.0.1:0") as daemon:
        daemon.address = re.search(r"The console is at (\S+)/", daemon.output)[1]
        yield daemon


def every_page(home, run):
    """Follow the console's links from the overview. Gives each page's text by its address."""
    secret, pages, waiting = token(home), {}, ["/"]
    with console(home, run) as daemon, httpx.Client(base_url=daemon.address, timeout=120) as client:
        client.post("/sign-in", data={"token": secret})
        for address in waiting:
            if address not in pages:
                pages[address] = client.get(address).raise_for_status().text
                waiting += re.findall(r'<a [^>]*href="(/[^"#]*)', pages[address])
    return pages


def sign_in(page, secret):
    page.get_by_label("Your token").fill(secret)
    with page.expect_navigation():
        page.keyboard.press("Enter")


@contextmanager
def signed_in(daemon, secret):
    with browsing(daemon.address, 1360, base_url=daemon.address) as page:
        page.goto("/")
        sign_in(page, secret)
        yield page


def inspect(page, name):
    """Wide in light and narrow in dark, axe finds no violation and nothing sticks out."""
    views = [(390, "light"), (1360, "dark")] * bool(SCREENSHOTS) + [(390, "dark"), (1360, "light")]
    for width, scheme in views:
        page.set_viewport_size({"width": width, "height": 860})
        page.emulate_media(color_scheme=scheme)
        if SCREENSHOTS:
            page.screenshot(path=Path(SCREENSHOTS, f"{name}-{width}-{scheme}.png"), full_page=True)
        found = Axe().run(page)
        assert not found.violations_count, f"{name}, {scheme}: {found.generate_report()}"
        assert not page.evaluate(_OVERFLOWING), (name, width)
