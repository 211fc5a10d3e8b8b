"""A kernel that samples idleness at each tick, as all do with `nohz=off`."""

import pytest

from tests.support import kernel
from tests.support.colod import CPU_ONLY, SPIN
from tests.support.waiting import settles

# No multiple of the tick, so that the kernel's error is its mean of half a tick, and not left to chance.
CPU = '[cpu]\nmode = "threshold"\nthreshold_percent = 50\nrecover_percent = 30\nperiod = "10.3ms"\n'


@pytest.mark.guests(full=["v2-ticking"])
def test_time_that_the_kernel_miscounts_is_not_taken_from_be(colod):
    colod.start(CPU_ONLY + CPU + '[groups.etl]\nqos = "BE"\n')
    batch = [colod.run("etl", ["taskset", "-c", cpu, *SPIN]).pid for cpu in "01"]

    def gets_the_rest():
        others, used = kernel.others_and(batch, seconds=5)
        assert kernel.not_idle_and(batch, 5)[0] > others + used + 0.1, "the kernel does not miscount"
        return others + used == pytest.approx(1, abs=0.1)

    settles(gets_the_rest, timeout=90)
