"""Open a page in a real browser, as its reader would."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def opened(path, width=1100):
    """Yield a Playwright page. Fail on any request, console error, dialog or broken image."""
    chromium = shutil.which("chromium")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH")
    address = path.resolve().as_uri()
    faults = []

    def note_request(request):
        if request.url != address and not request.url.startswith("data:"):
            faults.append(f"request for {request.url}")

    def note_message(message):
        if message.type == "error":
            faults.append(message.text)

    def note_dialog(dialog):
        faults.append(f"dialog saying {dialog.message}")
        dialog.dismiss()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )
        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
        page.on("request", note_request)
        page.on("console", note_message)
        page.on("dialog", note_dialog)
        page.goto(address)
        faults += page.evaluate(
            "[...document.images].filter(i => !i.naturalWidth).map(i => 'broken image: ' + i.alt)"
        )
        yield page
        browser.close()
    assert not faults, faults
