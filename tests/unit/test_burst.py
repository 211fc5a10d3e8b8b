import pytest
from hypothesis import given
from hypothesis import strategies as st

from colod.config.burst import Burst
from colod.control.burst.rise import REST_SECONDS, Rises, Why, step
from colod.core.readings.cpu import CpuUse, QuotaUse
from colod.errors import ConfigError
from colod.model.codecs import Quota

TICK = 0.2


class Host:
    """Eight CPUs, of which 5.6 may be filled. Each service wants some cores, and has a quota of one."""

    def __init__(self):
        self.state, self.now, self.moves = Rises(), 0.0, []

    def run(self, seconds, others=0.0, be=0.0, quota=1.0, **demands):
        for _ in range(round(seconds / TICK)):
            samples = {}
            for name, demand in demands.items():
                limit = quota + self.extra(name)
                samples[name] = QuotaUse(Quota.of(quota), 2 * quota, demand > limit, min(demand, limit))
            self.now += TICK
            busy = others + be + sum(sample.used for sample in samples.values())
            self.state, moves = step(self.state, Burst(), 8, CpuUse(self.now, TICK, busy, be), samples)
            self.moves += moves.values()
        return self

    def extra(self, name):
        return self.state.by_path[name].extra if name in self.state.by_path else 0.0


def test_a_quota_rises_only_as_far_as_needed_and_never_past_its_bound():
    host = Host().run(5, be=4, calm=0.9, hungry=1.4, runaway=8)
    assert [host.extra(name) for name in ("calm", "hungry", "runaway")] == [0, 0.5, 1.0]


def test_a_rise_stays_while_it_is_used_and_ends_after_the_calm():
    host = Host().run(60, web=1.4).run(29, web=0.9)
    assert host.extra("web") == 0.5
    assert host.run(2, web=0.9).extra("web") == 0
    assert host.moves == [Why.THROTTLED, Why.CALM]


def test_the_room_goes_to_the_first_in_line_and_does_not_flap():
    host = Host().run(20, others=2.3, prod=8, mid=8)
    assert (host.extra("prod"), host.extra("mid")) == (1.0, pytest.approx(0.3, abs=0.06))
    count = len(host.moves)
    assert len(host.run(60, others=2.3, prod=8, mid=8).moves) == count


def test_a_full_host_takes_the_rise_back_and_it_waits_before_the_next():
    host = Host().run(2, web=8).run(1.4, others=7, web=8)
    assert (host.extra("web"), host.moves[-1]) == (0, Why.NO_ROOM)
    cut = host.state.by_path["web"].cut_at
    while not host.extra("web"):
        host.run(TICK, web=8)
    assert host.now - cut == pytest.approx(REST_SECONDS, abs=TICK + 0.01)


def test_a_new_quota_starts_without_the_old_ones_rise():
    assert Host().run(2, web=8).run(TICK, quota=0.5, web=0.1).extra("web") == 0


@given(
    st.lists(st.tuples(st.floats(0, 8), st.floats(0, 4), st.floats(0, 4)), min_size=1, max_size=30),
    st.sampled_from([0.01, 0.125, 1.0]),
)
def test_rises_stay_within_the_room_and_are_never_a_round_value(loads, quota):
    host = Host()
    for others, a, b in loads:
        rises = host.run(TICK, others, quota=quota, a=a, b=b).state.by_path.values()
        assert sum(rise.extra for rise in rises) <= host.state.room + 2 * 0.05 * quota + 1e-9
        for rise in filter(lambda rise: rise.extra, rises):
            assert rise.quota.runtime < rise.raised.runtime < 2 * rise.quota.runtime
            assert rise.raised.runtime % 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[groups.a]\nqos = "BE"\ncpu_burst = true', "cpu_burst.*not a service"),
        ('[groups.a]\nqos = "LS"\nburst_max_factor = 3', "add cpu_burst = true"),
        ("[burst]\nmax_factor = 0.5", "max_factor.*out of range"),
        ("[burst]\nbank_percent = 150", "bank_percent.*more than 100"),
    ],
)
def test_bad_keys_are_refused_with_their_cause(read_config, text, cause):
    with pytest.raises(ConfigError, match=cause):
        read_config(text)
