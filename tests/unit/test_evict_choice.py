"""When a job has to go, and which."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from colod.config import Config
from colod.config.evict import Evict
from colod.control.evict import needs, starvation
from colod.control.evict.choice import Candidate, choose
from colod.control.evict.needs import Pressure, Trigger, Watch
from colod.core.readings.jobs import Demand
from colod.core.readings.memory import CgroupMemory, MemoryUse, Shortfall

FREE, BATCH, MID = (-3, 0), (-2, 0), (-1, 0)


def chosen(amount, **jobs):
    victim = choose([Candidate(name, *facts) for name, facts in jobs.items()], amount)
    return victim and victim.job


def test_priority_and_order_come_before_size_and_work():
    assert chosen(50, big=(MID, 900, 0), old=(FREE, 60, 9999), young=(BATCH, 60, 0)) == "old"
    assert chosen(50, late=((-2, 5), 900, 0), early=(BATCH, 60, 99)) == "early"


def test_among_equals_the_least_work_that_frees_enough_is_lost():
    assert chosen(50, old=(BATCH, 900, 500), young=(BATCH, 60, 9), small=(BATCH, 40, 0)) == "young"
    assert chosen(50, leak=(BATCH, 900, 500, True), young=(BATCH, 60, 9)) == "leak"


def test_a_small_job_is_spared_when_a_large_one_has_to_go_anyway():
    assert chosen(50, tiny=(FREE, 5, 0), hog=(BATCH, 600, 99)) == "hog"
    assert chosen(900, tiny=(FREE, 5, 0), hog=(BATCH, 600, 99)) == "hog"
    assert chosen(50, half=(FREE, 30, 0), other=(BATCH, 30, 0)) == "half"


def test_many_small_jobs_help_together_but_a_few_do_not():
    assert chosen(50, **{f"job{n}": (BATCH, 1, n) for n in range(200)})
    assert chosen(50, one=(FREE, 5, 0), two=(BATCH, 5, 0)) is None
    assert chosen(50) is None


def test_when_the_low_mark_is_out_of_reach_jobs_go_only_down_to_the_high_one():
    jobs = [Candidate(f"job{n}", BATCH, 4, n) for n in range(8)]
    assert choose(jobs, 42, least=2).job == "job0"
    assert choose(jobs[1:], 38, least=-2) is None


@pytest.mark.parametrize(
    ("available", "pressure", "trigger"),
    [
        (20, Pressure("web"), Trigger.WATERMARK),
        (20, Pressure("web", pageable=30), Trigger.WATERMARK),
        (20, Pressure("web", pageable=300), None),
        (20, Pressure(None), None),
        (20, Pressure(None, stuck_for=15.0), Trigger.JOB_STALL),
    ],
)
def test_a_job_goes_only_for_a_service_that_swap_cannot_save_or_at_the_end_of_its_wait(
    available, pressure, trigger
):
    sample = MemoryUse(100.0, 1000, available, be={"/be": CgroupMemory(110)})
    need = needs.memory_need(Watch(over=True), Config(), sample, pressure, -math.inf)
    assert (need and need.trigger) == trigger
    assert need is None or need.figures["service"] == pressure.service


@given(
    st.lists(st.tuples(st.sampled_from([FREE, BATCH, MID]), st.integers(0, 99), st.integers(0, 9))),
    st.integers(1, 300),
)
def test_a_priority_is_touched_only_if_those_below_cannot_free_enough(jobs, amount):
    candidates = [Candidate(index, *facts) for index, facts in enumerate(jobs)]
    if victim := choose(candidates, amount):
        assert victim.frees > 0
        assert sum(c.frees for c in candidates if c.order < victim.order) < amount
    else:
        assert sum(c.frees for c in candidates) < amount


def follow(samples, since=-math.inf):
    state = Watch()
    for sample in samples:
        state = needs.watch(state, Config(), sample)
        yield needs.memory_need(state, Config(), sample, Pressure("web"), since)


def test_eviction_runs_from_the_high_mark_down_to_the_low_one():
    found = follow(MemoryUse(n, 1000, available) for n, available in enumerate((70, 55, 70, 105, 70)))
    assert [need and round(need.amount) for need in found] == [None, 45, 30, None, None]


@pytest.mark.parametrize(
    ("available", "kills", "evicts"),
    [
        ((0, 45, 63, 70), (7, 8, 8, 8), [True, False, False, False]),
        ((0, 45, 45, 45), (7, 8, 8, 8), [True, False, False, True]),
        ((45, 20, 20, 20), (7, 8, 9, 10), [True] * 4),
    ],
    ids=["it-was-enough", "it-was-not", "critical"],
)
def test_the_memory_of_what_the_kernel_killed_is_awaited_unless_it_is_critical(available, kills, evicts):
    samples = (MemoryUse(n, 1000, available[n], oom_kills=kills[n]) for n in range(4))
    assert list(map(bool, follow(samples))) == evicts


@pytest.mark.parametrize(
    ("available", "asked"),
    [((200, 150), True), ((200, 190), False), ((900, 500), False), ((150, 150), False)],
)
def test_a_manager_is_asked_when_the_high_mark_is_seconds_away(available, asked):
    state = Watch()
    for second, each in enumerate(available):
        state = needs.watch(state, Config(), sample := MemoryUse(second, 1000, each))
    assert bool(needs.growth_need(state, Config(), sample, Pressure("web"))) == asked
    assert needs.growth_need(state, Config(), sample, Pressure("web", pageable=300)) is None


def test_a_services_stall_has_to_last_and_counts_anew_after_an_eviction():
    def first(stall, since=-math.inf):
        samples = (MemoryUse(n, 1000, 300, harm=Shortfall("web", stall(n), 0)) for n in range(60))
        return next(((n, need.trigger) for n, need in enumerate(follow(samples, since)) if need), None)

    assert first(lambda n: 0.5) == first(lambda n: 0.0 if n == 7 else 0.5) == (20, Trigger.SERVICE_STALL)
    assert first(lambda n: 0.5, since=15)[0] == 35
    assert first(lambda n: 0.5 if n % 15 < 10 else 0.0) is first(lambda n: 0.1) is None


@pytest.mark.parametrize(
    ("limit", "used", "wanted", "expected"),
    [
        (1, 1, 6, True),
        (0, 0, 1, True),  # services leave nothing
        (1, 1, 3, False),
        (1, 0.1, 6, False),  # something of its own holds it, not the limit
        (8, 8, 64, False),  # it has the whole host
    ],
)
def test_starvation(limit, used, wanted, expected):
    assert starvation.starved(Evict(), Demand(0, 8, limit, used, wanted)) is expected


def test_a_thawed_job_is_not_frozen_again_at_once():
    for limit in (n / 10 for n in range(81)):
        if starvation.has_room(Evict(), Demand(0, 8, limit, limit, 2), 4):
            assert not starvation.starved(Evict(), Demand(0, 8, limit * 0.9, limit, 6))
    assert starvation.has_room(Evict(), Demand(0, 8, 2.2, 2, 2), 4)
