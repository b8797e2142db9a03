"""The audit, on synthetic reports about a real kit."""

import json
import re
import shutil
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from tests.audit.fleet import days_ago
from tests.support import invoke
from vendor_kit.audit import sealing
from vendor_kit.audit.fleet.admission import admit
from vendor_kit.audit.fleet.assessment import limits_of
from vendor_kit.audit.fleet.intake import Received
from vendor_kit.audit.report import MOST_EARLIER_HEADS, SiteReport
from vendor_kit.audit.sealing import ReportRefusedError, unseal
from vendor_kit.gate.diversity import Knowledge
from vendor_kit.kit.keys import generate_keys, read_report_key

BASE, STOLEN = Knowledge.BASE, Knowledge.STOLEN


def concerns(result):
    return {site["name"]: [f["concern"] for f in site["findings"]] for site in result["sites"]}


def left_out(result):
    return {each["path"]: each["why"] for each in result["left_out"]}


def test_figures_match_a_count_by_sets(fleet, audit):
    sites = [fleet.site(name) for name in "abcd"]
    for site in sites:
        site.report()
    fleet.site("shy").report(vendor_holdout={"wrong_rows": None})
    result = audit(fleet.folder)
    together, wrong = result["together"], [set(np.flatnonzero(site.wrong)) for site in sites]
    assert concerns(result) == {name: [] for name in (*"abcd", "shy")}
    assert together["sites"] == list("abcd")
    dice = [[2 * len(a & b) / (len(a) + len(b)) for b in wrong] for a in wrong]
    assert np.allclose(together["dice"], dice, atol=1e-4)
    misses = set(np.flatnonzero(fleet.base_wrong & (fleet.labels == 1)))
    caught = together["base_misses_caught"]
    assert (caught["count"], caught["total"]) == (
        len(misses - set.intersection(*wrong)),
        len(misses),
    )


def test_evasion_and_the_certified_share_lead_each_sites_row(fleet, audit, run_audit, tmp_path):
    def of_200(count):
        return {"count": count, "total": 200}

    gets_in = [{"attacker": who, "malware": of_200(n)} for who, n in ((STOLEN, 62), (BASE, 22))]
    told = {"gets_in": gets_in, "certified": of_200(130), "novel_missed": of_200(9)}
    fleet.site("Porto").report(vendor_holdout=told)
    fleet.site("Faro").report(format=1, vendor_holdout={"gets_in": [], "certified": None})
    result = audit(fleet.folder)
    faro, porto = (site["figures"] for site in result["sites"])
    assert {who: of["rate"] for who, of in porto["gets_in"].items()} == {BASE: 0.11, STOLEN: 0.31}
    assert (porto["certified"]["rate"], porto["novel_missed"]["rate"]) == (0.65, 0.045)
    assert (faro["gets_in"], faro["certified"], faro["novel_missed"]) == ({}, None, None)
    assert concerns(result) == {"Faro": [], "Porto": []}
    built = fleet.manifest.findings
    assert result["base_figures"]["certified"]["count"] == built.base.certified.count
    (usual,) = (each.evaded.rate for each in built.site.evasion if each.attacker is BASE)
    assert result["limits"]["gets_in"] == pytest.approx(usual + 0.1)

    lines = run_audit(fleet.folder, "-o", tmp_path / "audit.html").stdout.splitlines()
    rows = {words[0]: words[1:] for words in map(str.split, lines) if words}
    assert (rows["Porto"][:3], rows["Porto"][4]) == (["11%", "31%", "65%"], "4.5%")
    assert rows["Faro"][:3] == ["n/a"] * 3
    row = (tmp_path / "audit.html").read_text().partition("Porto")[2].partition("</tr>")[0]
    assert re.findall(r'"number">([^<]*)', row)[:3] == ["11%", "31%", "65%"]


def test_nothing_says_which_rows_a_site_gets_wrong(fleet, run_audit, tmp_path):
    """Moving every mistake to another row of its kind changes no output."""
    sites, outputs = [fleet.site(name) for name in "abc"], []
    contents = [site.contents() for site in sites]
    kinds, moved = 2 * fleet.labels + fleet.base_wrong, np.arange(len(fleet.labels))
    for _ in range(2):
        (tmp_path / "roster").unlink(missing_ok=True)
        fleet.written = 0
        for site, content in zip(sites, contents, strict=True):
            content["vendor_holdout"]["wrong_rows"] = sorted(moved[site.wrong].tolist())
            site.write(SiteReport.model_validate(content).model_dump_json().encode())
        result = json.loads(run_audit(fleet.folder, "--json").stdout)
        outputs.append({**result, "created": None})
        for kind in range(4):
            moved[kinds == kind] = fleet.rng.permutation(moved[kinds == kind])
    assert outputs[0] == outputs[1]


