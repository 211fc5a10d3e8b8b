"""The feedback controller, on alarms that the tests make up."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from colod.config.cpu import Cpu
from colod.control.cpu import feedback
from colod.control.cpu.feedback import FIRST_CUT_SECONDS, Feedback, next_change, threshold
from colod.core.readings.probes import Alarm

CONFIG = Cpu()
FLOOR = CONFIG.min_percent


def alarm(now, group="web", waited_us=6000.0, target_us=1000):
    return Alarm(group, now - waited_us / 1e6, now, 2, waited_us, target_us)


def suspicion(now, waited_us=9000.0, group="web"):
    return Alarm(group, now - 1, now, 1, waited_us, 1000, attributed=False)


def step(state, now, *alarms, cores=0.5):
    return feedback.step(state, CONFIG, now, alarms, {alarm.group: cores for alarm in alarms})


def simulate(harms, seconds=60):
    """Steps a millisecond at a time. Returns the mean threshold and the cuts."""
    state, levels, cuts = Feedback(), [], []
    for now in (10 + tick / 1000 for tick in range(seconds * 1000)):
        levels.append(threshold(state, CONFIG, now))
        if harms(levels[-1]):
            before, state = state, step(state, now, alarm(now))
            cuts += [state.cut] * (state.cut is not before.cut)
    return sum(levels) / len(levels), cuts


def test_without_evidence_batch_has_the_whole_machine():
    assert threshold(Feedback(), CONFIG, 5.0) == 100
    assert next_change(Feedback(), 5.0) is None


def test_an_alarm_cuts_to_the_floor_at_once_and_a_lone_cut_is_brief():
    state = step(Feedback(), 10.0, alarm(10.0))
    assert threshold(state, CONFIG, 10.0) == FLOOR
    assert next_change(state, 10.0) == pytest.approx(FIRST_CUT_SECONDS)
    assert threshold(state, CONFIG, 10.001 + FIRST_CUT_SECONDS) == 100


def test_waits_that_began_before_the_cut_took_hold_add_nothing():
    state = step(Feedback(), 10.0, alarm(10.0))
    assert step(state, 10.004, alarm(10.004)) is state


def test_a_relapse_doubles_the_cut_and_calm_shortens_it_again():
    state = step(Feedback(), 10.0, alarm(10.0))
    assert step(state, 10.2, alarm(10.2)).cut.span == FIRST_CUT_SECONDS
    state = step(state, 10.05, alarm(10.05))
    assert state.cut.span == 2 * FIRST_CUT_SECONDS
    assert step(state, 15.0, alarm(15.0)).cut.span == FIRST_CUT_SECONDS


def test_the_service_furthest_over_its_own_target_is_the_reason():
    state = step(Feedback(), 10.0, alarm(10.0, "lax", 50_000, 10_000), alarm(10.0, "strict", 3000, 200))
    assert state.cut.alarm.group == "strict"


def test_stray_waits_in_a_large_service_cost_nothing_but_a_flood_of_them_does():
    state = Feedback()
    for now in range(100, 200):
        state = step(state, now / 10, alarm(now / 10), cores=32)
    assert state.cut is None
    for now in range(20_000, 20_080, 2):
        state = step(state, now / 1000, alarm(now / 1000), cores=32)
    assert state.cut


def test_lasting_harm_is_met_a_few_times_a_second_at_most_and_batch_keeps_some_cpu():
    mean, cuts = simulate(lambda level: level > 60)
    assert len(cuts) / 60 < 4
    assert FLOOR * 2 < mean < 60


def test_chance_alarms_do_not_ratchet_batch_down():
    dice = random.Random(1)
    mean, cuts = simulate(lambda level: dice.random() < 0.0005)
    assert len(cuts) > 15
    assert mean > 92


@given(st.lists(st.floats(0.001, 1.0), max_size=60))
def test_the_threshold_stays_in_range_and_is_back_soon_after_the_last_alarm(gaps):
    state, now = Feedback(), 10.0
    for gap in gaps:
        now += gap
        assert FLOOR <= threshold(state, CONFIG, now) <= 100
        state = step(state, now, alarm(now))
    last, level = now, FLOOR
    while (wait := next_change(state, now)) is not None:
        now += wait + 1e-6
        before, level = level, threshold(state, CONFIG, now)
        assert level >= before
    assert threshold(state, CONFIG, now) == 100
    assert now - last <= 4 * feedback.RELAPSE_SECONDS + 0.001


def test_a_suspicion_that_the_cut_bears_out_is_given_back_slowly():
    state = step(Feedback(), 10.0, suspicion(10.0))
    state = step(state, 11.0, suspicion(11.0, waited_us=2000))
    assert threshold(state, CONFIG, 11.0) == FLOOR
    assert 40 < threshold(state, CONFIG, 16.5) < 60
    assert not state.hold_offs


def test_a_suspicion_that_the_cut_does_not_bear_out_is_set_aside_for_longer_each_time():
    state, at_floor, lengths = Feedback(), 0, set()
    for now in range(10, 1000):
        state = step(state, now, suspicion(now))
        at_floor += threshold(state, CONFIG, now) < 100
        lengths |= {hold_off.seconds for hold_off in state.hold_offs.values()}
    assert sorted(lengths) == [60, 120, 240, 480, 960]
    assert at_floor == len(lengths)
    assert step(state, 1000, suspicion(1000, group="db")).cut


def test_a_removed_service_takes_its_cut_with_it():
    state = step(Feedback(), 10.0, alarm(10.0))
    assert feedback.forget(state, {"web"}) == state
    assert feedback.forget(state, {"db"}) == Feedback()
