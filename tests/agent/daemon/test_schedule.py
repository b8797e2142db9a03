"""When the daemon retrains. The clock and the training are stood in for, but for the last test."""

import itertools
import os
import subprocess
import sys
import time
from datetime import UTC, datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import psutil
import pytest

from agent.daemon.schedule import retrain_process, retrainer
from agent.daemon.schedule.cron import parse_cron
from agent.daemon.schedule.housekeeping import housekeeping
from agent.daemon.schedule.retrainer import Retrainer
from agent.retraining import promotion
from agent.store import schema
from agent.store.settings import ScheduleSettings, site_settings
from tests.agent.daemon.harness import (
    NO_SCHEDULE,
    Daemon,
    add_candidate,
    configure,
    correct,
    count,
    eventually,
)
from tests.support import invoke, json_lines
from vendor_kit.common.errors import InsituError
from vendor_kit.features.synthetic import synthetic_pe

MINUTE, HOUR, DAY = 60, 3600, 86400


@pytest.mark.parametrize(
    ("text", "following"),
    [
        ("0 3 * * 0", ["Sun 07 03:00", "Sun 14 03:00"]),
        ("0 3 * * 7", ["Sun 07 03:00"]),
        (" 0 3 * JAN Sun ", ["Sun 07 03:00"]),
        ("30 1 * * 5-7", ["Fri 05 01:30", "Sat 06 01:30", "Sun 07 01:30", "Fri 12 01:30"]),
        ("0 0 * * */3", ["Wed 03 00:00", "Sat 06 00:00", "Sun 07 00:00"]),
        ("0 0 3 * fri", ["Wed 03 00:00", "Fri 05 00:00", "Fri 12 00:00"]),
        ("*/20 * * * *", ["Mon 01 12:20", "Mon 01 12:40"]),
        ("@daily", ["Tue 02 00:00"]),
        ("@midnight", ["Tue 02 00:00"]),
        ("@yearly", ["Wed 01 00:00", "Thu 01 00:00"]),
        ("@Annually", ["Wed 01 00:00"]),
        ("0 3 * * fri-sun", ["Fri 05 03:00", "Sat 06 03:00", "Sun 07 03:00", "Fri 12 03:00"]),
    ],
)
def test_times_are_read_as_cron_reads_them(text, following):
    cron, moment = parse_cron(text), time.mktime((2024, 1, 1, 12, 0, 0, 0, 0, -1))
    for expected in following:
        moment = cron.after(moment)
        assert time.strftime("%a %d %H:%M", time.localtime(moment)) == expected


@pytest.mark.parametrize(
    ("text", "now", "following"),
    [
        ("30 2 * * *", "2024-10-27T02:30:05+02:00", "2024-10-28T02:30+01:00"),
        ("30 2 * * *", "2024-10-27T02:10+01:00", "2024-10-28T02:30+01:00"),
        ("30 2 * * *", "2024-03-31T01:00+01:00", "2024-03-31T03:00+02:00"),
        ("30 * * * *", "2024-10-27T02:30+02:00", "2024-10-27T02:30+01:00"),
    ],
)
def test_a_daily_time_comes_once_when_the_clocks_change(text, now, following, monkeypatch):
    monkeypatch.setattr(
        "agent.daemon.schedule.cron.get_localzone", lambda: ZoneInfo("Europe/Berlin")
    )
    start, expected = (datetime.fromisoformat(moment).timestamp() for moment in (now, following))
    assert parse_cron(text).after(start) == expected


@pytest.mark.parametrize(
    "text",
    ["3am", "0 3 * *", "61 * * * *", "0 3 * * 8", "0 3 * * */0", "0 3 * * 0 root", "@reboot"],
)
def test_a_bad_time_is_refused(text):
    with pytest.raises(InsituError, match="not a crontab time"):
        parse_cron(text)


