"""The cpuset policy in the guests."""

import os
from pathlib import Path

import pytest

from tests.support import kernel
from tests.support.colod import CPU_ONLY, SLEEP, SPIN
from tests.support.waiting import settles, until

ALL = set(range(8))
GROUPS = '[groups.web]\nqos = "LS"\n[groups.etl]\nqos = "BE"\n'


def config(threshold, more=""):
    cpu = f'[cpu]\nmode = "threshold"\npolicy = "cpuset"\nrecover_percent = 100\nthreshold_percent = {threshold}\n'
    return CPU_ONLY + more + '[cores]\nsmt = "off"\nnuma = false\n' + cpu + GROUPS


@pytest.mark.guests(full=["v2-big", "v1-big"])
def test_be_follows_the_formula_through_three_sizes_and_back(colod):
    colod.start(config(49))  # 3.92 CPUs
    batch, sets = [colod.run("etl", SPIN).pid for _ in range(4)], []
    services = []

    def follows(size):
        cpus = os.sched_getaffinity(batch[0])
        assert len(cpus) == size
        busy, used = kernel.not_idle_and(batch)
        assert os.sched_getaffinity(batch[0]) == cpus
        assert size - 0.25 <= 3.92 - (busy - used) < size + 1 or size == 1
        assert size - 0.4 < used < size + 0.1
        return cpus

    for load, size in ((0, 3), (1, 2), (2, 1), (0, 3)):
        colod.end(*services[load:])
        services = services[:load] + [colod.run("web", SPIN) for _ in range(load - len(services))]
        sets.append(settles(lambda size=size: follows(size), timeout=120))
    assert sets[0] > sets[1] > sets[2] < sets[3]


@pytest.mark.guests(full=["v2", "v1"])
@pytest.mark.parametrize("driver", ["systemd", pytest.param("cgroupfs", marks=pytest.mark.full)])
def test_pinning_is_intact_after_a_hundred_resizes_and_a_stop(colod, units, driver):
    daemon = f'[daemon]\ndriver = "{driver}"\ntick = "50ms"\n'
    before = units.start("pinned.service", "/usr/bin/taskset -c 1 /bin/sleep 1000")
    until(lambda: os.sched_getaffinity(before) == {1})
    colod.start(config(100, daemon).replace('"LS"', '"LSR"'))
    service, job = colod.run("web", ["taskset", "-c", "0", *SLEEP]), colod.run("etl", SLEEP)
    until(lambda: os.sched_getaffinity(service.pid) == {0})
    colod.reload(config(30, daemon).replace('"LS"', '"LSR"'))
    for _ in range(50):
        until(lambda: len(os.sched_getaffinity(job.pid)) == 1, every=0.01)
        colod.post("pause")
        until(lambda: os.sched_getaffinity(job.pid) == {0, 1}, every=0.01)
        colod.post("resume")
    assert (os.sched_getaffinity(before), os.sched_getaffinity(service.pid)) == ({1}, {0})
    colod.end(job)
    assert colod.stop() == 0
    assert (os.sched_getaffinity(before), os.sched_getaffinity(service.pid)) == ({1}, {0})


@pytest.mark.guests(full=["v1-big"])
def test_on_v1_children_shrink_first_and_the_parent_grows_first(colod):
    four = '[node]\ncpus = "0-3"\n'
    job = colod.start(config(100, four)).run("etl", SLEEP)
    colod.post("pause")
    top, own = colod.top("etl"), colod.group("etl")["cgroup"]
    until(lambda: kernel.read(top, "cpuset.cpus") == "0-3")
    for child in (own, f"{own}/inner"):
        kernel.directory("cpuset", child).mkdir()
        kernel.write(child, "cpuset.mems", "0")
        kernel.write(child, "cpuset.cpus", "0-3")
    colod.reload(config(30, four))
    colod.post("resume")
    settles(lambda: len(os.sched_getaffinity(job.pid)) == 1)
    assert kernel.read(child, "cpuset.cpus") == kernel.read(top, "cpuset.cpus")
    assert colod.feature("cpu")["state"] == "active"
    colod.kill()
    assert colod.restore().returncode == 0
    assert kernel.read(child, "cpuset.cpus") == kernel.read(top, "cpuset.cpus") == "0-3"


@pytest.mark.guests(full=["v2-big", "v1-big"])
def test_a_cpu_that_goes_offline_is_dropped_and_used_again(colod):
    job = colod.start(config(30)).run("etl", SLEEP)
    settles(lambda: len(os.sched_getaffinity(job.pid)) <= 2)
    cpu = max(os.sched_getaffinity(job.pid))
    online, top = Path(f"/sys/devices/system/cpu/cpu{cpu}/online"), colod.top("etl")
    online.write_text("0")
    try:
        until(
            lambda: (
                colod.get("capacity")["cpu"]["total"] == 7 and str(cpu) not in kernel.read(top, "cpuset.cpus")
            )
        )
        until(lambda: colod.feature("cpu")["state"] == "active")
    finally:
        online.write_text("1")
    colod.post("pause")
    settles(lambda: os.sched_getaffinity(job.pid) == ALL)
