import base64
import json
import re
import shutil
import sqlite3
import struct

import lightgbm
import numpy as np
import pytest
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from agent.store import models
from agent.store.site import Site
from tests.audit import markers
from tests.support import invoke, json_lines
from vendor_kit.audit.report import Count
from vendor_kit.features.columns import COLUMNS
from vendor_kit.gate.diversity import Knowledge
from vendor_kit.kit.build import BuildRequest, wrap_model
from vendor_kit.kit.keys import generate_keys, read_report_key, read_vendor_key
from vendor_kit.kit.kit_file import open_kit
from vendor_kit.model.trees import Booster


def insitu(home, *arguments, **options):
    return invoke("insitu", "--home", home, *arguments, **options)


def opened_by_the_book(path, keys):
    """As docs/audit.md describes the file, with none of the product's code."""
    sealed = path.read_bytes()
    header = sealed[:44]
    assert header[:12] == b"INSITUREP\0\0\1"
    suite = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
    plain = suite.decrypt(sealed[44:], read_report_key(keys / "report.key"), header)
    Ed25519PublicKey.from_public_bytes(plain[:32]).verify(plain[32:96], header + plain[96:])
    return plain[96:]


def leaves(value):
    if not isinstance(value, dict | list):
        return [value]
    parts = value.values() if isinstance(value, dict) else value
    return [leaf for part in parts for leaf in leaves(part)]


def test_no_marker_is_in_the_opened_report(marked_home, keys, quick_kit, tmp_path):
    insitu(marked_home, "report", "-o", tmp_path / "out", "--with-overlap")
    body = opened_by_the_book(tmp_path / "out", keys)
    with sqlite3.connect(marked_home / "site.db") as database:
        hashes = [h for row in database.execute("select sha256, sha1, md5 from files") for h in row]
        digests = [digest for (digest,) in database.execute("select digest from models")]
        stored = "\n".join(database.iterdump())
    assert len(hashes) >= 150
    assert all(word in stored for word in (markers.AUTHOR, markers.NOTE, markers.ADMIN))
    with open_kit(quick_kit, None) as kit:
        columns = kit.manifest.recipe.columns
    raw = [*map(bytes.fromhex, hashes), (marked_home / "keys/secret-0").read_bytes()]
    raw += [struct.pack("<f", markers.STAMP), struct.pack("<I", markers.STAMP)]
    words = ["marker", str(tmp_path), str(markers.STAMP), *columns, *(d[:12] for d in digests)]
    planted = [*raw, *(base64.b64encode(r)[:12] for r in raw), *(w.encode() for w in words)]
    planted += [r.hex()[:12].encode() for r in raw]
    assert [marker for marker in planted if marker.lower() in body.lower()] == []

    report = json.loads(body)
    assert report["activity"]["benign_corrections"] == 40
    # A marker in a spelling that the search above misses would still be a long or large value.
    texts = {leaf for leaf in leaves(report) if isinstance(leaf, str) and len(leaf) > 30}
    assert texts == {report["kit"]["lineage"], report["kit"]["digest"], report["audit_log"]["head"]}
    assert max(leaf for leaf in leaves(report) if isinstance(leaf, int | float)) < 10_000
    assert b"Lisbon" not in (tmp_path / "out").read_bytes()


def test_what_is_shown_is_what_is_sealed(marked_home, keys, tmp_path):
    shown = json.loads(insitu(marked_home, "report", "-o", tmp_path / "a", "--json").stdout)
    assert shown["report"] == json.loads(opened_by_the_book(tmp_path / "a", keys))
    assert shown["report"]["vendor_holdout"]["wrong_rows"] is None

    text = insitu(marked_home, "report", "-o", tmp_path / "b", "--with-overlap").stdout
    sealed = json.loads(opened_by_the_book(tmp_path / "b", keys))
    words = set(re.split(r"[\s,]+|:\s", text))
    for leaf in leaves(sealed):
        if isinstance(leaf, str):
            assert re.sub(r"^([\d-]{10})T(.*)Z$", r"\1 \2", leaf) in text
        elif not isinstance(leaf, bool | None):
            assert {str(leaf), f"{leaf:g}"} & words
    assert "weak spots" in " ".join(text.split())


def test_its_figures_are_the_active_models(marked_home, quick_kit):
    preview = insitu(marked_home, "report", "--preview", "--with-overlap", "--json")
    told = json.loads(preview.stdout)["report"]["vendor_holdout"]
    with Site.open(marked_home) as site, site.database.reading() as connection:
        model = models.load(site, models.entry(connection, 1))
    with open_kit(quick_kit, None) as kit:
        holdout = kit.kit_data.holdout
        wrong = np.flatnonzero(model.flags(holdout.vectors()) != holdout.labels)
        malware = holdout.vectors()[holdout.labels == 1]
    certified = model.certifies(model.forest_margins(malware))
    assert told["certified"] == {"count": certified.sum(), "total": len(malware)}
    gets_in = {e["attacker"]: Count(**e["malware"]).as_rate() for e in told["gets_in"]}
    assert list(gets_in) == list(Knowledge)
    # No attack does worse than sending the file as it is, or clears a certified one.
    assert gets_in[Knowledge.BASE].high > told["missed"]["count"] / len(malware)
    assert gets_in[Knowledge.BASE].rate <= gets_in[Knowledge.STOLEN].rate
    assert gets_in[Knowledge.STOLEN].low < 1 - certified.mean() < 1
    assert 0 < told["novel_missed"]["total"] < len(malware)
    assert told["novel_missed"]["count"] <= told["missed"]["count"]
    assert told["wrong_rows"] == wrong.tolist()
    assert told["missed"]["count"] == holdout.labels[wrong].sum()
    assert 0 < told["shared_with_base"]["mistakes"] < 1


