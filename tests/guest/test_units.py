"""Units that are managed where they run, and units in colod's slice."""

import math
import os
import signal
from pathlib import Path

import pytest

from tests.support import kernel
from tests.support.colod import SLEEP
from tests.support.units import show, systemctl
from tests.support.waiting import settles, until

CPU = '[cpu]\nmode = "threshold"\nthreshold_percent = 20\n'
SPIN = "/bin/sh -c 'while :; do :; done'"
MIB = 2**20


def be_units(*patterns):
    return f'[groups.etl]\nqos = "BE"\nunits = {list(patterns)!r}\n'


@pytest.mark.guests("v2", full=["v1", "hybrid", "v2-6.12"])
def test_units_are_found_by_glob_alias_and_when_they_start_later(colod, units):
    units.define("work@.service", "/bin/sleep 1000")
    first = units.start("work@1.service")
    web = '[groups.web]\nqos = "LS"\nunits = ["dbus-org.freedesktop.login1", "work@2", "absent"]\n'
    systemctl("start", "systemd-logind")
    colod.start(CPU + be_units("work@*.service") + web)
    later, protected = units.start("work@3.service"), units.start("work@2.service")
    for pid in (first, later):
        until(lambda pid=pid: kernel.effective_quota(pid) < math.inf)
        assert kernel.cgroup_of(pid).startswith("/system.slice/system-work.slice/work@")
        until(lambda pid=pid: kernel.read(kernel.cgroup_of(pid), "cpu.idle") == "1")
    until(lambda: colod.group("web")["job_count"] == 2)
    assert kernel.effective_quota(protected) == math.inf
    assert {job["name"] for job in colod.group("web")["jobs"]} == {"systemd-logind.service", "work@2.service"}
    assert colod.group("web")["notes"] == ["no running unit matches absent.service"]
    assert f"Slice={colod.prefix}_be-etl.slice" in " ".join(colod.group("etl")["notes"])
    until(lambda: colod.group("web")["cpu_used"] is not None)
    until(lambda: colod.feature("cpu")["state"] == "active")


@pytest.mark.guests("v2", "v1", full=["hybrid"])
@pytest.mark.parametrize("ending", ["kill", pytest.param("stop", marks=pytest.mark.full)])
def test_a_units_own_limits_bind_throughout_and_remain(colod, units, ending):
    limits = ("MemoryMax=64M", "AllowedCPUs=1", "CPUQuota=3%", "CPUWeight=50", "TasksMax=20")
    main = units.start("own.service", "/bin/sh -c 'sleep 1000 & sleep 1000'", *limits)
    path, names = "/system.slice/own.service", ("CPUWeight", "MemoryMax", "TasksMax", "CPUQuotaPerSecUSec")
    weight_file = "cpu.weight" if kernel.V2 else "cpu.shares"

    def limits_now():
        return (
            kernel.quota(path),
            kernel.memory_limit(path),
            kernel.read(path, "pids.max"),
            os.sched_getaffinity(main),
        )

    before, weight = limits_now(), kernel.read(path, weight_file)
    properties = [show("own.service", name) for name in names]
    colod.start(CPU + be_units("own") + 'memory_limit = "256M"\ntasks_limit = 100\n')
    until(lambda: kernel.read(path, "cpu.idle") == "1" and colod.status()["ticks"] > 3)
    assert limits_now() == before
    assert before[:3] == (0.03, 64 * MIB, "20")

    getattr(colod, ending)()
    assert ending == "stop" or colod.restore().returncode == 0
    assert limits_now() == before
    assert (kernel.read(path, "cpu.idle"), kernel.read(path, weight_file)) == ("0", weight)
    assert [show("own.service", name) for name in names] == properties
    assert not Path("/run/systemd/system.control/own.service.d").exists()

    members = (kernel.directory("", path) / "cgroup.procs").read_text().split()
    assert len(members) >= 2
    systemctl("stop", "own.service")
    assert not any(map(kernel.alive, members))


@pytest.mark.guests(full=["v2", "v1"])
def test_a_looser_limit_is_borrowed_and_a_newer_one_is_kept(colod, units):
    main = units.start("loose.service", SPIN, "CPUQuota=150%")
    colod.start(CPU + be_units("loose"))
    until(lambda: kernel.effective_quota(main) <= 0.41)
    colod.reload(CPU)
    until(lambda: kernel.effective_quota(main) == 1.5)

    colod.reload(CPU + be_units("loose"))
    until(lambda: kernel.effective_quota(main) <= 0.41)
    systemctl("set-property", "--runtime", "loose.service", "CPUQuota=120%", "CPUWeight=70")
    until(lambda: kernel.effective_quota(main) <= 0.41 and show("loose.service", "CPUWeight") != "70")
    colod.stop()
    assert kernel.effective_quota(main) == 1.2
    assert show("loose.service", "CPUWeight") == "70"
    assert kernel.read("/system.slice/loose.service", "cpu.idle") == "0"


