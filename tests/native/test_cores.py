"""Lending on this machine's kernel. Only the test's own cgroups are confined here."""

import os

import psutil
import pytest

from colod.config import load
from colod.cpulist import format_cpus, parse_cpus
from tests.support import kernel
from tests.support.colod import SLEEP, SPIN
from tests.support.waiting import settles

CONFIG = """[cpu]
mode = "threshold"
[cores]
confine_system = true
quiet_for = "0.3s"
smt = "off"
numa = false
[groups.db]
qos = "LSR"
cpus = 1
[groups.web]
qos = "LS"
[groups.etl]
qos = "BE"
"""


@pytest.mark.skipif(psutil.cpu_count(logical=False) < 2, reason="a reservation needs a second core")
def test_be_borrows_quiet_cores_and_leaves_busy_ones(colod):
    # Checked before anything runs: whatever a test asks for, the harness keeps colod off other cgroups.
    colod.configure(CONFIG)
    assert not load(colod.config).cores.confine_system
    places = kernel.cgroup_of(1, "cpuset"), os.sched_getaffinity(1)
    colod.start()
    unpinned = ["taskset", "-c", format_cpus(range(os.cpu_count()))]
    reserved, everything = parse_cpus(colod.group("db")["reserved_cpus"]), parse_cpus(colod.status()["cpus"])
    web, job = (colod.run(group, unpinned + SLEEP).pid for group in ("web", "etl"))
    settles(
        lambda: (
            os.sched_getaffinity(job) == everything and os.sched_getaffinity(web) == everything - reserved
        ),
        seconds=1,
    )

    busy = colod.run("db", unpinned + SPIN)
    settles(lambda: os.sched_getaffinity(job) == everything - reserved, seconds=1)
    assert os.sched_getaffinity(busy.pid) == reserved
    colod.end(busy)
    settles(lambda: os.sched_getaffinity(job) == everything, seconds=1)
    assert colod.feature("cores")["state"] == "active"
    assert (kernel.cgroup_of(1, "cpuset"), os.sched_getaffinity(1)) == places

    colod.reload(CONFIG.replace("LSR", "LSE"))
    colod.post("pause")
    settles(lambda: os.sched_getaffinity(job) == everything - reserved, seconds=1)
    assert colod.stop() == 0
    assert os.sched_getaffinity(job) == os.sched_getaffinity(web) == everything
