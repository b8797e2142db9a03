"""An analyst's Monday in Chromium, on the real corpus."""

import shutil
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from agent.store.site import Site
from tests.agent.daemon.console import console, every_page, inspect, sign_in, signed_in, token
from tests.agent.daemon.harness import configure, correct
from tests.agent.hosts.members import join
from tests.agent.sites import asked, cli, sha256
from tests.agent.weekend import ALERTS
from tests.browser import browsing

HOSTILE = "<img src=x onerror=alert(1)>\"'{{7*7}}"


def press(page, key):
    """Press a key that leads to another page."""
    with page.expect_navigation():
        page.keyboard.press(key)


def click(page, role, name):
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.click()


def notice(page):
    return page.locator(".notice [role=status]").text_content()


def test_false_alarms_are_cleared_by_keyboard_in_under_ten_actions(weekend, run, corpus, tmp_path):
    before = asked(weekend, "alerts")
    total, largest = before["alerts"], before["clusters"][0]
    with console(weekend, run) as daemon, signed_in(daemon, token(weekend)) as page:
        expect(page.get_by_role("link", name=f"Label {total} open alerts")).to_be_visible()
        inspect(page, "overview")
        press(page, "2")  # action 1
        inspect(page, "alerts")
        page.keyboard.press("b")  # with no row chosen, this does nothing
        page.keyboard.press("j")
        press(page, "m")
        assert notice(page) == f"Labelled {largest['alerts']} files malicious."
        press(page, "u")
        assert notice(page) == f"Took back {largest['alerts']} labels."
        assert asked(weekend, "alerts") == before

        page.keyboard.press("a")  # 2
        expect(page.locator(".chosen")).to_have_text(f"{total} files selected")
        page.keyboard.press("n")  # 3
        page.keyboard.type("bad memo: known wheels")  # 4: these letters are not keys here
        page.keyboard.press("Enter")  # 5: and this labels nothing
        late = Path(largest["examples"][0]["path"]).read_bytes() + b"twelve bytes"
        daemon.http.post("/v1/scan", params={"name": "late.dll"}, content=late)
        daemon.http.get("/v1/alerts")
        press(page, "b")  # 6
        assert notice(page) == f"Labelled {total} files benign."
        said = asked(weekend, "label", "list")["corrections"]
        assert len(said) == total >= ALERTS
        assert {(c["author"], c["note"]) for c in said} == {("analyst-1", "bad memo: known wheels")}
        cli(weekend, "scan", corpus, expect=0)

        # The alert that came while the page was open was not labelled unseen.
        expect(page.locator("tbody tr")).to_contain_text(["late.dll"])
        expect(page.locator("tbody .badge")).to_have_text("resembles a benign correction")
        inspect(page, "alerts-labelled")
        page.keyboard.press("j")
        press(page, "o")
        inspect(page, "cluster-labelled")
        click(page, "link", "late.dll")
        expect(page.locator("section", has_text="Nearest corrections")).to_contain_text(
            "near-duplicate"
        )
        inspect(page, "file")

        export = tmp_path / "triage.csv"
        rows = [
            f"{said[0]['sha256']};False positive;x",
            f"{'ab' * 32};malware;analyst-9",
            f"{'cd' * 32};PUA;",
        ]
        export.write_text("\n".join(["SHA256;Label;Analyst", *rows]), "utf-16")
        page.keyboard.press("Escape")
        press(page, "4")
        page.get_by_label("The export").set_input_files(export)
        click(page, "button", "Preview")
        expect(page.locator(".tiles .figure")).to_have_text(["0", "1", "0", "1", "1"])
        assert "/tmp" not in page.locator("main").text_content()
        inspect(page, "import")
        page.get_by_text("How the file is read").click()
        page.get_by_label("Other words").fill("PUA=malicious")
        click(page, "button", "Preview again")
        assert len(asked(weekend, "label", "list")["corrections"]) == total
        click(page, "button", "Import 2 corrections")
        assert notice(page) == "Imported 2 corrections from triage.csv."
        imported = asked(weekend, "label", "list", "--source", "triage.csv")["corrections"]
        assert [c["author"] for c in imported] == ["analyst-1"] * 2  # never in another's name
        assert imported[0]["note"] == "According to analyst-9."
        press(page, "u")
        assert len(asked(weekend, "label", "list")["corrections"]) == total


def test_members_are_chosen_and_names_and_notes_stay_text(weekend, run, tmp_path):
    largest = asked(weekend, "alerts")["clusters"][0]
    program = Path(
        shutil.copy(largest["examples"][0]["path"], tmp_path / f"{HOSTILE}\u202etxt.exe")
    )
    with zipfile.ZipFile(tmp_path / "mail.zip", "w") as archive:
        archive.write(program, "invoice.exe")
    cli(weekend, "scan", tmp_path / "mail.zip", expect=1)
    cli(weekend, "scan", program, expect=1)
    with console(weekend, run) as daemon, signed_in(daemon, token(weekend)) as page:
        page.goto(f"/alerts/{largest['cluster']}")
        inspect(page, "cluster")
        for key in [*"jjxjx", "Enter", "n", "Enter"]:  # neither on a row nor in the note...
            page.keyboard.press(key)
        press(page, "m")  # ...has Enter labelled anything
        assert notice(page) == "Labelled 2 files malicious."
        assert len(asked(weekend, "label", "list", "--all")["corrections"]) == 2
        page.keyboard.press("a")
        page.get_by_label("Also the other pages").check()
        click(page, "button", "Benign")
        assert notice(page) == f"Labelled {largest['alerts'] - 2} files benign."
        click(page, "button", "Undo")

        press(page, "2")
        page.keyboard.press("/")
        page.keyboard.type(HOSTILE)
        press(page, "Enter")
        expect(page.locator("tbody .name")).to_have_text(f"{HOSTILE}\\u202etxt.exe")
        page.keyboard.press("j")
        press(page, "o")
        page.get_by_label("Note").fill(HOSTILE)
        click(page, "button", "Benign")
        expect(page.locator("q")).to_have_text(HOSTILE)
        click(page, "link", "mail.zip")
        expect(page.locator("section", has_text="What it holds")).to_contain_text("invoice.exe")
        inspect(page, "container")

        with Site.open(weekend) as site:
            correct(site, {sha256(program): 1}, "analyst-2")
        press(page, "4")
        expect(page.locator("#disputes .half p")).to_have_text(
            [f"benign analyst-1: {HOSTILE}", "malicious analyst-2"]
        )
        inspect(page, "corrections")
        page.locator("#disputes a").click()
        click(page, "button", "Withdraw my label")
        expect(page.locator("h1 .badge")).to_have_text("malicious")

        press(page, "3")
        page.get_by_label("Source").select_option("correction")
        click(page, "button", "Search")
        expect(page.locator("tbody tr")).to_have_count(3)
        inspect(page, "files")


