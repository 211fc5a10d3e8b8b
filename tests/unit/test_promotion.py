"""When deadlines and locks have a job promoted."""

from itertools import groupby

import pytest

from colod.control.jobs import deadlines, locks
from colod.core.readings.jobs import HeldLock, JobUse, Terms, Usual
from colod.model.layout import Cgroup, Job, JobKind

HOUR = 3600.0
USUAL = Usual(cpu_seconds=600, memory=0, seconds=600)


def play(spare, usual=USUAL, work=600, ordinary=0.6):
    """A job with an hour to go, which gets `spare(now)` cores unless promoted. Returns its end, steps and warning."""
    terms, state, done, steps, warned = Terms(0.0, deadline=HOUR, usual=usual), None, 0.0, [], None
    for now in range(3 * int(HOUR)):
        state = deadlines.step(state, terms, JobUse(done, runnable=1), now)
        steps.append(state.promotion.step if state.promotion else 0)
        warned = now if warned is None and state.at_risk else warned
        if (
            done := done + max(spare(now), min(ordinary, state.promotion.cores if state.promotion else 0))
        ) >= work:
            break
    return now, [step for step, _ in groupby(steps)], warned


def test_a_job_that_will_be_in_time_is_left_alone():
    assert play(lambda _: 0.25)[1:] == ([0], None)


def test_a_starved_job_is_promoted_by_steps_after_a_warning_and_ends_in_time():
    end, steps, warned = play(lambda _: 0.02)
    assert steps == [0, 1, 2] and warned < 200 and HOUR / 2 < end < HOUR


def test_services_give_way_only_once_the_time_is_short():
    assert play(lambda now: 0.02 if now < 500 else 1.0)[1] == [0, 1]


def test_a_job_that_its_share_does_not_help_gets_ordinary_priority():
    end, steps, _ = play(lambda _: 0.02, ordinary=0.1)
    assert steps[:4] == [0, 1, 2, 3] and end > HOUR


@pytest.mark.parametrize(("spare", "steps"), [(0.02, [0, 1, 3]), (0.6, [0])])
def test_on_its_first_run_only_a_starved_job_is_promoted(spare, steps):
    assert play(lambda _: spare, usual=None, work=2000 * spare + 400)[1] == steps


def test_a_job_that_hangs_loses_its_promotion():
    assert play(lambda _: 0.02, work=10**6)[1][-2:] == [3, 0]


def test_a_lock_buys_a_bounded_share_of_the_time():
    state, promoted, held = {}, [], [HeldLock(Job("j", "etl", JobKind.RUN, Cgroup("/j")), "db", "/var/db")]
    for tick in range(6000):
        state = locks.step(state, held, tick / 2)
        promoted.append(bool(state["etl"].promotions))
    assert all(promoted[:59]) and not promoted[62] and 0.08 < sum(promoted) / len(promoted) < 0.11
    assert locks.step(locks.step(state, [], 3000), [], 4000) == {}