class Bench:
    """A retrainer whose process ends at once, as `outcome` says."""

    def __init__(self, make_service, monkeypatch):
        self._make_service, self._seeds = make_service, itertools.count()
        self.now, self.started, self.outcome = time.time(), [], "passed"
        monkeypatch.setattr(time, "time", lambda: self.now)
        monkeypatch.setattr(retrainer, "subprocess", SimpleNamespace(Popen=self._run, PIPE=None))

    def start(self, **schedule):
        self.service = self._make_service(schedule=NO_SCHEDULE | schedule)
        self.retrainer = Retrainer(self.service)

    def correct(self, number):
        scanner, seeds = self.service.scanner, itertools.islice(self._seeds, number)
        names = [scanner.scan_bytes(synthetic_pe("in-house", seed), None).sha256 for seed in seeds]
        scanner.recorder.flush()
        correct(self.service.site, dict.fromkeys(names, 0))

    def wait(self, seconds):
        """Why retrains start, now and after this long."""
        self.started = []
        for step in (0, 0, seconds, 0, 0):
            self.now += step
            self.retrainer.tick()
        return self.started

    def _run(self, command, **_):
        self.started.append(command[-1].removeprefix("schedule (").removesuffix(")"))
        code = self.outcome if isinstance(self.outcome, int) else 0
        if not code:
            add_candidate(self.service.site, self.outcome == "passed")
        return SimpleNamespace(poll=lambda: code, returncode=code, communicate=lambda: (b"", b""))


@pytest.fixture
def bench(make_service, monkeypatch):
    return Bench(make_service, monkeypatch)


def test_cron_catches_up_once_after_downtime(bench):
    bench.start(cron="@daily")
    assert bench.wait(0) == []
    assert bench.wait(DAY + HOUR) == ["cron"]
    bench.correct(1)
    bench.now += 5 * DAY
    bench.start(cron="@daily")
    assert bench.wait(0) == ["cron"]
    bench.correct(1)
    bench.start(cron="@daily")
    assert bench.wait(0) == []


def test_the_same_inputs_are_not_trained_on_twice(bench):
    bench.start(cron="@daily", max_age_days=1)
    assert bench.wait(2 * DAY) == ["cron"]
    assert bench.wait(9 * DAY) == []
    bench.correct(1)
    assert bench.wait(11 * MINUTE) == ["age"]


def test_corrections_wait_for_the_batch_and_then_for_the_rest(bench):
    bench.start(after_corrections=3)
    bench.correct(2)
    assert bench.wait(HOUR) == []
    bench.correct(1)
    assert bench.wait(9 * MINUTE) == []
    assert bench.wait(2 * MINUTE) == ["corrections"]
    bench.correct(3)
    assert bench.wait(23 * HOUR) == []
    assert bench.wait(2 * HOUR) + bench.wait(11 * MINUTE) == ["corrections"]
    assert bench.service.scanner.classifier().number == 0
    assert b"insitu_models_awaiting_approval 2.0" in bench.service.metrics.text()


@pytest.mark.parametrize("outcome", ["passed", "not passed"])
def test_a_first_day_candidate_is_prepared_once_and_waits_for_approval(bench, outcome):
    bench.start()
    assert bench.wait(DAY) == []
    bench.outcome = outcome
    bench.start(first_day=ScheduleSettings().first_day)
    assert bench.wait(9 * MINUTE) == []
    assert bench.wait(2 * MINUTE) == ["first day"]
    bench.correct(1)
    bench.start(first_day=True)
    assert bench.wait(9 * DAY) == []
    assert bench.service.scanner.classifier().number == 0


def test_age(bench):
    bench.start(max_age_days=30, delay_minutes=0)
    assert bench.wait(29 * DAY) == []
    assert bench.wait(2 * DAY) == ["age"]


def test_three_failures_pause_it_until_a_retrain_passes(bench):
    bench.start(cron="@daily")
    bench.outcome = "not passed"
    for expected in (["cron"], ["cron"], ["cron"], []):
        bench.correct(1)
        assert bench.wait(2 * DAY) == expected
    assert "paused" in bench.service.problems()[0]
    add_candidate(bench.service.site)
    bench.correct(1)
    assert bench.wait(2 * DAY) == ["cron"]
    assert not bench.service.problems()


