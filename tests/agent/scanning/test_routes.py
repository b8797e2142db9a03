"""Containers on every route, and what is remembered of them."""

import json
import os
import shutil
import socket
from unittest import mock

import pytest

from agent.scanning.lookup import look_up
from agent.store import members, schema
from agent.store.site import Site
from tests.agent.daemon.harness import Daemon, configure, correct, count, eventually, sha256
from tests.agent.scanning import makers
from tests.agent.scanning.makers import BAD, GOOD, NOISE, digest, mail, zipped
from tests.agent.scanning.tools import ask
from tests.support import invoke, json_lines
from vendor_kit.features.content import EICAR
from vendor_kit.features.pool import ExtractorPool, Limits

LOCKED = makers.rar5(NOISE, encrypted=True)


def looked_up(scanner, site, data):
    scanner.recorder.flush()
    with site.database.reading() as connection:
        return look_up(connection, scanner.classifier(), digest(data))


def test_clamd_gives_three_different_answers(daemon, samples):
    bad, good = samples.bad.read_bytes(), samples.good.read_bytes()
    answers = {
        mail(zipped({"a.exe": bad})): "Insitu.Malicious.Correction FOUND",
        zipped({"padding": os.urandom(2 << 20), "a.exe": bad}): "Insitu.Malicious.Correction FOUND",
        mail(good): "OK",
        mail(makers.docx()): "OK",
        EICAR: "Eicar-Test-Signature FOUND",
        mail(zipped({"a.com": EICAR})): "Eicar-Test-Signature FOUND",
        mail(LOCKED): "Heuristics.Encrypted.RAR FOUND",
        good[:100]: "Heuristics.Broken.Executable FOUND",
        zipped({"a.exe": good + bytes(8 << 20)}): "Heuristics.Limits.Exceeded.MaxFileSize FOUND",
    }
    assert [ask(daemon.clamd, data) for data in answers] == list(answers.values())
    events = daemon.events()[-len(answers) :]
    assert [e["event"]["category"] for e in events[1:3]] == [["malware", "file"], ["file"]]
    assert events[0]["insitu"]["members"][0]["sha256"] == digest(bad)
    assert events[6]["insitu"]["cause"] == "Encrypted.RAR"


def test_a_name_cannot_drive_a_terminal_through_clamd(daemon, samples, tmp_path):
    (folder := samples.folder.parent / tmp_path.name).mkdir()
    shutil.copy(samples.bad, folder / os.fsdecode("é\x1b[2J\n\u202e".encode() + b"\x9b\xff"))
    reply = daemon.ask(b"zCONTSCAN %b\0" % os.fsencode(folder))
    shutil.rmtree(folder)
    assert reply.startswith(f"{folder}/é".encode() + rb"\x1b[2J\n\u202e\udc9b" + b"\xff: Insitu")


def test_the_api_names_members_and_containers_to_analysts(daemon, samples):
    data = mail(zipped({"bin/a.exe": samples.bad.read_bytes()}), "api.zip")
    answer = daemon.http.post("/v1/scan?name=/in/a.eml", content=data).json()
    assert (answer["verdict"], answer["sha256"]) == ("malicious", digest(data))
    (member,) = answer["members"]
    assert (member["path"], member["sha256"]) == ("api.zip!bin/a.exe", sha256(samples.bad))
    assert daemon.http.get(f"/v1/files/{digest(data)}").json()["members"] == [member]
    found = daemon.http.get(f"/v1/files/{member['sha256']}").json()
    assert found["path"] == "/in/a.eml!api.zip!bin/a.exe"
    assert (found["containers"][0]["sha256"], found["containers"][0]["path"]) == (
        digest(data),
        "/in/a.eml",
    )


