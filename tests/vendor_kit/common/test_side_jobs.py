"""Jobs beside a main one."""

import threading
from functools import partial

import pytest

from vendor_kit.common.side_jobs import SideJobs, results_of


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_each_job_runs_once_and_the_results_keep_their_order(threads):
    ran = []

    def work(number):
        ran.append(number)
        return number**2

    with SideJobs(threads) as side_jobs:
        jobs = [side_jobs.start(partial(work, number)) for number in range(50)]
        assert results_of(jobs) == results_of(jobs) == [number**2 for number in range(50)]
    assert sorted(ran) == list(range(50))


def test_a_jobs_failure_reaches_whoever_needs_its_result():
    with SideJobs(2) as side_jobs, pytest.raises(ZeroDivisionError):
        side_jobs.start(lambda: 1 / 0)()


def test_a_long_job_ends_with_the_main_one_and_those_behind_it_never_begin():
    begun, later = threading.Event(), []

    def endless():
        while True:
            begun.set()
            side_jobs.until_closed("Training", 0, None)

    with SideJobs(2) as side_jobs:
        side_jobs.start(endless)
        side_jobs.start(lambda: later.append(1))
        begun.wait()
        assert side_jobs.busy() == 1
    assert (side_jobs.busy(), later) == (0, [])