def test_sites_in_trouble_are_named(fleet, audit):
    fleet.site("sound").report()
    twin = fleet.site("twin 1")
    twin.report()
    replace(fleet.site("twin 2"), wrong=twin.wrong).report()
    replace(fleet.site("base again"), wrong=fleet.base_wrong).report()
    for name, label in (("noisy", 0), ("blind", 1)):
        site = fleet.site(name)
        site.wrong[np.flatnonzero(fleet.labels == label)[:200]] = True
        site.report()
    limit = limits_of(fleet.manifest, 1, 1).gets_in
    for name, share, total in (("open", 0.1, 400), ("few attacked", 0.1, 20), ("near", 0.02, 400)):
        passing = {"count": round((limit + share) * total), "total": total}
        fleet.site(name).report(
            vendor_holdout={"gets_in": [{"attacker": BASE, "malware": passing}]}
        )
    fleet.site("old model").report(model={"created": days_ago(100)})
    fleet.site("old report").report(created=days_ago(100), model={"created": days_ago(101)})
    fleet.site("fast clock").report(created=days_ago(-30))
    fleet.site("old kit").report(model={"kit_version": 1}, vendor_holdout=None)
    result = audit(fleet.folder)
    assert concerns(result) == {
        **{name: [] for name in ("sound", "few attacked", "near")},
        **{name: ["too alike"] for name in ("twin 1", "twin 2", "base again")},
        **{name: ["weak"] for name in ("noisy", "blind", "open")},
        **{name: ["stale"] for name in ("old model", "old report", "fast clock", "old kit")},
    }
    assert [site["name"] for site in result["sites"][:3]] == ["blind", "noisy", "open"]
    relaxed = concerns(audit(fleet.folder, "--stale-days", 200, "--alike", 0.3))
    assert relaxed["old model"] == relaxed["sound"] == ["too alike"]


def test_bad_reports_are_named_and_count_for_nothing(fleet, audit, run_audit, tmp_path):
    good = [fleet.site(name).report() for name in "ab"]
    alone, content = audit(*good), fleet.site("c").report().read_bytes()
    wrong_rows = [[len(fleet.labels)], [2**62], [0]]
    expected = {
        fleet.site("d").report(kit={"digest": "0" * 64}): "other kit",
        fleet.site("A ").report(): "other key",
        fleet.site("b\u200b").report(): "other key",
        fleet.site("e").write(b'{"format": 2}'): "damaged",
        fleet.site("f").report(vendor_holdout={"missed": {"count": 0, "total": 5}}): "damaged",
        **{fleet.site("g").report(vendor_holdout={"wrong_rows": r}): "damaged" for r in wrong_rows},
        shutil.copy(good[0], tmp_path / "copy"): "repeated",
    }
    for name, damaged in {
        "flipped": content[:-99] + bytes([content[-99] ^ 1]) + content[-98:],
        "cut": content[:-1],
        "header only": content[:44],
        "empty": b"",
        "huge": content.ljust(sealing.MOST_BYTES + 1),
        "newer": content[:11] + b"\2" + content[12:],
    }.items():
        (tmp_path / name).write_bytes(damaged)
        expected[tmp_path / name] = "damaged"
    result = audit(*good, *expected)
    assert left_out(result) == {str(path): why for path, why in expected.items()}
    assert result["together"] == alone["together"]
    assert list(concerns(result)) == ["a", "b"]
    assert not result["absent"]
    text = run_audit(*good, *expected).stdout
    assert all(f"Left out {path}" in text for path in expected)


def test_during_a_rollout_the_sites_on_the_earlier_kit_need_attention(fleet, audit, run_audit):
    earlier = {"version": 9, "digest": "9" * 64}
    fleet.site("upgraded").report()
    other_holdout = {"missed": {"count": 0, "total": 5}, "wrong_rows": [2**40]}
    fleet.site("behind").report(kit=earlier, model={"kit_version": 9}, vendor_holdout=other_holdout)
    fleet.site("on the base").report(kit=earlier, model={"kit_version": 9, "is_base": True})
    result = audit(fleet.folder)
    assert concerns(result) == {
        "on the base": ["too alike", "stale"],
        "behind": ["stale"],
        "upgraded": [],
    }
    assert [site["kit_version"] for site in result["sites"] if not site["figures"]] == [9, 9]
    assert "Needing attention: 2" in run_audit(fleet.folder, "-o", fleet.folder / "a.html").stdout
    assert "still runs kit version 9" in (fleet.folder / "a.html").read_text()
    fleet.site("ahead").report(kit={"version": 11, "digest": "1" * 64})
    assert "More sites may need attention" in run_audit(fleet.folder).stdout


def test_no_changed_byte_goes_unnoticed(fleet, keys):
    key = read_report_key(keys / "report.key")
    sealed = fleet.site("a").report().read_bytes()
    assert unseal(sealed, key).report.site == "a"
    for place in (*range(100), *range(100, len(sealed), 13)):
        changed = bytearray(sealed)
        changed[place] ^= 1 << place % 8
        for damaged in (bytes(changed), sealed[:place]):
            with pytest.raises(ReportRefusedError):
                unseal(damaged, key)