@pytest.mark.parametrize("body", [b"{", b"\xff\xfe\xfd", b"{}"])
def test_a_stranger_with_a_bad_body_is_asked_for_a_token(daemon, body):
    with socket.create_connection(("127.0.0.1", daemon.port("api"))) as client:
        head = b"POST /v1/corrections HTTP/1.0\r\nContent-Type: application/json\r\n"
        client.sendall(head + b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        assert client.recv(100).split()[1] == b"401"


def test_scan_through_the_daemon_gives_every_member(daemon, samples, tmp_path):
    programs = {f"{number}.exe": GOOD for number in range(300)}
    daemon.http.post("/v1/corrections", json={"hash": digest(GOOD), "label": "benign"})
    (path := tmp_path / "many.zip").write_bytes(zipped(programs | {"x": samples.bad.read_bytes()}))
    scan = ("insitu", "--home", daemon.home, "scan", path)
    (line,) = json_lines(invoke(*scan, "--json", expect=1))
    assert [member["path"] for member in line["members"]] == [*programs, "x"]
    assert daemon.events()[-1]["insitu"]["members"][0]["path"] == "x"
    first, second = invoke(*scan, expect=1).stdout.splitlines()
    assert first.startswith(f"malicious  {path}")
    assert second.startswith(f"  malicious  {sha256(samples.bad)}  x  (by correction")


def test_a_watched_folder_and_a_corrected_stream_over_the_limit(home, site, run, tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "a.eml").write_bytes(mail(zipped({"a.com": EICAR})))
    (large := tmp_path / "large.exe").write_bytes(GOOD + bytes(2 << 20))
    configure(home, scan={"jobs": 1, "max_file_mib": 1}, watch={"settle_seconds": 0.1})
    invoke("insitu", "--home", home, "label", "benign", large)
    with Daemon(home, run, "--watch", folder) as daemon:
        assert eventually(daemon.events)[0]["insitu"]["verdict"] == "malicious"
        assert ask(daemon.clamd, large.read_bytes()) == "OK"
        assert "MaxFileSize FOUND" in ask(daemon.clamd, large.read_bytes()[:-1])
        assert (
            daemon.http.post("/v1/scan", content=large.read_bytes()).json()["verdict"] == "benign"
        )
        assert daemon.http.post("/v1/scan", content=large.read_bytes() + b"x").status_code == 413


def test_label_explain_and_withdraw_reach_a_member(home, tmp_path):
    (path := tmp_path / "a.eml").write_bytes(mail(zipped({"a.exe": GOOD}), "a.zip"))

    def insitu(*arguments, expect=0):
        return invoke("insitu", "--home", home, *arguments, expect=expect).stdout

    insitu("label", "malicious", path)
    assert json.loads(insitu("scan", "--json", path, expect=1))["source"] == "correction"
    assert f"{path}!a.zip!a.exe" in insitu("explain", digest(GOOD))
    refusal = invoke("insitu", "--home", home, "explain", path, expect=None)
    assert "insitu scan" in refusal.stderr
    insitu("label", "withdraw", path)
    assert json.loads(insitu("scan", "--json", path, expect=None))["source"] == "model"


def test_a_correction_decides_a_file_of_any_kind_at_any_depth(make_scanner, site):
    scanner = make_scanner()
    flagged, script = zipped({"a.exe": BAD}), b"echo hello\n"
    large = script * (1 << 20)
    correct(site, {digest(flagged): 0, digest(LOCKED): 0, digest(GOOD[:100]): 0})
    correct(site, {digest(script): 1, digest(large): 1})
    for data in (flagged, LOCKED, GOOD[:100], script, large):
        for wrapped in (data, makers.gzipped(data), makers.tarred({"a": data})):
            verdict = scanner.scan_bytes(wrapped, None)
            word = "malicious" if data in (script, large) else "benign"
            assert (verdict.verdict, verdict.source) == (word, "correction")
            assert looked_up(scanner, site, wrapped).verdict == word
    # The same program elsewhere is not excused by the container that was corrected.
    assert scanner.scan_bytes(zipped({"a": flagged, "b": mail(BAD)}), None).verdict == "malicious"


def test_a_member_corrected_later_changes_its_containers(make_scanner, site):
    scanner, inner = make_scanner(), zipped({"a.exe": GOOD})
    outer = mail(inner)
    assert scanner.scan_bytes(outer, None).verdict == "benign"
    assert [looked_up(scanner, site, data).verdict for data in (outer, inner)] == ["benign"] * 2
    correct(site, {digest(GOOD): 1})
    assert [looked_up(scanner, site, data).verdict for data in (outer, inner)] == ["malicious"] * 2
    assert scanner.scan_bytes(outer, None).verdict == "malicious"
    scanner.recorder.flush()
    with site.database.writing() as connection:
        assert members.holders(connection, digest(GOOD))[0].parent == digest(inner)
        connection.execute(schema.files.delete())  # as expiry does
    assert count(site, schema.members) == 0


def test_documents_leave_no_record(scan, site):
    assert scan(mail(makers.docx())).verdict == "skipped"
    assert count(site, schema.files) == 0


def test_an_admin_can_allow_each_cause(make_scanner, home):
    scanner = make_scanner(scan={"allow": ["encrypted"]})
    for data, word in ((LOCKED, "skipped"), (zipped({"a": LOCKED, "b": GOOD}), "benign")):
        verdict = scanner.scan_bytes(data, None)
        assert (verdict.verdict, verdict.cause) == (word, "Encrypted.RAR")
    assert scanner.scan_bytes(zipped({"a": LOCKED, "b": BAD}), None).verdict == "malicious"
    assert scanner.scan_bytes(zipped({"a": LOCKED, "b": GOOD[:100]}), None).verdict == "error"
    configure(home, scan={"allow": ["Encrypt"]})
    with pytest.raises(Exception, match=r"scan\.allow.*Encrypted\.Zip"):
        Site.open(home)


def test_a_whole_file_that_was_recorded_as_cut_is_cut_no_more(make_scanner, site):
    scanner = make_scanner()
    scanner.scan_bytes(GOOD, None)
    scanner.recorder.flush()
    with site.database.writing() as connection:
        connection.execute(schema.files.update().values(cut=True))
    assert not scanner.scan_bytes(GOOD, None).cut
    assert not looked_up(scanner, site, GOOD).cut


def test_a_file_that_hung_a_worker_costs_nothing_until_a_limit_changes(
    make_scanner, tmp_path, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text(
        "import gzip, time, pefile, zipfile\n"
        "parse = pefile.PE.parse_rich_header\n"
        "pefile.PE.parse_rich_header = lambda p: p.__data__[-4:] == b'hang' and time.sleep(99)\n"
        "zipfile.ZipFile.infolist = lambda _: time.sleep(99)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    files, limits = (GOOD + b"hang", zipped({"a": GOOD})), {"seconds": 0.5}
    with ExtractorPool(1, Limits(seconds=0.5)) as pool:
        first = make_scanner(pool, containers=limits)
        verdicts = [first.scan_bytes(data, None) for data in files]
        assert {verdict.cause for verdict in verdicts} == {"Limits.Exceeded.MaxScanTime"}
        first.recorder.flush()
    again = make_scanner(pool, containers=limits)  # its workers are gone
    assert [again.scan_bytes(data, None) for data in files] == verdicts
    with mock.patch("agent.scanning.scanner.EXTRACTOR_VERSION", 2):
        newer = make_scanner(pool, containers=limits)
    for data in files:
        verdict = newer.scan_bytes(data, None)
        assert (verdict.reason, verdict.cause) == ("The scanner is shutting down", None)
