"""Past a limit a container is not clean; and this host's own failures are told apart."""

import resource
from dataclasses import replace
from unittest import mock

import psutil
import pytest

from agent.daemon.clamd.protocol import result_text
from tests.agent.scanning import makers
from tests.agent.scanning.makers import BAD, GOOD, gzipped, nested, tarred, zeros, zipped
from vendor_kit.features.containers.findings import ContainerLimits
from vendor_kit.features.content import Content
from vendor_kit.features.pool import ExtractorPool, Limits


def unpackers():
    return [p for p in psutil.Process().children() if "containers.worker" in str(p.cmdline())]


@pytest.mark.parametrize(
    ("limit", "within", "past", "cause"),
    [
        ({}, nested(GOOD, 24), nested(GOOD, 25), "MaxRecursion"),
        (
            {"max_members": 3},
            zipped(dict.fromkeys("abc", GOOD)),
            zipped(dict.fromkeys("abcd", GOOD)),
            "MaxFiles",
        ),
        ({"max_unpacked_mib": 1}, gzipped(GOOD), zeros(2, GOOD), "MaxScanSize"),
        ({}, zipped({"a": GOOD}), makers.directory_says(GOOD, file_size=2 << 30), "MaxScanSize"),
    ],
    ids=["depth", "members", "bytes", "stated bytes"],
)
def test_each_limit(make_scanner, limit, within, past, cause):
    scanner = make_scanner(containers=limit)
    assert scanner.scan_bytes(within, None).verdict == "benign"
    assert scanner.scan_bytes(past, None).cause == f"Limits.Exceeded.{cause}"
    assert scanner.scan_bytes(zipped({"a": BAD, "b": past}), None).verdict == "malicious"


def test_a_bomb_is_refused_under_a_memory_cap(make_scanner):
    with ExtractorPool(1, Limits(memory_bytes=256 << 20)) as pool:
        verdict = make_scanner(pool).scan_bytes(gzipped(zeros(20_000)), None)
    assert verdict.reason == "It unpacks to over the limit of 1,024 MiB for this file"


def test_a_billion_copies_are_opened_once(scan):
    data = GOOD
    for _ in range(9):
        data = zipped(dict.fromkeys("0123456789", data))
    assert scan(data).verdict == "benign"


def test_large_members_are_searched_too(scan):
    padding = bytes(40 << 20)
    assert scan(gzipped(tarred({"a": padding, "b": BAD}))).verdict == "malicious"
    assert scan(gzipped(padding)).verdict == "skipped"
    assert scan(padding + zipped({"a": BAD})).verdict == "malicious"
    assert scan(gzipped(padding + zipped({"a": BAD}))).cause == "Limits.Exceeded.MaxFileSize"


def test_a_full_disk_or_a_killed_worker_is_worth_another_try(make_scanner):
    large = gzipped(tarred({"a": bytes(40 << 20), "b": GOOD}))
    before = set(unpackers())
    with ExtractorPool(1, Limits()) as pool:
        scanner = make_scanner(pool)
        scanner.scan_bytes(gzipped(GOOD), None)
        (worker,) = set(unpackers()) - before
        worker.rlimit(resource.RLIMIT_FSIZE, (1 << 20, resource.RLIM_INFINITY))
        assert result_text(scanner.scan_bytes(large, None)).endswith(b"(File too large). ERROR")
        found = pool.unpackers.unpack(Content.of(large), ContainerLimits())
        worker.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        next(found)
        worker.kill()
        assert (list(found)[-1][0].cause, worker.is_running()) == (None, False)
        assert scanner.scan_bytes(large, None).verdict == "benign"


def test_programs_that_use_up_the_time_give_the_same_answer_again(make_scanner, pool):
    data = zipped({f"{number}.exe": GOOD + bytes(number) for number in range(200)})
    scanner, extract = make_scanner(), pool.extract
    with mock.patch.object(pool, "extract", lambda file: replace(extract(file), seconds=50)):
        first = scanner.scan_bytes(data, None)
    assert "Limits.Exceeded.MaxScanTime" in {member.cause for member in first.members}
    assert len(first.members) < 100
    with mock.patch.object(pool.unpackers, "unpack", side_effect=AssertionError):
        assert scanner.scan_bytes(data, None) == first
