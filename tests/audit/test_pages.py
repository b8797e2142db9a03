"""The audit's page and a model's, in Chromium. The simulation's is in test_simulate.py."""

from dataclasses import replace

from agent.reports.model_page import model_page
from agent.reports.model_report import model_report
from agent.store.site import Site
from tests.audit import markers
from tests.audit.fleet import days_ago
from tests.browser import opened
from tests.support import invoke
from vendor_kit.gate.assessment import Suspect
from vendor_kit.gate.checks import Check, Gate

HOSTILE = "<img src=x onerror=alert(1)>", "</td><script>alert(2)</script>", "$\\frac{$ & `東京`"


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_audit_says_what_to_do_and_keeps_names_as_text(fleet, run_audit, tmp_path):
    run_audit(gone := fleet.site("<i>closed</i>").report())
    gone.unlink()
    twin = fleet.site(HOSTILE[0])
    twin.report()
    replace(fleet.site(HOSTILE[1]), wrong=twin.wrong).report()
    fleet.site(HOSTILE[2]).report(model={"created": days_ago(200)})
    fleet.site("sound").report(vendor_holdout={"wrong_rows": None})
    fleet.site("unmeasured").report(vendor_holdout=None)
    (fleet.folder / "<b>junk.report").write_text("junk")
    run_audit(fleet.folder, "-o", tmp_path / "audit.html")
    with opened(tmp_path / "audit.html") as page:
        assert "need attention: 3 of 5" in page.inner_text(".banner")
        findings = page.locator(".finding").all_inner_texts()
        assert len(findings) == 3
        assert all(name in "".join(findings) for name in HOSTILE)
        assert "insitu retrain --rekey" in findings[0]
        assert "<b>junk.report" in page.inner_text(".left-out")
        assert "<i>closed</i>" in page.inner_text("main")
        assert page.locator("script, b, i").count() == 0
        assert page.locator("img").count() == page.locator("figure").count() == 2
        assert fits(page)


def test_the_audit_of_many_sites_and_of_none(fleet, run_audit, tmp_path):
    for number in range(60):
        fleet.site(f"site {number}").report()
    run_audit(fleet.folder, "-o", tmp_path / "many.html")
    (tmp_path / "junk").write_text("junk")
    run_audit(tmp_path / "junk", "-o", tmp_path / "none.html", expect=2)
    assert "No report could be used" in (tmp_path / "none.html").read_text()
    with opened(tmp_path / "many.html") as page:
        assert "Nothing wrong was found at the 60 sites" in page.inner_text(".banner")
        assert page.locator("tr.site").count() == 60


def test_a_models_page_gives_the_decision(marked_home, tmp_path):
    def page_of(number):
        invoke("insitu", "--home", marked_home, "show", number, "--html", tmp_path / "model.html")
        return (tmp_path / "model.html").read_text()

    assert "the base. It is retired" in page_of(0)
    invoke("insitu", "--home", marked_home, "rollback")
    assert "is retired" in page_of(1)
    with Site.open(marked_home) as site:
        report = model_report(site, 1)
    waiting = replace(
        report,
        summary=replace(report.summary, state="awaiting approval"),
        assessment=report.assessment.model_copy(update={"new_alerts": ("cd" * 32,)}),
        paths={"cd" * 32: markers.FOLDER},
    )
    (tmp_path / "model.html").write_bytes(model_page(waiting))
    with opened(tmp_path / "model.html") as page:
        assert "insitu approve 1" in page.inner_text(".banner")
        missed = report.assessment.candidate.efficacy.missed
        assert f"{missed.rate:.1%}" in page.inner_text(".tiles")
        stolen = report.assessment.candidate.evasion[-1].evaded
        assert f"{stolen.rate:.0%}" in page.inner_text(".tiles")
        assert f"stolen model gets {stolen.rate:.0%} of malware in" in page.inner_text("main")
        assert markers.ADMIN in page.inner_text("header")
        assert markers.FOLDER in page.inner_text("main")
        assert page.locator(".check").count() == len(report.assessment.gate.checks)
        assert page.locator("script, b").count() == 0
        assert page.locator("img").count() == page.locator("figure").count() == 2
        assert fits(page)

    failed = {
        "gate": Gate.of([Check(name="the one check", outcome="failed", reason="worse")]),
        "suspects": (Suspect(sha256="ab" * 32, blame=1),),
    }
    text = model_page(
        replace(
            report,
            summary=replace(report.summary, state="not passed"),
            assessment=report.assessment.model_copy(update=failed),
        )
    ).decode()
    assert all(w in text for w in ("The one check: worse.", "--without-suspects 1", "ab" * 32))
    assert "insitu approve" not in text
