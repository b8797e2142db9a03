"""Open pages in a real browser, as their readers would."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

_PATIENCE_MS = 120_000  # for a busy host


@contextmanager
def browsing(own_address, width=1100, **options):
    """Yield a Playwright page. Fail on a dialog, an error, or a request outside `own_address`."""
    chromium = shutil.which("chromium")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH")
    faults = []

    def note_request(request):
        if not request.url.startswith((own_address, "data:")):
            faults.append(f"request for {request.url}")

    def note_message(message):
        # A page that refuses something comes with a status, which the browser logs.
        is_refusal = "status of 4" in message.text and "/static/" not in message.location["url"]
        if message.type == "error" and not is_refusal:
            faults.append(message.text)

    def note_dialog(dialog):
        faults.append(f"dialog saying {dialog.message}")
        dialog.dismiss()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )
        page = browser.new_page(viewport={"width": width, "height": 900}, **options)
        page.set_default_timeout(_PATIENCE_MS)
        expect.set_options(timeout=_PATIENCE_MS)
        page.on("request", note_request)
        page.on("console", note_message)
        page.on("pageerror", faults.append)
        page.on("dialog", note_dialog)
        yield page
        browser.close()
    assert not faults, faults


@contextmanager
def opened(path, width=1100):
    """Yield a Playwright page of a saved report, which must be whole without a network."""
    address = path.resolve().as_uri()
    with browsing(address, width, offline=True) as page:
        page.goto(address)
        assert not page.evaluate(
            "[...document.images].filter(i => !i.naturalWidth).map(i => i.alt)"
        )
        yield page
