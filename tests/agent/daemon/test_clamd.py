"""The clamd socket, with real clients and by hand."""

import grp
import io
import os
import random
import re
import shutil
import socket
import struct
import subprocess
import sys

import clamd
import pytest

from agent.store.site import Site
from tests.agent.daemon.harness import as_user, connect, correct, instream, read_all

FOUND = b"Insitu.Malicious.Correction FOUND"
MODES = [
    [],
    ["--stream"],
    ["--fdpass"],
    ["--multiscan"],
    ["--allmatch"],
    ["--multiscan", "--stream"],
    ["--multiscan", "--fdpass"],
]


@pytest.fixture
def clamdscan(daemon, tmp_path):
    if not shutil.which("clamdscan"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Debian's clamdscan")
    config = tmp_path / "clamd.conf"
    config.write_text(f"LocalSocket {daemon.clamd}\n")

    def run(*arguments):
        command = ["clamdscan", "-c", config, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    return run


@pytest.mark.parametrize("mode", MODES, ids=" ".join)
def test_clamdscan_exits_as_it_would_with_clamd(clamdscan, samples, mode):
    for path, code in ((samples.good, 0), (samples.text, 0), (samples.bad, 1), (samples.cut, 1)):
        done = clamdscan(*mode, path)
        assert done.returncode == code, done
    done = clamdscan(*mode, samples.folder)
    assert done.returncode == 1, done
    assert f"{samples.bad}: {FOUND.decode()}" in done.stdout
    assert f"{samples.cut}: Heuristics.Broken.Executable FOUND" in done.stdout
    assert "Infected files: 2\n" in done.stdout
    assert clamdscan(*mode, samples.folder / "absent").returncode == 2


def test_clamdscan_pings_reloads_and_reads_the_version(clamdscan):
    assert clamdscan("--ping", "1").returncode == 0
    assert clamdscan("--reload").returncode == 0
    assert re.match(r"ClamAV \S+insitu\S+/\d+/\w{3} ", clamdscan("--version").stdout)


@pytest.mark.parametrize("over", ["unix", "tcp"])
def test_the_pypi_client(daemon, samples, over):
    client = (
        clamd.ClamdUnixSocket(str(daemon.clamd))
        if over == "unix"
        else clamd.ClamdNetworkSocket("127.0.0.1", daemon.port("clamd"))
    )
    hit = ("FOUND", "Insitu.Malicious.Correction")
    assert (client.ping(), client.reload()) == ("PONG", "RELOADING")
    assert client.version().startswith("ClamAV ")
    assert client.stats().rstrip().endswith("END")
    assert client.instream(io.BytesIO(samples.bad.read_bytes())) == {"stream": hit}
    assert client.instream(io.BytesIO(samples.good.read_bytes())) == {"stream": ("OK", None)}
    assert client.instream(io.BytesIO(b"")) == {"stream": ("OK", None)}
    assert client.scan(str(samples.folder)) == {str(samples.bad): hit}
    for scan in (client.contscan, client.multiscan):
        results = scan(str(samples.folder))
        assert {path: word for path, (word, _) in results.items()} == {
            str(samples.bad): "FOUND",
            str(samples.cut): "FOUND",
        }


@pytest.mark.parametrize(
    ("request_", "reply"),
    [
        (b"PING", b"PONG\n"),
        (b"PING\r\n", b"PONG\n"),
        (b"nPING\n", b"PONG\n"),
        (b"zPING\0", b"PONG\0"),
        (b"INSTREAM\n", b"UNKNOWN COMMAND\n"),
        (b"zSHUTDOWN\0", b"UNKNOWN COMMAND\0"),
        (b"zSCAN\0", b"UNKNOWN COMMAND\0"),
        (b"GET / HTTP/1.1\r\n\r\n", b"UNKNOWN COMMAND\n"),
        (b"n" + b"A" * 5000, b"UNKNOWN COMMAND\n"),
        (b"zSCAN a.exe\0", b"a.exe: Not an absolute path. ERROR\0"),
        (b"nSCAN /a\0b\n", b"/a\\x00b: Not an absolute path. ERROR\n"),
        (b"zFILDES\0\0", b"No file descriptor received. ERROR\0"),
        (b"zINSTREAM\0\xff\xff\xff\xff", b"INSTREAM size limit exceeded. ERROR\0"),
        (b"zIDSESSION\0zRELOAD\0", b"1: Command invalid inside IDSESSION. ERROR\0"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_framing(daemon, request_, reply):
    assert daemon.ask(request_) == reply


def test_the_version_lists_the_commands_and_counts_changes(daemon):
    before = daemon.ask(b"nVERSIONCOMMANDS\n")
    assert {b"FILDES", b"IDSESSION", b"END"} < set(before.partition(b"| COMMANDS:")[2].split())
    with Site.open(daemon.home) as site:
        correct(site, {os.urandom(32).hex(): 1})
    assert int(daemon.ask(b"VERSION").split(b"/")[1]) > int(before.split(b"/")[1])


def test_a_stream_gives_one_verdict_however_it_is_chunked(daemon, samples):
    rng, data = random.Random(1), samples.bad.read_bytes()
    for _ in range(10):
        cuts = sorted({0, 1, len(data), *rng.sample(range(len(data)), 20)})
        pieces = (data[a:b] for a, b in zip(cuts, cuts[1:], strict=False))  # noqa: RUF007
        body = b"".join(struct.pack(">I", len(piece)) + piece for piece in pieces)
        assert daemon.ask(b"zINSTREAM\0" + body + bytes(4)) == b"stream: " + FOUND + b"\0"


def test_large_streams_are_judged_whole_up_to_the_limit(daemon, samples):
    data = samples.good.read_bytes().ljust(8 << 20, b"x")
    assert not daemon.ask(instream(data)).endswith(b"ERROR\0")
    assert daemon.events()[-1]["file"]["size"] == len(data)
    assert daemon.ask(instream(data + b"x")) == b"INSTREAM size limit exceeded. ERROR\0"
    assert daemon.ask(instream(bytes(5 << 20))) == b"stream: OK\0"


def test_a_stream_that_breaks_off_is_not_called_clean(daemon, samples):
    with connect(daemon.clamd) as client:
        client.sendall(instream(samples.good.read_bytes())[:-4])
        client.shutdown(socket.SHUT_WR)
        assert read_all(client).endswith(b" ERROR\0")


def test_a_session_answers_each_request_under_its_number(daemon, samples):
    with connect(daemon.clamd) as client, samples.bad.open("rb") as bad:
        client.sendall(b"zIDSESSION\0zPING\0" + instream(samples.bad.read_bytes()))
        client.sendall(b"zSCAN %b\0zFILDES\0" % bytes(samples.good))
        socket.send_fds(client, [b"\0"], [bad.fileno()])
        client.sendall(b"zPING\0zEND\0")
        replies = sorted(re.sub(rb"fd\[\d+]", b"fd", read_all(client)).split(b"\0")[:-1])
    assert replies == [
        b"1: PONG",
        b"2: stream: " + FOUND,
        b"3: %b: OK" % bytes(samples.good),
        b"4: fd: " + FOUND,
        b"5: PONG",
    ]


def test_paths_stay_within_the_roots(daemon, samples, tmp_path):
    root = samples.folder.parent
    outside = shutil.copy(samples.bad, tmp_path)
    sibling = root.with_name("roots-2")
    sibling.mkdir()
    links = root / "links"
    links.mkdir()
    (links / "file").symlink_to(outside)
    (links / "folder").symlink_to(tmp_path)
    (links / "inside\nstream: OK").symlink_to(samples.bad)
    for path in (
        outside,
        tmp_path / "absent",
        shutil.copy(samples.bad, sibling),
        f"{root}/../roots-2/bad.exe",
        links / "file",
        links / "folder",
        links / "folder/bad.exe",
    ):
        assert re.fullmatch(rb".*: Access denied.* ERROR\n", daemon.ask(f"nSCAN {path}\n".encode()))
    assert daemon.ask(f"nCONTSCAN {links}\n".encode()).decode().splitlines() == [
        f"{links}/file: Access denied. ERROR",
        f"{links}/inside\\nstream: OK: {FOUND.decode()}",
    ]


def test_special_and_missing_files_are_errors(daemon, samples):
    os.mkfifo(fifo := samples.folder.parent / "fifo")
    assert daemon.ask(b"zSCAN %b\0" % bytes(fifo)).endswith(b": Not a regular file. ERROR\0")
    assert daemon.ask(b"zSCAN %b2\0" % bytes(fifo)).endswith(b"or directory. ERROR\0")
    assert daemon.ask(b"zSCAN %b%b\0" % (bytes(fifo), b"x" * 300)).endswith(b" ERROR\0")


@pytest.mark.skipif(os.geteuid() != 0, reason="plays other users")
def test_only_users_with_a_role_get_verdicts(daemon):
    with as_user(54321):
        assert daemon.ask(instream(b"text")).startswith(b"Access denied. Ask an admin")
    with as_user(54321, [grp.getgrnam("mail").gr_gid]):
        assert daemon.ask(instream(b"text")) == b"stream: OK\0"
    assert daemon.events()[-1]["user"] == {"name": "uid-54321"}


def test_mangled_requests_leave_it_serving(daemon, samples):
    rng = random.Random(2)
    valid = b"zIDSESSION\0zPING\0" + instream(b"MZ" + bytes(40)) + b"zFILDES\0\0zSTATS\0zEND\0"
    for _ in range(150):
        mangled = bytearray(valid[rng.choice([0, 0, 11, 17]) : rng.randrange(20, len(valid) + 20)])
        mangled[rng.randrange(len(mangled))] = rng.randrange(256)
        with connect(daemon.clamd) as client:
            client.sendall(mangled)
            client.shutdown(socket.SHUT_WR)
            assert b"Malicious" not in read_all(client)
    assert daemon.ask(instream(samples.bad.read_bytes())) == b"stream: " + FOUND + b"\0"
    assert "Traceback" not in daemon.output


def test_scanning_the_database_leaves_its_locks(daemon):
    def locks():
        with open("/proc/locks") as listing:  # noqa: PTH123
            owned = [line.split() for line in listing if "POSIX" in line]
        return {line[-3] for line in owned if line[-4] == str(daemon.process.pid)}

    before = locks()
    for name in ("site.db", "site.db-shm"):
        with connect(daemon.clamd) as client:
            # From another process, since this one may hold locks on the database too.
            script = "import socket as s; s.send_fds(s.socket(fileno=1), [b'zFILDES\\0.'], [0])"
            redirected = ["sh", "-c", '"$0" -c "$1" < "$2"', sys.executable, script]
            subprocess.run([*redirected, daemon.home / name], stdout=client, check=True)
            assert read_all(client).endswith(b": OK\0")
    assert len(before) == 2
    assert locks() == before