def test_a_report_is_logged_and_a_preview_is_not(home, tmp_path):
    insitu(home, "report", "--preview", "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert not insitu(home, "log", "--action", "report").stdout

    done = insitu(home, "report", "-o", tmp_path / "out", "--with-overlap", "--json")
    head = json.loads(done.stdout)["report"]["audit_log"]["head"]
    (entry,) = json_lines(insitu(home, "log", "--action", "report", "--json"))
    assert head == f"{entry['number']}:{entry['digest']}"
    assert entry["detail"] == {"file": str(tmp_path / "out"), "model": 0, "with_overlap": True}
    insitu(home, "log", "verify", "--head", head)


@pytest.mark.parametrize("output", ["site/site.db", "site/keys/identity.key", "site", "no/folder"])
def test_a_bad_output_changes_nothing(home, tmp_path, output):
    assert output in insitu(home, "report", "-o", tmp_path / output, expect=2).stderr
    insitu(home, "report", "--preview")
    assert not insitu(home, "log", "--action", "report").stdout


def test_it_says_what_it_lacks(home):
    assert "--preview" in insitu(home, "report", expect=2).stderr
    (home / "keys/identity.key").write_text("damaged")
    assert "insitu doctor" in insitu(home, "report", "--preview", expect=2).stderr


@pytest.mark.parametrize("at_once", [True, False])
def test_a_site_put_back_to_a_snapshot_is_named(home, audit, tmp_path, at_once):
    snapshot = shutil.copytree(home, tmp_path / "snapshot")
    paths = [tmp_path / name for name in "abc"]
    for site, path in zip((home, home, snapshot), paths, strict=True):
        insitu(site, "report", "-o", path)
    if not at_once:
        assert "backwards" not in json.dumps(audit(*paths[:2]))
    (site,) = audit(*paths)["sites"]
    assert site["path"] == str(paths[2])
    assert "gone backwards" in site["findings"][0]["reason"]


def test_an_edited_log_is_named(home, audit, tmp_path):
    with sqlite3.connect(home / "site.db") as database:
        for (trigger,) in database.execute(
            "select name from sqlite_master where type = 'trigger'"
        ).fetchall():
            database.execute(f"drop trigger {trigger}")
        database.execute("update audit_log set actor = 'nobody'")
    insitu(home, "report", "-o", tmp_path / "out")
    assert "edited" in audit(tmp_path / "out")["sites"][0]["findings"][0]["reason"]


def test_real_sites_are_audited(marked_home, home, audit, tmp_path):
    for name, site in (("a", marked_home), ("b", home)):
        insitu(site, "report", "-o", tmp_path / name, "--with-overlap")
    result = audit(tmp_path / "a", tmp_path / "b")
    unnamed, lisbon = sorted(result["sites"], key=lambda site: site["model"]["number"])
    assert unnamed["name"] == f"site-{unnamed['key'][:8]}"
    assert "runs the base" in unnamed["findings"][0]["reason"]
    assert unnamed["figures"]["efficacy"] == result["base"]
    assert lisbon["nearest"]["overlap"] == lisbon["figures"]["shared_with_base"]["mistakes"]
    assert result["together"]["base_misses_caught"]["count"] > 0


def test_a_site_with_a_new_kit_and_an_old_model(marked_home, keys, quick_kit, tmp_path):
    """The new kit has no rows, and the vendor has moved to new keys."""
    key = generate_keys(tmp_path / "new", read_vendor_key(keys / "vendor.key"))
    rows = np.arange(100.0)[:, None]
    named = lightgbm.Dataset(rows, rows[:, 0] > 50, feature_name=[COLUMNS[0]])
    text = lightgbm.train({"objective": "binary", "verbose": -1}, named, 2).model_to_string()
    wrap_model(BuildRequest(key, tmp_path / "new.kit", version=11), Booster.parse(text), 0.5)
    insitu(marked_home, "kit", "install", tmp_path / "new.kit", "--yes")
    insitu(marked_home, "report", "-o", tmp_path / "out", "--with-overlap")
    insitu(marked_home, "show", 2, "--html", tmp_path / "model.html")
    assert "nothing was measured" in (tmp_path / "model.html").read_text()

    line = "insitu-vendor", "audit", tmp_path / "out", "--roster", tmp_path / "roster", "--kit"
    old = invoke(*line, quick_kit, "--key", keys / "report.key", expect=2)
    assert "sealed to another report key" in old.stderr
    new = tmp_path / "new.kit", "--key", tmp_path / "new/report.key", "-o", tmp_path / "audit.html"
    assert "still from kit version 10" in invoke(*line, *new).stdout
    assert "still from kit version 10" in (tmp_path / "audit.html").read_text()
