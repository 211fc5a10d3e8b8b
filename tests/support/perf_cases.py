"""The perf plumbing on a real kernel, with software events in place of the hardware's."""

import time

import pytest

from colod.core.readings.probes import Watch
from colod.host.probes import perf
from colod.host.probes.backend import Unavailable
from colod.host.probes.counting import Counting
from colod.host.probes.perf import Event, Events
from tests.support import kernel, probe_rig
from tests.support.waiting import until

CLOCK, FAULTS, SWITCHES, UNKNOWN = Event(1, 0), Event(1, 2), Event(1, 3), Event(1, 999)
SOFTWARE = Events(cycles=CLOCK, instructions=SWITCHES, cache_misses=FAULTS, llc_misses=UNKNOWN)


def work_and_nap():
    while True:
        until_cpu = time.thread_time() + 0.005
        while time.thread_time() < until_cpu:
            pass
        time.sleep(0.005)


class PerfCases:
    def test_each_group_is_counted_apart_with_all_below_it(self):
        if kernel.mount("perf_event") != kernel.ROOT and kernel.mount("perf_event").exists():
            pytest.skip("perf_event has a v1 hierarchy here")
        with probe_rig.rig() as rig:
            worker = rig.start(work_and_nap, [rig.cgroup("web/job")], rig.cpus)
            counting = Counting(SOFTWARE, window=1.0)
            rig.stack.callback(counting.close)
            counting.watches = [Watch(n, 1, (), perf_cgroups=(str(rig.cgroup(n)),)) for n in ("web", "db")]
            (used,) = kernel.cores_used([worker.pid], seconds=2.2)
            counted = {}
            until(lambda: counted.update(counting.take()) or len(counted) == 2)
        web = counted["web"]
        assert web.cycles / 1e9 / web.seconds == pytest.approx(used, rel=0.5)
        assert 1e5 < web.cpi < 1e7  # nanoseconds for each switch
        assert (web.cache_misses is not None, web.llc_misses, counting.absent) == (True, None, None)
        assert (counted["db"].cycles, counted["db"].cpi) == (0, None)

    def test_cpi_is_measured_or_absent_with_its_reason(self, colod):
        colod.start('[groups.web]\nqos = "LS"\n').run("web", ["sh", "-c", "while :; do :; done"])
        try:
            perf.check(perf.HARDWARE)
        except Unavailable as why:
            expected = str(why)
            until(lambda: colod.feature("probes").get("cpi_absent") == expected)
            assert colod.group("web")["cpi"] is None
        else:
            until(
                lambda: colod.group("web")["cpi"] or colod.feature("probes")["cpi_absent"] == perf.NO_CGROUPS
            )
            assert 0.05 < (colod.group("web")["cpi"] or 1) < 20
