"""A tick's work grows no faster than the host. It is counted in function calls, so that no timing decides."""

import pytest

from tests.support import large_host


@pytest.mark.parametrize(
    ("small", "large"), [(1 / 16, 1 / 4), pytest.param(1 / 8, 1, marks=pytest.mark.full)]
)
def test_a_tick_grows_no_faster_than_the_host(small, large):
    before, after = (large_host.run(share, counting=True) for share in (small, large))
    assert after["jobs_read"] == 5000 * large and after["disks_cut"] == 24 * large
    assert after["jobs_in_line"] > after["jobs_read"] / 20 and after["cores_closed"] > 64 * large
    assert after["calls"] <= before["calls"] * large / small * 1.05
