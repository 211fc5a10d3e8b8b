"""The turns that jobs take, on a simulated host of 1000 MiB whose kernel does just what it is told."""

import math
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from colod.config import Config, Qos
from colod.config.groups import Group, Priority
from colod.control.memory import allowances
from colod.control.memory.allowances import Allowances
from colod.control.memory.job_notes import why_held
from colod.control.memory.line import Scene, Stage
from colod.control.memory.room import room_left
from colod.core.readings.jobs import JobAccount, JobUse, Terms, Usual
from colod.core.readings.memory import CgroupMemory, MemoryUse
from colod.model.layout import Cgroup, Job, JobKind

MIB, TICK = 2**20, 0.2
CONFIG = Config(groups={"etl": Group(Qos.BE), "mid": Group(Qos.BE, Priority.MID)})


@dataclass
class Work:
    """It grows to `peak`, and then works or waits for `seconds`. Sizes are MiB."""

    peak: float
    rate: float = 100
    seconds: float = 10
    start: float = 0
    busy: bool = True
    spread: bool = False
    swaps: bool = True
    group: str = "etl"
    terms: Terms | None = None
    size: float = 0
    swapped: float = 0
    stalled: bool = False
    held_for: float = 0
    cpu_seconds: float = 0
    end: tuple | None = None


class Host:
    promoted = ()

    def __init__(self, *works, service=None, swap=0, may_kill=True):
        self.works = {
            Job(f"j{n}", w.group, JobKind.RUN, Cgroup(f"/j{n}", inode=n)): w for n, w in enumerate(works)
        }
        self.service, self.swap, self.may_kill = service, swap, may_kill
        self.now, self.state, self.least_available = 0.0, Allowances(0.0), 1000

    def live(self):
        return {job: work for job, work in self.works.items() if work.start <= self.now and not work.end}

    @property
    def available(self):
        return 900 - (self.service or 0) - sum(work.size - work.swapped for work in self.live().values())

    def run(self, seconds=3000):
        until = self.now + seconds
        while self.now < until and not all(work.end for work in self.works.values()):
            self.now += TICK
            for job, work in self.live().items():
                self._advance(self.state.turns.get(job), work)
            self.least_available = min(self.least_available, self.available)
            self._decide()
        return [work.end and work.end[0] for work in self.works.values()]

    def _advance(self, turn, work):
        if turn and turn.held_since is not None:
            work.held_for, work.stalled = work.held_for + TICK, not turn.frozen and work.size < work.peak
            return
        limit = turn.allowance / MIB + 1 if turn and turn.allowance is not None else math.inf
        wanted = min(work.peak, work.size + work.rate * TICK)
        if turn and turn.stage is Stage.SWAPS:
            work.size, work.swapped = wanted, max(0, wanted - limit)
        else:
            work.swapped = min(work.swapped, max(0, work.size - limit)) if work.busy else work.swapped
            work.size = max(work.size, min(wanted, limit + work.swapped))
        work.stalled = work.size < wanted
        if work.stalled and turn.stage is Stage.CAPPED:
            work.peak = work.size = work.size * 0.7
        work.seconds -= TICK * (work.size >= work.peak)
        work.end = ("done", self.now) if work.seconds <= 0 else None

    def _decide(self):
        live = self.live()
        uses = {
            job: JobUse(
                cores=float(work.busy),
                cpu_seconds=work.cpu_seconds,
                stalled=work.stalled,
                spread=work.spread,
                accounts=(
                    JobAccount(job.cgroup, int((work.size - work.swapped) * MIB), 0, int(work.swapped * MIB)),
                ),
            )
            for job, work in live.items()
        }
        be = {"/be": CgroupMemory(sum(use.fixed for use in uses.values()))}
        swap_free = int((self.swap - sum(work.swapped for work in live.values())) * MIB)
        use, services = (
            MemoryUse(self.now, 1000 * MIB, int(self.available * MIB), 0, swap_free, be),
            bool(self.service),
        )
        terms = {job: work.terms for job, work in live.items() if work.terms}
        scene = Scene(CONFIG, self.now, use, uses, room_left(CONFIG.memory, use, services), services, terms)
        self.state = allowances.step(
            self.state, scene._replace(may_kill=self.may_kill, promoted=self.promoted)
        )
        for work in (live[job] for job in self.state.paging.victims[:1] if live[job].swaps):
            work.swapped = min(work.size, work.swapped + min(self.state.paging.amount, swap_free) / MIB)
        if self.state.due_since and self.may_kill:
            stopped = [job for job in live if self.state.turns[job].stopped]
            live[max(stopped, key=lambda job: live[job].size)].end = "evicted", self.now


