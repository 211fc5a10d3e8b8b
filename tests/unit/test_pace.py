import pytest

from colod.config.schema import Daemon
from colod.daemon import pace


@pytest.mark.parametrize(
    ("cost", "busy", "seconds"), [(0.002, 1.0, 0.2), (0.02, 1.0, 0.5), (0.02, 0.5, 0.2), (0.5, 1.0, 1.0)]
)
def test_only_costly_ticks_on_a_full_host_are_spaced_out(cost, busy, seconds):
    state = pace.Pace()
    for _ in range(60):
        state = pace.step(state, Daemon(), cost, busy)
    assert state.seconds == pytest.approx(seconds, abs=0.001)
