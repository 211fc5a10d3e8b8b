"""Jobs in another scheduler's cgroups, and a manager's own use of the disk."""

import math
import os
import signal
from pathlib import Path

import pytest

from tests.support import disk, kernel
from tests.support.colod import SPIN
from tests.support.memory import HOG, MIB, PIPES, Hog
from tests.support.waiting import holds, settles, until

CONFIG = """[cpu]
mode = "threshold"
threshold_percent = 20
min_percent = 15
[probes]
enabled = false
[groups.web]
qos = "LS"
[groups.farm]
qos = "BE"
"""


def start_job(colod, path, command, **options):
    """As a scheduler does it: on v1 in the cpu hierarchy alone, with a limit of its own."""
    kernel.directory("cpu", path).mkdir(parents=True)
    if kernel.V2:
        kernel.write(str(Path(path).parent), "cgroup.subtree_control", "+cpu")
    kernel.write(path, *(("cpu.max", "80000") if kernel.V2 else ("cpu.cfs_quota_us", "80000")))
    procs = kernel.directory("cpu", path) / "cgroup.procs"
    return colod.spawn(command, preexec_fn=lambda: procs.write_text("0"), **options)


@pytest.mark.guests(full=["v1", "v2", "hybrid", "debian13"])
def test_each_child_of_a_named_cgroup_is_a_job_that_keeps_its_limits(colod):
    top = f"/{colod.prefix}_farm"
    colod.start(CONFIG)
    spinner, other = (
        start_job(colod, f"{top}/job_1", SPIN),
        start_job(colod, f"{top}/agent", ["sleep", "1000"]),
    )
    came_from = kernel.cgroup_of(spinner.pid), kernel.cgroup_of(spinner.pid, "memory")
    settles(lambda: kernel.cores_used([spinner.pid], seconds=1)[0] > 0.6)

    named = CONFIG + f'cgroups = ["{top}/job_*", "/system.slice/*/job_*", "/nowhere/*"]\n'
    colod.reload(named)
    hog = Hog(start_job(colod, f"{top}/job_2", HOG, **PIPES))
    until(lambda: [job["name"] for job in colod.group("farm")["jobs"]] == ["job_1", "job_2"])
    hog.do("hold", 60)
    settles(lambda: kernel.is_idle(top) and kernel.cores_used([spinner.pid], seconds=1)[0] < 0.45)
    assert kernel.cgroup_of(spinner.pid, "cpu") == kernel.cgroup_of(spinner.pid) == f"{top}/job_1"
    assert "cgroups names" in colod.ctl("explain", str(spinner.pid)).stdout
    assert "no cgroup with a process matches /nowhere/*" in colod.group("farm")["notes"]
    degraded = {name for name, each in colod.status()["features"].items() if each["state"] == "degraded"}
    assert degraded == (set() if kernel.V2 else {"memory"})  # v1 cannot protect the services' memory
    start_job(colod, f"{top}/job_3", ["true"]).wait()  # v1 would refuse its limit under a lower one

    assert colod.ctl("evict", "job_2").returncode == 0 and hog.process.wait() == -signal.SIGTERM
    assert colod.events("evict.end")[0]["data"]["memory"] > 55 * MIB
    assert spinner.poll() is None and other.poll() is None
    kernel.directory("cpu", f"{top}/job_2").rmdir()  # as its scheduler would
    until(lambda: kernel.V2 or not kernel.directory("memory", f"{top}/job_2").exists())

    def is_as_before():
        assert kernel.quota(f"{top}/job_1") == 0.8 and not kernel.is_idle(top)
        assert (kernel.cgroup_of(spinner.pid), kernel.cgroup_of(spinner.pid, "memory")) == came_from
        return [path for path in kernel.leftovers(colod.prefix) if path.name == top[1:]] == [
            kernel.directory("cpu", top).resolve()
        ]

    colod.reload(CONFIG)
    until(is_as_before)
    colod.reload(named)
    until(lambda: kernel.effective_quota(spinner.pid) < 0.5)
    colod.kill()
    assert colod.restore("--all").returncode == 0 and is_as_before()


@pytest.mark.guests(full=["v2", "v1"])
def test_a_managers_own_reads_count_as_its_groups(colod, units, guest):
    drive = guest.spare_drive
    agent = units.start("agent.service", " ".join(disk.random_reads(drive, 4)))
    limited = CONFIG + f'io_limits = [{{ device = "{drive}", read_iops = 50 }}]\n'

    def reads():
        return disk.rates(lambda: disk.device_stat(drive), 2)[0]

    colod.start(limited + 'manager = { user = "root", unit = "agent", share_ceilings = false }')
    holds(lambda: reads() > 150)
    colod.reload(limited + 'manager = { user = "root", unit = "agent" }')
    settles(lambda: 20 < reads() < 65)
    assert kernel.effective_quota(agent) == math.inf and not colod.group("farm")["jobs"]
    colod.stop()
    settles(lambda: reads() > 150)


@pytest.mark.guests(full=["v1"])
def test_a_job_that_leaves_its_units_cgroups_on_v1_keeps_the_units_memory_limit(colod, units):
    top = f"/{colod.prefix}_farm"
    colod.start(CONFIG + f'cgroups = ["{top}/*"]')
    kernel.directory("cpu", f"{top}/job").mkdir(parents=True)
    pid = units.start("agent.service", "/bin/sh -c 'sleep 1000 & wait'", "MemoryMax=100M")
    child = int(until(Path(f"/proc/{pid}/task/{pid}/children").read_text))
    (kernel.directory("cpu", f"{top}/job") / "cgroup.procs").write_text(str(child))
    try:
        until(lambda: kernel.cgroup_of(child, "memory") == f"{top}/job")
        holds(lambda: kernel.memory_limit(top) == 100 * MIB)
    finally:
        os.kill(child, signal.SIGKILL)
