"""Eviction and freezing for CPU starvation, with the memory feature off."""

import math
import signal
from pathlib import Path

import pytest

from tests.support import kernel, memory
from tests.support.colod import SLEEP, SPIN
from tests.support.waiting import settles, until


def config(policy, threshold, *lines):
    """A threshold equal to the floor pins BE's ceiling."""
    return (
        f'[memory]\nenabled = false\n[cpu]\nmode = "threshold"\npolicy = "{policy}"\n'
        f"threshold_percent = {threshold}\nmin_percent = {threshold}\nrecover_percent = 100\n"
        '[evict]\nstarvation_window = "1s"\n' + "\n".join(lines) + "\n"
    )


def freezer(pid):
    return kernel.directory("" if kernel.mount("").name != "systemd" else "freezer", kernel.cgroup_of(pid))


def frozen(pid):
    folder = freezer(pid)
    if (folder / "freezer.state").exists():
        return (folder / "freezer.state").read_text() == "FROZEN\n"
    return "frozen 1" in (folder / "cgroup.events").read_text()


def set_frozen(pid, value):
    folder = freezer(pid)
    if (folder / "freezer.state").exists():
        (folder / "freezer.state").write_text("FROZEN" if value else "THAWED")
    else:
        (folder / "cgroup.freeze").write_text(str(int(value)))


@pytest.mark.guests(full=["v2", "v1"])
def test_starvation_is_judged_from_the_effective_limit_under_each_policy(colod):
    groups = '[groups.etl]\nqos = "BE"\n[groups.spare]\nqos = "BE"\npriority = "free"\n'
    # 1.4 cores as a quota, but a single CPU as a set. Six runnable threads need 1.2.
    colod.start(config("cpuset", 70, "starvation_percent = 20", groups))
    idle, first = colod.run("spare", SLEEP), colod.run("spare", SPIN)
    others = [colod.run("etl", SPIN) for _ in range(5)]
    ticks = colod.status()["ticks"]
    until(lambda: colod.status()["ticks"] > ticks + 10, every=0.3)
    assert not colod.events("evict")  # the default is to wait

    colod.reload(config("cpuset", 70, 'starvation_percent = 18\non_starvation = "evict"', groups))
    assert first.wait(30) == -signal.SIGTERM
    data = colod.events("evict.start")[0]["data"]
    assert (data["trigger"], data["cpu_wanted"]) == ("cpu_starvation", 6)
    assert data["cpu_limit"] == pytest.approx(1, abs=0.1)

    colod.reload(config("cfs_quota", 25, 'starvation_percent = 15\non_starvation = "evict"', groups))
    settles(lambda: colod.feature("evict")["cpu_wanted"] == 3, every=0.3)
    ticks = colod.status()["ticks"]
    until(lambda: colod.status()["ticks"] > ticks + 10, every=0.3)
    assert colod.events("evict.start")[-1]["data"]["cpu_limit"] == pytest.approx(0.5, abs=0.05)
    assert sum(job.poll() is None for job in others) == 3 and idle.poll() is None
    assert memory.ceiling(colod.top("etl")) == math.inf and memory.oom_score(idle.pid) == 0


@pytest.mark.guests("v2", full=["v1", "hybrid"])
def test_colods_freezes_are_thawed_and_an_admins_are_not(colod):
    group = '[groups.etl]\nqos = "BE"\non_starvation = "freeze"\n'
    tight, loose = config("cfs_quota", 10, group), config("cfs_quota", 100, group)
    colod.start(tight)
    admins = colod.run("etl", SPIN)
    set_frozen(admins.pid, True)
    job = colod.run("etl", SPIN)
    try:
        until(lambda: frozen(job.pid))
        assert colod.feature("evict")["frozen"] == [Path(kernel.cgroup_of(job.pid)).name]
        colod.post("pause")
        until(lambda: not frozen(job.pid))
        colod.post("resume")
        until(lambda: frozen(job.pid))
        colod.reload(loose)
        until(lambda: "cores again" in colod.events("evict.thaw")[-1]["message"] and not frozen(job.pid))

        colod.reload(tight)
        until(lambda: frozen(job.pid))
        colod.kill()
        assert frozen(job.pid)
        assert colod.restore().returncode == 0
        assert (frozen(job.pid), frozen(admins.pid), job.poll()) == (False, True, None)
    finally:
        set_frozen(admins.pid, False)
        set_frozen(job.pid, False)
