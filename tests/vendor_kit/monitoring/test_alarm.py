"""The alarm on synthetic verdicts."""

from datetime import date

import numpy as np
import pytest
from scipy.stats import ks_2samp

from vendor_kit.monitoring.alarm import DriftState, Signal, Verdicts, assess_drift


def weeks_of(*weeks, seed=0):
    """Each week is (files, the mean of its margins); the first begins on a Monday."""
    random = np.random.default_rng(seed)
    margins = np.concatenate([random.normal(mean, size=files) for files, mean in weeks])
    number = np.repeat(np.arange(len(weeks)), [files for files, _ in weeks])
    days = np.datetime64("2026-01-05") + 7 * number + random.integers(7, size=len(number))
    return Verdicts(days, margins.round(1), margins >= 2, np.abs(margins - 2) > 0.5)


FIRST = [(1000, 0)] * 4


def test_no_scans_is_learning():
    drift = assess_drift(0, weeks_of((0, 0)))
    assert (drift.state, drift.weeks, drift.baseline) == (DriftState.LEARNING, (), None)


def test_two_shifted_weeks_raise_the_alarm_and_a_usual_one_clears_it():
    verdicts = weeks_of(*FIRST, (1000, 0), (1000, 1), (9, 0), (1000, 1), (1000, 0))
    weeks = assess_drift(0, verdicts).weeks
    assert weeks[0].start == date(2026, 1, 5)
    assert [week.state for week in weeks[3:]] == [
        "learning",
        "steady",
        "watch",
        "watch",
        "alarm",
        "steady",
    ]
    assert weeks[7].signals == (Signal.MORE_UNRELIABLE, Signal.MORE_FLAGGED, Signal.SCORES)
    expected = ks_2samp(verdicts.scores[:4000], verdicts.scores[5000:6000]).statistic
    assert weeks[5].score_shift == pytest.approx(expected)


def test_the_first_files_of_a_new_week_do_not_clear_the_alarm():
    verdicts = weeks_of(*FIRST, (1000, 0.3), (1000, 0.3), (50, 0.1))
    monday = assess_drift(0, verdicts, today=date(2026, 2, 16))
    assert (monday.state, monday.weeks[-1].standing) == (DriftState.ALARM, "in progress")
    assert "scores moved" in monday.recommendation
    assert assess_drift(0, verdicts, today=date(2026, 2, 23)).state == DriftState.STEADY


def test_malware_fading_from_view_is_drift():
    drift = assess_drift(0, weeks_of(*FIRST, (3000, -0.6), (3000, -0.6)))
    assert drift.alarm
    assert Signal.FEWER_FLAGGED in drift.weeks[-1].signals
    assert "insitu review" in drift.recommendation


def test_a_first_sweep_of_old_disks_does_not_make_usual_weeks_unusual():
    drift = assess_drift(0, weeks_of((50_000, -1), *[(1000, 0)] * 9))
    assert {week.state for week in drift.weeks[4:]} == {DriftState.STEADY}


def test_a_trifling_change_in_heavy_traffic_is_no_drift():
    assert (
        assess_drift(0, weeks_of(*[(50_000, 0)] * 4, *[(50_000, 0.05)] * 2)).state
        == DriftState.STEADY
    )


def test_a_quiet_site_takes_longer_over_its_baseline():
    weeks = assess_drift(0, weeks_of(*[(60, 0)] * 12)).weeks
    assert [week.baseline for week in weeks] == [True] * 9 + [False] * 3


@pytest.mark.parametrize("files", [50, 300, 3000])
def test_weeks_without_drift_seldom_look_shifted(files):
    judged = [
        bool(week.signals)
        for seed in range(20)
        for week in assess_drift(0, weeks_of(*[(files, 0)] * 30, seed=seed)).weeks
        if not week.baseline
    ]
    assert np.mean(judged) <= 0.05
