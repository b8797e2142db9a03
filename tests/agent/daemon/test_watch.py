"""Watched folders, written as Zeek and Suricata write them."""

import errno
import hashlib
import os
import shutil
from contextlib import contextmanager

import pytest
from inotify_simple import Event, INotify, flags

from agent.daemon.watch.watcher import Watcher
from agent.store import schema
from tests.agent.daemon.harness import count, eventually, json_events, sha256
from vendor_kit.features.synthetic import synthetic_pe


@pytest.fixture
def folder(tmp_path):
    (made := tmp_path / "in").mkdir()
    return made


class Watching:
    def __init__(self, service, folder):
        self.service, self.folder = service, folder

    def events(self):
        events = json_events(self.service.log.path)
        return [event for event in events if not event["file"]["name"].startswith("~")]

    def names(self):
        return sorted(os.path.relpath(e["file"]["path"], self.folder) for e in self.events())

    def catch_up(self):
        """What was there before a later file has had its turn once that file is logged."""
        for _ in range(2):
            (marker := self.folder / f"~{os.urandom(4).hex()}").write_text("text")
            eventually(lambda m=marker: m.name in self.service.log.path.read_text())
            marker.unlink()


@pytest.fixture
def watch(make_service, folder):
    @contextmanager
    def started(where=folder, settle=0.05):
        service = make_service(watch={"settle_seconds": settle})
        watcher = Watcher(service, (where,))
        watcher.thread.start()
        try:
            yield Watching(service, where)
            assert watcher.thread.is_alive()
        finally:
            service.stopping.set()
            watcher.thread.join()

    return started


def test_zeek_writes_in_place_and_only_the_whole_file_is_judged(
    watch, folder, samples, monkeypatch
):
    monkeypatch.setattr("agent.daemon.watch.watcher._PATIENCE", 10_000)
    data, path = samples.good.read_bytes(), folder / "extract-1700000000.1-HTTP-FabC1"
    with watch() as watching, path.open("wb", buffering=0) as stream:
        for piece in (data[:1], data[1:100], data[100:5000]):
            stream.write(piece)
            watching.catch_up()
            assert not watching.events()
        stream.write(data[5000:])
        (event,) = eventually(watching.events)
    assert event["file"]["hash"]["sha256"] == sha256(path)
    assert (event["event"]["provider"], event["insitu"]["cut"]) == ("watch", False)


def test_a_file_that_stays_cut_is_reported_in_the_end(watch, folder, samples):
    (folder / "cut").write_bytes(samples.good.read_bytes()[:5000])
    with watch() as watching:
        (event,) = eventually(watching.events)
    assert event["insitu"]["cut"]
    assert event["insitu"]["verdict"] != "benign"


def test_suricata_renames_adds_notes_and_touches_repeats(watch, folder):
    data = synthetic_pe("ordinary", 1)
    digest = hashlib.sha256(data).hexdigest()
    stored, unfinished = folder / digest[:2] / digest, folder / "tmp/file.1"
    for path in (stored, unfinished):
        path.parent.mkdir()
    with watch() as watching:
        unfinished.write_bytes(data)
        watching.catch_up()
        unfinished.rename(stored)
        stored.with_name(f"{digest}.1700000000.1.json").write_text("{}")
        eventually(watching.events)
        stored.touch()
        watching.catch_up()
        assert watching.names() == [f"{digest[:2]}/{digest}"]


def test_a_restart_misses_and_repeats_nothing(watch, folder, site):
    for seed, name in enumerate(["changed", "deleted", "kept"]):
        (folder / name).write_bytes(synthetic_pe("ordinary", seed))
    with watch() as watching:
        eventually(lambda: len(watching.events()) == 3)
    watching.service.log.path.unlink()  # as when it is rotated
    (folder / "deleted").unlink()
    for seed, name in enumerate(["changed", "new"], 10):
        (folder / name).write_bytes(synthetic_pe("ordinary", seed))
    before = {path: path.stat().st_ctime_ns for path in folder.iterdir()}
    with watch() as watching:
        eventually(lambda: count(site, schema.scans) == 5 and count(site, schema.watched) == 3)
        watching.catch_up()
        assert watching.names() == ["changed", "new"]
    assert before == {path: path.stat().st_ctime_ns for path in folder.iterdir()}