@pytest.mark.guests(full=["v1", "v2"])
def test_the_lowest_weight_and_an_odd_limit_are_restored_after_a_reload(colod, units):
    units.start("meek.service", "/bin/sleep 1000", "CPUWeight=1")
    path, name = "/system.slice/meek.service", "cpu.weight" if kernel.V2 else "cpu.shares"
    weight = kernel.read(path, name)
    colod.start(CPU + be_units("meek") + 'cpu_limit = "125m"\n')
    until(lambda: kernel.quota(path) < 0.13 and kernel.read(path, "cpu.idle") == "1")
    systemctl("daemon-reload")
    colod.stop()
    assert (kernel.quota(path), kernel.read(path, name)) == (math.inf, weight)
    assert not Path("/run/systemd/system.control/meek.service.d").exists()


@pytest.mark.guests(full=["v2", "v1"])
def test_a_unit_in_the_be_slice_is_a_job_that_outlives_its_group(colod, units):
    inside = units.start("inside.service", SPIN, f"Slice={colod.prefix}_be-etl.slice", "CPUQuota=90%")
    colod.start(CPU + be_units("inside"))
    until(lambda: kernel.quota(colod.top("etl")) <= 0.41)
    assert colod.group("etl")["jobs"][0]["kind"] == "unit"
    assert colod.group("etl")["notes"] == []
    assert colod.feature("cpu")["state"] == "active"
    colod.reload(CPU)
    until(lambda: kernel.effective_quota(inside) == 0.9)
    assert show("inside.service", "ActiveState") == "active"


@pytest.mark.guests(full=["v2", "v1"])
def test_a_stopped_unit_is_no_job_though_systemd_keeps_it_loaded(colod, units):
    units.start("crunch.service", "/bin/sleep 1000")
    units.start("holder.service", "/bin/sleep 1000", "[Unit]", "Wants=crunch.service")
    colod.start(CPU + be_units("crunch"))
    systemctl("stop", "crunch")
    until(lambda: show("crunch", "CPUWeight") == "[not set]")
    colod.post("reload")
    assert colod.group("etl")["jobs"] == []
    assert colod.group("etl")["notes"] == ["no running unit matches crunch.service"]
    again = units.start("crunch.service")
    until(lambda: kernel.effective_quota(again) <= 0.41)


@pytest.mark.guests(full=["v2"])
def test_a_slice_around_a_service_or_colod_is_never_be(colod, units):
    units.start("shop.service", "/bin/sleep 1000", "Slice=mixed.slice")
    colod.start(CPU + be_units("mixed.slice", "init.scope") + '[groups.web]\nqos = "LS"\nunits = "shop"\n')
    assert colod.group("etl")["jobs"] == []
    notes = " ".join(colod.group("etl")["notes"])
    assert "mixed.slice is left alone, because it holds group web's shop.service" in notes
    assert "init.scope is left alone" in notes


@pytest.mark.guests("debian13", full=["v2", "v1", "hybrid", "v2-6.12", "debian13-7", "old"])
def test_values_survive_systemd_reloads_and_ceilings_come_back(colod, units, guest):
    outside = units.start("outside.service", "/bin/sleep 1000")
    limits = 'cpu_limit = 1\nmemory_limit = "200M"\ntasks_limit = 50\npriority = "mid"\n'
    job = colod.start(CPU + be_units("outside") + limits).run("etl", SLEEP)
    top, own = colod.top("etl"), colod.group("etl")["cgroup"]

    def standing():
        return (
            kernel.is_idle(top),
            kernel.is_idle("/system.slice/outside.service"),
            kernel.read(own, "cpu.weight" if kernel.V2 else "cpu.shares"),
            kernel.memory_limit(own),
            kernel.read(own, "pids.max"),
        )

    resets = guest.system.suite != "trixie"  # that systemd leaves colod's ceiling as it is
    expected = (True, True, "10000" if kernel.V2 else "102400", 200 * MIB, "50")
    until(lambda: standing() == expected)
    for verb in ("daemon-reload", "daemon-reexec"):
        until(lambda: kernel.quota(top) <= 0.41 and kernel.effective_quota(outside) <= 0.41)
        colod.process.send_signal(signal.SIGSTOP)  # what holds now, holds without colod
        systemctl(verb)
        show("outside.service", "MainPID")  # answered only once systemd has applied the reload
        assert standing() == expected
        assert kernel.effective_quota(job.pid) <= 1
        assert kernel.quota(top) == math.inf or not resets
        colod.process.send_signal(signal.SIGCONT)
        ticks = colod.status()["ticks"]
        until(lambda ticks=ticks: colod.status()["ticks"] >= ticks + 2)  # one whole tick has passed
        if not resets:  # if that systemd does reset it, it may do so late, and colod then has a second
            settles(lambda: kernel.quota(top) <= 0.41, timeout=5, seconds=1)
        assert kernel.quota(top) <= 0.41
        assert kernel.effective_quota(outside) <= 0.41
    assert not resets or colod.status()["drift_repairs"]["cpu.max"] >= 2
    assert colod.run("etl", ["true"]).wait() == 0
