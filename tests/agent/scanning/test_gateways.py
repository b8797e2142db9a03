"""Real programs, on loopback: Exim and c-icap in front of the daemon, and ClamAV beside it."""

import os
import re
import shutil
import smtplib
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.agent.scanning import makers, tools
from tests.agent.scanning.makers import NOISE, mail, zipped
from tests.agent.scanning.tools import ask, need, running
from vendor_kit.features.content import EICAR

EXIM = """
primary_hostname = mail.example.org
spool_directory = {folder}/spool
log_file_path = {folder}/spool/%slog
keep_environment =
tls_advertise_hosts =
rfc1413_hosts =
local_interfaces = 127.0.0.1
queue_only = true
av_scanner = clamd:127.0.0.1 {port}
acl_smtp_rcpt = accept
acl_smtp_data = data
begin acl
data:
  deny malware = *
       message = Refused as $malware_name
  accept
"""
C_ICAP = """
PidFile {folder}/pid
CommandsSocket {folder}/commands
ServerLog {folder}/server.log
AccessLog {folder}/access.log
TmpDir {folder}
Port 127.0.0.1:{port}
StartServers 1
MaxServers 1
ModulesDir {modules}
ServicesDir {modules}
TemplateDir /usr/share/c_icap/templates
TemplateDefaultLanguage en
LoadMagicFile /etc/c-icap/c-icap.magic
Module common clamd_mod.so
clamd_mod.ClamdSocket {socket}
Service virus_scan virus_scan.so
virus_scan.ScanFileTypes TEXT DATA EXECUTABLE ARCHIVE GIF JPEG MSOFFICE
virus_scan.DefaultEngine clamd
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port):
    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@pytest.fixture
def exim(daemon, run):
    """Queues what it accepts, and delivers nothing. Gives the reply to each message."""
    need("exim4")
    features = subprocess.run(["exim4", "-bV"], capture_output=True, text=True).stdout
    if "Content_Scanning" not in features or os.geteuid() != 0:
        tools.missing("exim4-daemon-heavy, and root")
    (run / "spool").mkdir()
    shutil.chown(run / "spool", "Debian-exim")
    (config := run / "exim.conf").write_text(EXIM.format(folder=run, port=daemon.port("clamd")))
    port = free_port()

    def send(message):
        with smtplib.SMTP("127.0.0.1", port, "client.example.org") as client:
            client.ehlo()
            client.mail("a@example.org")
            client.rcpt("b@example.org")
            code, text = client.data(message.replace(b"\n", b"\r\n"))
        return code, text.decode().removeprefix("Refused as ") if code != 250 else "OK"

    with running(["exim4", "-C", config, "-bdf", "-oX", str(port)], lambda: listens(port)):
        yield send


def test_exim_refuses_what_is_flagged_or_unjudged_and_defers_nothing(exim, samples):
    bad, good = samples.bad.read_bytes(), samples.good.read_bytes()
    flagged = 550, "Insitu.Malicious.Correction"
    assert exim(mail(bad)) == flagged
    assert exim(mail(zipped({"a.exe": bad}), "a.zip")) == flagged
    assert exim(makers.HEADERS + b"\n" + EICAR + b"\n") == (550, "Eicar-Test-Signature")
    assert exim(mail(good[:100])) == (550, "Heuristics.Broken.Executable")
    assert exim(mail(makers.rar5(NOISE, encrypted=True))) == (550, "Heuristics.Encrypted.RAR")
    for clean in (makers.HEADERS + b"\nHello\n", mail(makers.docx()), mail(zipped({"a": good}))):
        assert exim(clean) == (250, "OK")


@pytest.fixture
def c_icap(daemon, run):
    """Gives the ICAP status of a download, and the name of any threat."""
    need("c-icap")
    if not (modules := next(Path("/usr/lib").glob("*/c_icap/virus_scan.so"), None)):
        tools.missing("the package libc-icap-mod-virus-scan")
    port, config = free_port(), run / "c-icap.conf"
    config.write_text(
        C_ICAP.format(folder=run, port=port, modules=modules.parent, socket=daemon.clamd)
    )

    def download(data):
        request = b"GET http://example.org/file HTTP/1.1\r\nHost: example.org\r\n\r\n"
        response = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(data)
        head = (
            b"RESPMOD icap://127.0.0.1/virus_scan?allow204=on&mode=simple ICAP/1.0\r\n"
            b"Host: 127.0.0.1\r\nAllow: 204\r\n"
            b"Encapsulated: req-hdr=0, res-hdr=%d, res-body=%d\r\n\r\n"
        ) % (len(request), len(request + response))
        with socket.create_connection(("127.0.0.1", port), 60) as client:
            client.sendall(head + request + response + b"%x\r\n%b\r\n0\r\n\r\n" % (len(data), data))
            with client.makefile("rb") as reply:
                lines = b"".join(iter(reply.readline, b"\r\n")).decode()
        threat = re.search("Threat=([^;]+)", lines)
        return int(lines.split()[1]), threat and threat[1]

    with running(["c-icap", "-N", "-f", config], lambda: listens(port)):
        yield download


def test_c_icap_blocks_downloads_and_gives_no_500_for_a_cut_one(c_icap, samples):
    bad, good = samples.bad.read_bytes(), samples.good.read_bytes()
    for data in (bad, zipped({"a.exe": bad})):
        assert c_icap(data) == (200, "Insitu.Malicious.Correction")
    for data in (good, zipped({"a.exe": good}), makers.docx()):
        assert c_icap(data) == (204, None)
    assert c_icap(good[:100]) == (200, "Heuristics.Broken.Executable")
    status, threat = c_icap(good[: len(good) // 2])
    assert status == 200
    assert threat


def test_whatever_clamav_finds_is_found(daemon, samples, run, tmp_path):
    need("clamd")
    flagged = samples.bad.read_bytes()
    cases = {name: wrap(flagged) for name, wrap in (makers.ORDINARY | makers.ODD).items()}
    for number, (name, command) in enumerate(tools.COMMANDS.items()):
        cases[f"{name} (by its tool)"] = tools.made_by(command, flagged, tmp_path / str(number))
    with tools.real_clamd(run, flagged) as real:
        table = {n: (ask(real, d), ask(daemon.clamd, d)) for n, d in cases.items() if d}
    for name, answers in table.items():  # `pytest -s` shows the table
        print(name, *answers, sep=" | ")
    assert sum(theirs == "One.UNOFFICIAL FOUND" for theirs, _ in table.values()) > len(table) / 2
    assert all(ours.startswith("Insitu.Malicious.") for _, ours in table.values())