def test_a_kill_between_a_line_and_its_mark_repeats_nothing(watch, folder, site):
    (folder / "a.exe").write_bytes(synthetic_pe("ordinary", 1))
    with watch() as watching:
        eventually(watching.events)
    with site.database.writing() as connection:
        connection.execute(schema.watched.delete())
    with watch() as watching:
        eventually(lambda: count(site, schema.watched))
        assert watching.names() == ["a.exe"]


def test_moved_folders_odd_names_and_special_files(watch, folder, samples, tmp_path):
    (batch := tmp_path / "batch/deep").mkdir(parents=True)
    shutil.copy(samples.good, batch / "a.exe")
    with watch() as watching:
        watching.catch_up()
        os.mkfifo(folder / "pipe")
        (folder / "outside").symlink_to(samples.bad)
        batch.parent.rename(folder / "batch")
        eventually(watching.events)
        for name in (b"\xff.exe", b"b\nc.exe"):
            shutil.copy(samples.good, folder / os.fsdecode(name))
        eventually(lambda: len(watching.events()) == 3)
        assert watching.names() == ["\\xff.exe", "b\nc.exe", "batch/deep/a.exe"]
        eventually(lambda: not watching.service.problems())


def test_a_growing_file_with_any_name_holds_up_no_other(watch, folder, samples):
    (below := folder / os.fsdecode(b"caf\xe9")).mkdir()
    with watch() as watching, (below / os.fsdecode(b"\xff")).open("wb", buffering=0) as growing:

        def is_judged():
            growing.write(b"MZ")
            assert not watching.service.problems()
            return "caf\\xe9/good.exe" in watching.names()

        watching.catch_up()
        shutil.copy(samples.good, below)
        eventually(is_judged)


@pytest.mark.parametrize("fault", ["overflow", "no watches"])
def test_files_whose_events_are_lost_are_found(watch, folder, samples, monkeypatch, fault):
    def add_watch(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("agent.daemon.watch.watcher._SWEEP_SECONDS_WITHOUT_EVENTS", 0.1)
    if fault == "overflow":
        monkeypatch.setattr(INotify, "read", lambda *_, **__: [Event(-1, flags.Q_OVERFLOW, 0, "")])
    else:
        monkeypatch.setattr(INotify, "add_watch", add_watch)
    with watch() as watching:
        watching.catch_up()
        shutil.copy(samples.good, folder)
        eventually(watching.events)


def test_a_failure_of_ours_is_reported_once_and_tried_again(watch, folder, samples, monkeypatch):
    def failing(scanner, path, _):
        tries.append(path)
        return scanner.unjudged(str(path), "error", "No space left on device")

    tries = []
    monkeypatch.setattr("agent.daemon.watch.watcher._SWEEP_SECONDS", 0.1)
    shutil.copy(samples.good, folder)
    with monkeypatch.context() as fault:
        fault.setattr("agent.scanning.scanner.Scanner.scan_path", failing)
        with watch(settle=0.01) as watching:
            eventually(lambda: len(tries) > 5)
            fault.undo()
            eventually(lambda: len(watching.events()) == 2)
    assert [event["event"]["outcome"] for event in watching.events()] == ["failure", "success"]


def test_a_folder_that_goes_is_a_problem_until_it_returns(watch, folder, samples):
    with watch() as watching:
        watching.catch_up()
        folder.rmdir()
        eventually(lambda: f"Cannot read {folder}" in " ".join(watching.service.problems()))
        folder.mkdir()
        shutil.copy(samples.good, folder)
        eventually(lambda: watching.events() and not watching.service.problems())


@pytest.mark.parametrize("around_the_home", [False, True])
def test_the_sites_own_files_are_passed_over(watch, home, samples, around_the_home):
    (where := home.parent if around_the_home else home / "incoming").mkdir(exist_ok=True)
    shutil.copy(samples.good, where)
    with watch(where) as watching:
        eventually(watching.events)
        watching.catch_up()
        assert watching.names() == ["good.exe"]
