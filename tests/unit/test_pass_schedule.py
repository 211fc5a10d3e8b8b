"""The reconciler's timing, on a made-up clock."""

import pytest

from colod.daemon.pass_schedule import PASS_SECONDS, PassSchedule


def passes_in(seconds, cost, asks):
    schedule, now, count = PassSchedule(), 0.0, 0
    while (now := max(now, schedule.pass_due)) < seconds:
        now, count = now + cost, count + 1
        schedule.passed(now, cost, changed=asks)
        schedule.asked = asks
    return count


def test_a_pass_is_due_every_two_seconds():
    assert passes_in(60, 0.001, asks=False) == 30


@pytest.mark.parametrize("cost", [0.001, 0.02, 0.15])
def test_constant_asking_takes_under_a_tenth_of_a_cpu(cost):
    assert 0.08 < passes_in(60, cost, asks=True) * cost / 60 < 0.1


def test_a_costly_pass_does_not_put_off_the_regular_one():
    schedule = PassSchedule(asked=True)
    schedule.passed(100.0, cost=5.0, changed=True)
    assert schedule.pass_due == 100.0 + PASS_SECONDS


def times_of_passes(settled, changes=()):
    schedule, now, times = PassSchedule(), 0.0, []
    while (now := schedule.pass_due) < 40:
        if not schedule.skips_pass(now, settled and now not in changes):
            schedule.passed(now, 0.0, changed=now in changes)
            times.append(now)
    return times


def test_passes_are_left_out_only_while_it_is_calm_and_never_for_long():
    assert times_of_passes(settled=True, changes=(0, 24)) == [0, 2, 4, 20, 24, 26, 28]
    assert times_of_passes(settled=False) == [*range(0, 40, 2)]
    assert not PassSchedule(asked=True, _passed_at=99.0).skips_pass(100.0, settled=True)


def test_every_tenth_rescan_is_thorough_even_while_it_is_calm():
    schedule = PassSchedule()
    assert [schedule.checks_all(30.0 * n, settled=True) for n in range(10)] == [False] * 9 + [True]
    assert schedule.checks_all(300.0, settled=False)


def test_a_few_process_events_are_taken_at_once_and_a_storm_in_batches():
    schedule, now, times = PassSchedule(), 100.0, []
    while (now := max(now, schedule.events_due)) < 110:
        schedule.took_events(now)
        times.append(now)
    assert times.count(100.0) >= 50 and len(times) == pytest.approx(50 + 10 / 0.02, abs=2)


def test_lost_events_bring_the_rescan_forward_and_never_put_it_off():
    schedule = PassSchedule(rescan_due=130.0)
    for now in (100.0, 100.5):
        schedule.lost_events(now)
    assert schedule.rescan_due == 101.0
