"""The health figures that need neither eBPF nor a guest."""

import pytest

from tests.support.colod import SLEEP
from tests.support.history import samples, scrape
from tests.support.waiting import until


@pytest.mark.full
def test_time_in_the_kernel_counts_for_the_group_that_spends_it(colod):
    colod.start('[groups.etl]\nqos = "BE"\n[groups.idle]\nqos = "BE"\n')
    colod.run("idle", SLEEP)
    colod.run("etl", ["dd", "if=/dev/zero", "of=/dev/null", "bs=1M"])
    series = 'colod_group_system_seconds_total{{group="{}",qos="BE"}}'.format
    found = until(
        lambda: (page := samples(scrape(colod.socket))).get(series("etl"), 0) > 0.3 and page, every=0.5
    )
    assert found[series("idle")] < 0.1 and found["colod_host_system_seconds_total"] > 0.3
