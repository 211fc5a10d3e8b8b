"""The CPI controller, in a closed loop with a generated host."""

import math
import random

import pytest

from colod.control.cpu import cpi
from colod.control.cpu.cpi import Cpi, CpiVerdict
from colod.core.readings.probes import Counters

ROUND = 5
FLOOR = 0.2
SEEDS = pytest.mark.parametrize("seed", range(5))


def play(seed, slowdown, wants, minutes=20, load=lambda now: 1e9):
    """`slowdown(now, used)` multiplies the service's CPI; `wants(now)` is what each BE group would use."""
    dice, state, decisions, caps = random.Random(seed), Cpi(), [], {}
    for now in range(0, minutes * 60, ROUND):
        wanted = {name: cores * dice.uniform(0.9, 1.1) for name, cores in wants(now).items()}
        used = {name: min(cores, state.caps.get(name, math.inf)) for name, cores in wanted.items()}
        instructions = load(now)
        cycles = instructions * 0.8 * slowdown(now, used) * dice.gauss(1, 0.03)
        state, made = cpi.step(state, now, {"web": Counters(1.0, cycles, instructions)}, used, FLOOR)
        decisions += [(now, decision.verdict, decision.cap.group) for decision in made]
        caps[now] = state.caps
    return decisions, caps, state


def flood_from(start):
    return lambda now: {"big": 8.0, "flood": 3.0 * (now >= start), "fitful": 4.0 * (now // 20 % 2)}


@SEEDS
def test_the_group_that_causes_a_rise_is_capped_and_larger_ones_are_not(seed):
    decisions, caps, _ = play(seed, lambda _, used: 1 + 0.15 * used["flood"], flood_from(300))
    assert {group for _, _, group in decisions} == {"flood"}
    assert [verdict for _, verdict, _ in decisions[:4]] == ["cut", "helped", "expired", "cut"]
    assert 300 + 2 * ROUND <= decisions[0][0] <= 300 + 3 * ROUND
    assert FLOOR <= caps[400]["flood"] < 0.4


@SEEDS
def test_a_cut_that_does_not_help_is_given_back_and_not_soon_repeated(seed):
    decisions, caps, _ = play(seed, lambda now, _: 1.5 if now >= 300 else 1, flood_from(300))
    about_flood = [(now, verdict) for now, verdict, group in decisions if group == "flood"]
    assert [verdict for _, verdict in about_flood[:2]] == ["cut", "no_help"]
    assert all(now >= about_flood[1][0] + cpi.FIRST_HOLD_OFF_SECONDS for now, _ in about_flood[2:])
    assert CpiVerdict.HELPED not in {verdict for _, verdict, _ in decisions}
    assert sum(map(bool, caps.values())) * ROUND <= 60


@SEEDS
def test_noise_and_short_spikes_cut_nothing(seed):
    def wants(now):
        return {"big": 8.0, "spike": 3.0 * (now > 200 and now % 100 < 2 * ROUND)}

    assert play(seed, lambda _, used: 1 + 0.2 * used["spike"], wants, minutes=120)[0] == []


@SEEDS
def test_cpi_that_follows_the_services_own_load_cuts_nothing(seed):
    def night(now):
        return now // 200 % 2

    decisions, _, _ = play(
        seed,
        lambda now, _: 1.6 if night(now) else 1,
        lambda now: {"nightly": 6.0 * night(now)},
        load=lambda now: 2e8 if night(now) else 2e9,
    )
    assert decisions == []


def test_a_rise_that_goes_with_no_group_cuts_nothing_and_becomes_the_usual():
    decisions, _, state = play(0, lambda now, _: 1.5 if now >= 300 else 1, lambda _: {"big": 8.0})
    assert decisions == []
    assert not state.services["web"].has_risen
    assert state.services["web"].history[-1].usual == pytest.approx(1.2, rel=0.05)


def test_a_saturated_service_that_slows_down_is_still_judged():
    def load(now):
        return 1e9 / (1.45 if now >= 300 else 1)

    decisions, _, _ = play(0, lambda _, used: 1 + 0.15 * used["flood"], flood_from(300), 6, load)
    assert decisions[0][1:] == ("cut", "flood")


def test_a_trial_ends_when_the_service_goes_quiet():
    decisions, _, state = play(
        0, lambda _, used: 1 + 0.15 * used["flood"], flood_from(300), load=lambda now: 1e9 * (now <= 310)
    )
    assert [verdict for _, verdict, _ in decisions] == ["cut", "no_help"]
    assert state.caps == {}


def test_a_cap_goes_with_either_of_its_groups():
    *_, state = play(0, lambda _, used: 1 + 0.15 * used["flood"], flood_from(300), minutes=7)
    assert cpi.forget(state, {"web"}, {"flood"}).caps.keys() == {"flood"}
    assert cpi.forget(state, {"web"}, {"big"}).caps == cpi.forget(state, set(), {"flood"}).caps == {}