@pytest.mark.parametrize(("seconds", "busy"), [(5, False), (100, False), (500, True)])
@pytest.mark.parametrize("service", [None, 50])
def test_twelve_jobs_take_turns_and_several_run_at_a_time(seconds, busy, service):
    host = Host(*(Work(170, 50, seconds, busy=busy) for _ in range(12)), service=service)
    assert host.run() == ["done"] * 12
    assert host.now < 4.2 * (seconds + 15)


def test_jobs_that_just_fit_together_are_held_only_briefly():
    works = [Work(200, 20, 30) for _ in range(4)]
    assert Host(*works).run() == ["done"] * 4
    assert max(work.held_for for work in works) < CONFIG.memory.max_stall / 2
    slow = [Work(400, 1), Work(400, 1)]
    assert Host(*slow).run() == ["done"] * 2 and max(work.held_for for work in slow) < 30


@pytest.mark.parametrize("terms", [Terms(memory=160 * MIB), Terms(usual=Usual(5, 160 * MIB, 5))])
def test_jobs_of_a_known_size_that_fit_together_grow_at_full_speed(terms):
    alone, works = Work(160, 200, terms=terms), [Work(160, 200, terms=terms) for _ in range(5)]
    assert Host(alone).run() + Host(*works).run() == ["done"] * 6
    assert [work.end for work in works] == [alone.end] * 5


def test_room_goes_first_to_a_higher_priority_then_to_the_job_nearest_its_end():
    for young in (Work(600, group="mid"), Work(600, terms=Terms(usual=Usual(5, 600 * MIB, 5)))):
        old = Work(600)
        assert Host(old, young).run() == ["done"] * 2 and young.end[1] < old.end[1]


@pytest.mark.parametrize(("used", "first"), [(4, True), (6, True), (50, False)])
def test_a_job_a_little_past_its_usual_time_is_near_its_end_but_not_one_far_past_it(used, first):
    known = Terms(usual=Usual(5, 600 * MIB, 5))
    old, young = Work(600, terms=known, cpu_seconds=1), Work(600, terms=known, cpu_seconds=used)
    assert Host(old, young).run() == ["done"] * 2 and (young.end[1] < old.end[1]) == first


def test_of_two_jobs_at_their_end_the_one_that_lacks_less_goes_first():
    known = Terms(usual=Usual(5, 600 * MIB, 5))
    old, young = (Work(600, size=size, terms=known, cpu_seconds=6) for size in (100, 400))
    assert Host(old, young).run() == ["done"] * 2 and young.end[1] < old.end[1]


def test_an_earlier_run_lets_slow_jobs_take_turns_too():
    assert "evicted" in Host(Work(600, 1), Work(600, 1)).run()
    known = Terms(usual=Usual(600, 600 * MIB, 600))
    assert Host(Work(600, 1, terms=known), Work(600, 1, terms=known)).run() == ["done"] * 2


@pytest.mark.parametrize("rate", [0.5, 30, 300])
def test_an_old_leaker_goes_and_neither_a_young_job_nor_a_steady_one(rate):
    leaker, steady, young = (
        Work(math.inf, rate, start=2),
        Work(100, seconds=2500),
        Work(250, start=2 + 600 / rate),
    )
    host = Host(leaker, steady, young)
    assert host.run() == ["evicted", "done", "done"]
    assert host.least_available > 0 and steady.held_for < 3