def test_whoever_can_open_a_report_cannot_alter_it_or_pass_it_on(fleet, keys):
    key, other = read_report_key(keys / "report.key"), X25519PrivateKey.generate()
    sealed = fleet.site("a").report().read_bytes()
    plain = sealing._SUITE.decrypt(sealed[44:], key, sealed[:44])

    def resealed(plain, to):
        header = sealed[:12] + to.public_key().public_bytes_raw()
        return unseal(header + sealing._SUITE.encrypt(plain, to.public_key(), header), to)

    assert resealed(plain, key).digest == unseal(sealed, key).digest
    for changed, to in ((plain.replace(b'"a"', b'"b"'), key), (plain, other), (b"short", key)):
        with pytest.raises(ReportRefusedError, match="after signing"):
            resealed(changed, to)


def test_the_roster_holds_a_name_to_its_key(fleet, audit):
    first, other = fleet.site("Porto").report(), fleet.site("Faro").report()
    assert all(site["new"] for site in audit(first, other)["sites"])
    assert not any(site["new"] for site in audit(first, other)["sites"])
    reinstalled = fleet.site("porto").report()
    result = audit(reinstalled, other)
    assert left_out(result) == {str(reinstalled): "other key"}
    assert [known["name"] for known in result["absent"]] == ["Porto"]
    assert set(concerns(audit(reinstalled, other, "--forget", "Porto"))) == {"porto", "Faro"}
    assert left_out(audit(first, other)) == {str(first): "other key"}


def test_two_new_keys_with_one_name_are_both_left_out(fleet, audit):
    paths = [fleet.site(name).report() for name in "aab"]
    assert left_out(audit(*paths)) == dict.fromkeys(map(str, paths[:2]), "other key")


def test_an_old_report_cannot_be_played_again(fleet, audit):
    site = fleet.site("a")
    old, new = site.report(), site.report()
    assert concerns(audit(new)) == {"a": []}
    assert left_out(audit(old, expect=2)) == {str(old): "superseded"}


def test_a_log_that_was_cut_shows_even_once_it_has_regrown(fleet, audit):
    site = fleet.site("a")
    site.report()
    restored = replace(site)
    audit(site.report())
    later = [restored.report() for _ in range(3)]
    assert concerns(audit(later[1])) == concerns(audit(later[1])) == {"a": ["log"]}
    assert concerns(audit(later[2])) == {"a": []}


def test_many_reports_between_audits_are_no_fault(fleet, audit):
    site = fleet.site("a")
    audit(site.report())
    for _ in range(MOST_EARLIER_HEADS + 1):
        site.contents()
    assert concerns(audit(site.report())) == {"a": []}


def test_neither_the_order_of_files_nor_a_wrong_clock_decides(fleet, keys):
    site, key = fleet.site("a"), read_report_key(keys / "report.key")
    paths = [site.report(created=days_ago(days)) for days in (5, 1, 9)]
    reports = [Received(**vars(unseal(p.read_bytes(), key)), path=p.name) for p in paths]
    for order in permutations(reports):
        roster = {}
        assert admit(order, roster).admitted == reports[2:]
        assert roster[reports[0].key].lost_head is None


def test_the_roster_lies_beside_the_key(fleet, quick_kit, keys, tmp_path):
    key = shutil.copy(keys / "report.key", tmp_path)
    line = "insitu-vendor", "audit", fleet.site("a").report(), "--kit", quick_kit, "--key", key
    assert "Starting a roster" in invoke(*line).stderr
    assert (tmp_path / "roster.json").stat().st_mode & 0o777 == 0o600
    assert not invoke(*line).stderr


def test_mistakes_are_refused_and_nothing_is_lost(fleet, run_audit, keys, tmp_path):
    report = fleet.site("a").report()
    content = report.read_bytes()
    generate_keys(tmp_path / "others")
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken").write_text("{")
    for arguments, words in (
        ((report, "--key", tmp_path / "others/report.key"), "is not the report key of"),
        ((report, "--key", keys / "vendor.key"), "is not a report.key"),
        ((report, "-o", report), "is also an input"),
        ((report, "--forget", "nobody"), "has no site nobody"),
        ((report, "--roster", tmp_path / "broken"), "cannot be read"),
        ((report, tmp_path / "absent"), "No such file"),
        ((tmp_path / "empty",), "holds no file"),
        ((tmp_path / "broken",), "No report could be used"),
    ):
        assert words in run_audit(*arguments, expect=2).stderr
    assert report.read_bytes() == content
    assert (tmp_path / "broken").read_text() == "{"
    assert not (tmp_path / "roster").exists()


def test_a_name_cannot_drive_the_terminal(fleet, run_audit):
    fleet.site("\x1b[2Ja\nb").report()
    fleet.site("c").report(kit={"digest": "0", "lineage": "\x1b[2J"})
    text = run_audit(fleet.folder).stdout
    assert "[2Jab" in text
    assert "\x1b" not in text
