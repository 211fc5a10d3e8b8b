"""The probes on this machine's kernel."""

import os
import time
from pathlib import Path

import pytest

from colod.core.readings.probes import Watch
from tests.support.perf_cases import PerfCases
from tests.support.probe_cases import EbpfCases, SchedstatCases
from tests.support.probe_rig import read
from tests.support.waiting import until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.mark.skipif(not Path("/sys/kernel/btf/vmlinux").exists(), reason="this kernel has no BTF")
class TestLibbpf(EbpfCases):
    backend = "libbpf"

    def test_a_thousand_groups_can_be_added_at_once(self, monitor, rig):
        names = [f"g{number}" for number in range(1000)]
        monitor.watch([Watch(name, 1000, ()) for name in names], time.monotonic())
        until(lambda: all(reading.waits for reading in read(monitor, *names)))


class TestSchedstat(SchedstatCases):
    pass


class TestPerf(PerfCases):
    pass