def test_a_candidate_is_read_beside_the_active_model(weekend, run):
    largest = asked(weekend, "alerts")["clusters"][0]
    cli(weekend, "alerts", "label", "benign", largest["cluster"])
    (weekend / "keys/secret-0").write_bytes(bytes(32))
    cli(weekend, "retrain", expect=(0, 1))
    shown = asked(weekend, "show", 2)
    with console(weekend, run) as daemon, signed_in(daemon, token(weekend)) as page:
        press(page, "5")
        inspect(page, "models")
        click(page, "link", "Model 2")
        inspect(page, "model")
        decision = page.locator(".notice h2").text_content()
        assert decision in cli(weekend, "show", 2).stdout
        expect(page.locator("#errors thead .detail")).to_have_text(
            ["the base", "active", shown["state"]]
        )
        missed = [each["missed"] for each in (shown["base"], shown["active"])]
        missed.append(shown["candidate"]["efficacy"]["missed"])
        expect(page.locator("#errors tbody tr").first.locator("td")).to_have_text(
            [f"{rate['rate']:.1%} {rate['count']:,} of {rate['total']:,}" for rate in missed]
        )
        expect(page.locator("#evasion .ours")).to_contain_text(
            [f"{each['evaded']['rate']:.1%}" for each in shown["candidate"]["evasion"]]
        )
        features = shown["candidate"]["diversity"]["features"]["dice"]
        expect(page.locator("#diversity .ours").last).to_have_text(f"{features:.0%}")

        dropped = shown["dropped_alerts"]
        click(page, "link", f"List and label all {len(dropped)}")
        inspect(page, "flips")
        page.keyboard.press("j")
        press(page, "b")
        assert asked(weekend, "label", "list", dropped[0])["corrections"][0]["label"] == "benign"


def test_every_page_opens_with_a_kit_that_has_no_rows(ember_home, samples, run, tmp_path):
    configure(home := shutil.copytree(ember_home, tmp_path / "ember"))
    cli(home, "scan", samples.folder, expect=(1, 2))
    cli(home, "label", "benign", samples.good)
    pages = every_page(home, run)
    assert "cannot retrain" in pages["/"]
    assert "nothing was measured" in pages["/models/0"]
    assert "good.exe" in pages[f"/files/{sha256(samples.bad)}"]  # its nearest correction
    assert "Why it scores" not in pages[f"/files/{sha256(samples.cut)}"]


@pytest.mark.postgres_only
def test_the_overview_lists_the_hosts_that_status_does(home, run):
    configure(home)
    join(home, "gateway")
    with console(home, run) as daemon, signed_in(daemon, token(home)) as page:
        hosts = asked(home, "status")["hosts"]
        assert len(hosts) == 2
        expect(page.locator("#hosts .name")).to_have_text([host["name"] for host in hosts])
        expect(page.locator("#hosts tr", has_text="gateway")).to_contain_text("down")
        inspect(page, "hosts")


def test_a_new_site_and_signing_in_and_out(home, run):
    configure(home)
    analyst, scanner = token(home), token(home, "gateway", "scanner")
    with console(home, run) as daemon, browsing(daemon.address, base_url=daemon.address) as page:
        page.goto("/files?q=setup")
        sign_in(page, scanner)
        expect(page.get_by_role("alert")).to_contain_text("scanner's token")
        inspect(page, "sign-in")
        sign_in(page, analyst)
        expect(page.get_by_text("No file matches")).to_be_visible()
        assert page.evaluate("document.cookie") == ""
        for address, text in (
            ("/", "This site runs the base"),
            ("/alerts", "No alert is open"),
            ("/files", "Nothing has been scanned yet"),
            ("/corrections", "No corrections yet"),
            ("/models", "The vendor's own model"),
            ("/models/0", "This is the vendor's own model"),
            ("/alerts/7", "There is no cluster 7"),
        ):
            page.goto(address)
            expect(page.get_by_text(text)).to_be_visible()
            inspect(page, f"empty{address.replace('/', '-')}")
        page.keyboard.press("?")
        inspect(page, "keys")
        page.get_by_label("Use these keys").uncheck()
        page.keyboard.press("Escape")
        page.keyboard.press("2")
        assert page.url.endswith("/alerts/7")
        click(page, "button", "Sign out")
        page.goto("/alerts")
        expect(page.get_by_role("heading")).to_have_text("Sign in")
