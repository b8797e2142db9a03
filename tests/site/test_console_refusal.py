"""The console's page of a candidate that did not pass."""

from playwright.sync_api import expect

from tests.agent.daemon.console import console, inspect, signed_in, token
from tests.agent.daemon.harness import configure


def test_the_page_says_why_and_offers_no_approval(poisoned, tmp_path):
    configure(poisoned.home)
    shown = poisoned.json("show", 1)
    failed = [check["name"] for check in shown["gate"]["checks"] if check["outcome"] == "failed"]
    with (
        console(poisoned.home, tmp_path) as daemon,
        signed_in(daemon, token(poisoned.home)) as page,
    ):
        page.goto("/models/1")
        inspect(page, "model-refused")
        for text in ("did not pass the gate", *failed, "--without-suspects 1"):
            expect(page.locator(".notice")).to_contain_text(text, ignore_case=True)
        expect(page.locator("main")).not_to_contain_text("insitu approve")
        page.locator("#suspects .name").first.click()
        expect(page.locator("main")).to_contain_text("by mallory")
        assert page.url.endswith(shown["suspects"][0]["sha256"])
