"""Which job a shortage of memory is put down to. Sizes are in percent of memory."""

import pytest

from colod.control.evict.choice import Candidate, choose
from colod.host.jobs import growth
from colod.model.layout import Cgroup, Job, JobKind

STEADY = {"a": 25, "b": 25, "c": 25}


def blamed(*steps, seconds=1):
    state, sizes = {}, {growth.REST: 10}
    for change in ({}, *steps):
        sizes = sizes | change
        state = growth.step(state, {name: size * 1000 for name, size in sizes.items()}, 100_000, seconds)
    found = growth.blame(state)
    return max(found, key=found.get, default=None)


def test_a_small_leak_is_blamed_beside_large_jobs_and_stays_so_while_it_is_stalled():
    assert blamed(STEADY, *({"leak": size} for size in range(1, 5)), *[{}] * 60) == "leak"


def test_a_leak_of_a_percent_an_hour_is_blamed():
    assert blamed(STEADY, *({"leak": size} for size in range(1, 4)), seconds=3600) == "leak"


def test_a_job_that_frees_and_takes_a_buffer_is_not():
    churn = [{"a": 25 + 0.3 * (turn % 2)} for turn in range(100)]
    assert blamed(STEADY, {"leak": 3}, *churn) == "leak"


def test_no_job_is_blamed_for_what_the_services_took():
    assert blamed(STEADY, {growth.REST: 20}) is None


def test_jobs_that_ran_before_colod_have_not_grown():
    assert not growth.blame(growth.step({}, {"a": 500, growth.REST: 100}, 1000, 0))


def job(name, order, frees, blame=0.0):
    return Candidate(Job(name, name, JobKind.RUN, Cgroup(name)), (order, 0), frees, 1.0, blame=blame)


def test_a_job_that_has_just_begun_does_not_go_for_a_slow_leak():
    assert choose([job("leak", -2, 63, 0.07), job("new", -2, 1, 0.2)], 4).job.name == "leak"


@pytest.mark.parametrize(("size", "victim"), [(50, "filler"), (70, "grower")])
def test_a_lower_priority_makes_way_until_the_cause_is_the_larger(size, victim):
    assert choose([job("filler", -3, 60), job("grower", -1, size, 0.9)], 10).job.name == victim