@pytest.mark.parametrize(("busy", "longest"), [(True, 640), (False, 150)])
def test_the_wait_for_an_oldest_job_that_never_ends_is_bounded(busy, longest):
    young = Work(600, start=10)
    assert Host(Work(500, seconds=math.inf, busy=busy), young).run(longest) == [None, "evicted"]
    assert young.held_for > longest * 0.7


def test_the_second_of_a_pipeline_soon_gets_the_last_room():
    host = Host(Work(400, seconds=math.inf, busy=False), Work(415, start=10, seconds=1), service=1)
    assert host.run(40) == [None, "done"]


def test_a_job_of_many_processes_is_capped_rather_than_evicted():
    assert Host(Work(1100, spread=True)).run(60) == ["done"]


def test_a_job_that_cannot_be_evicted_is_released():
    host = Host(work := Work(890), may_kill=False)
    assert host.run(70) == ["done"] and work.held_for > 15


def test_with_swap_the_youngest_make_way_for_a_service_and_come_back():
    works = [Work(150, seconds=100, start=n * 3) for n in range(4)]
    host = Host(*works, service=10, swap=900)
    host.run(20)
    host.service = 400
    host.run(10)
    assert [work.swapped > 0 for work in works] == [False, False, True, True] and 100 <= host.available < 160
    assert len(host.state.held) == 2
    host.service = 10
    host.run(2)
    assert not host.state.held and host.run() == ["done"] * 4


def test_a_job_that_was_held_for_its_growth_and_then_paged_out_is_said_to_be_in_swap():
    host = Host(Work(300, seconds=100), Work(600, start=5), service=10, swap=900)
    host.run(15)
    (young,) = host.state.held
    assert "needs more memory" in why_held(host.state, young)
    host.service = 250
    host.run(3)
    assert "in swap" in why_held(host.state, young)


def test_jobs_take_turns_in_swap_if_the_service_keeps_its_memory():
    works = [Work(300, seconds=math.inf), Work(300, seconds=100, start=5)]
    host = Host(*works, service=10, swap=900)
    host.run(15)
    host.service = 400
    assert host.run(900) == [None, "done"] and host.available >= 100


def test_a_job_that_is_paged_out_does_not_wait_long_while_no_other_runs():
    host = Host(Work(500, seconds=30), service=10, swap=900)
    host.run(15)
    host.service = 600
    assert host.run(100) == [None] and host.run(60) == ["done"]


def test_a_promoted_job_that_never_ends_holds_no_other_for_ever():
    host = Host(Work(1200, seconds=math.inf), Work(150, 20, 5, start=20), swap=4000)
    host.promoted = list(host.works)[:1]
    assert host.run(700) == [None, "done"]


def test_a_job_that_cannot_be_paged_out_is_passed_over():
    works = [Work(250, seconds=99), Work(250, seconds=99, start=4, swaps=False)]
    host = Host(*works, service=10, swap=900)
    host.run(10)
    host.service = 400
    host.run(10)
    assert works[0].swapped > 0 and [job.name for job in host.state.held] == ["j0"]


def test_with_swap_and_no_service_a_job_does_not_wait_for_an_idle_one():
    idle, young = Work(600, seconds=100, busy=False), Work(600, start=10)
    assert Host(idle, young, swap=900).run(40) == [None, "done"] and young.held_for < 8


def test_with_swap_a_job_may_be_larger_than_memory():
    host = Host(Work(1300), swap=900)
    assert host.run(60) == ["done"] and host.least_available > 20


@given(
    st.lists(
        st.builds(
            Work,
            st.integers(30, 1000),
            st.integers(20, 200),
            st.integers(1, 8),
            st.integers(0, 8),
            st.booleans(),
        ),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from([None, 100]),
    st.sampled_from([0, 1500]),
)
def test_every_job_ends_and_none_is_lost_if_all_fit(works, service, swap):
    ends = Host(*works, service=service, swap=swap).run(400)
    assert all(ends)
    assert set(ends) == {"done"} or sum(work.peak for work in works) > 700 + swap * 0.9