def test_a_reloaded_schedule_holds_from_then_on(bench):
    bench.start()
    bench.correct(1)
    assert bench.wait(2 * DAY) == []
    site = bench.service.site
    configure(site.home, schedule=NO_SCHEDULE | {"cron": "@daily"})
    site.settings = site_settings(site.home)
    assert bench.wait(0) == []
    assert bench.wait(DAY + HOUR) == ["cron"]


def test_a_killed_retrain_is_a_problem_and_is_tried_after_the_rest(bench):
    bench.start(after_corrections=1, delay_minutes=0)
    bench.correct(1)
    bench.outcome = -9
    assert bench.wait(HOUR) == ["corrections"]
    assert "memory" in bench.service.problems()[0]
    bench.outcome = "passed"
    assert bench.wait(DAY) == ["corrections"]
    assert not bench.service.problems()


def test_an_admins_retrain_is_waited_for(bench):
    bench.start(after_corrections=1, delay_minutes=0)
    bench.correct(1)
    bench.outcome = retrain_process.BUSY
    assert bench.wait(0) == ["corrections"]
    add_candidate(bench.service.site)
    assert bench.wait(2 * DAY) == []
    assert not bench.service.problems()


def test_the_drift_alarm_shows_in_metrics_and_starts_a_retrain(bench, site):
    monday = datetime(2024, 1, 1, 12, tzinfo=UTC).timestamp()
    bench.now = monday + 42 * DAY
    scans = [
        {"at": monday + week * 7 * DAY, "file_id": week * 200 + n, "model": 0, "reliable": True}
        | {"margin": (margin := n / 50 - (3.9 if week < 4 else 1)), "malicious": margin > 0}
        for week in range(6)
        for n in range(200)
    ]
    with site.database.writing() as connection:
        connection.execute(schema.scans.insert(), scans)
    bench.start(on_drift=True, delay_minutes=0)
    metrics = bench.service.metrics.text
    with housekeeping(bench.service, bench.retrainer):
        eventually(lambda: b"insitu_models_awaiting_approval 1.0" in metrics())
        assert b"insitu_drift_alarm 1.0" in metrics()
        promotion.approve(site, 1, "admin")
        bench.service.scanner.classifier()
        eventually(lambda: b"insitu_drift_alarm 0.0" in metrics())
    assert bench.started == ["drift"]


def test_a_retrain_does_not_outlive_a_killed_daemon(site):
    command = [sys.executable, "-m", retrain_process.__name__, site.home, "schedule"]
    done = subprocess.run(command, input=b"", capture_output=True)  # the daemon's end is closed
    assert (done.returncode, done.stderr) == (1, b"")
    assert count(site, schema.models) == 1


def test_a_real_retrain_runs_apart_at_low_priority_and_leaves_a_candidate(home, run):
    configure(home, schedule=NO_SCHEDULE | {"after_corrections": 5, "delay_minutes": 0})
    with Daemon(home, run) as daemon:

        def scan(seed):
            return daemon.http.post("/v1/scan", content=synthetic_pe("in-house", seed)).json()

        def is_nice_retrain(child):
            return retrain_process.__name__ in child.cmdline() and child.nice() > os.nice(0)

        for seed in range(5):
            said = {"hash": scan(seed)["sha256"], "label": "benign"}
            assert daemon.http.post("/v1/corrections", json=said).is_success
        eventually(lambda: any(map(is_nice_retrain, psutil.Process(daemon.process.pid).children())))
        assert scan(5)["score"] is not None
        eventually(lambda: "insitu show 1" in daemon.output or "ERROR" in daemon.output, 360)
        assert daemon.metric('insitu_retrains_total{result="finished"}') == 1, daemon.output
        assert scan(5)["model"] == 0
    (listed,) = json_lines(invoke("insitu", "--home", home, "models", "--json"))
    assert [model["created_by"] for model in listed["models"]][1:] == ["schedule (corrections)"]
