"""Tenants' limits under both drivers, and hosts that are short of something."""

import math
import subprocess
import sys
from contextlib import suppress

import pytest

from colod.errors import ColodError
from tests.support import kernel
from tests.support.colod import CPU_ONLY, SLEEP, SPIN
from tests.support.waiting import settles, until

CPU = '[cpu]\nmode = "threshold"\n'
GROUP = '[groups.etl]\nqos = "BE"\n'


@pytest.mark.guests("v2", full=["v1", "hybrid"])
@pytest.mark.parametrize("driver", ["systemd", pytest.param("cgroupfs", marks=pytest.mark.full)])
@pytest.mark.full
def test_a_tenants_memory_and_task_limits_bind_and_go_with_the_config(colod, driver):
    base = f'[daemon]\ndriver = "{driver}"\n{CPU}{GROUP}'
    colod.start(base + 'memory_limit = "48MiB"\ntasks_limit = 8\n')
    own = colod.group("etl")["cgroup"]
    assert colod.run("etl", [sys.executable, "-S", "-c", "b'x' * 2**27"]).wait() in (-9, -15)
    forker = colod.run(
        "etl", ["sh", "-c", "for n in $(seq 20); do sleep 1000 & done"], stderr=subprocess.PIPE
    )
    assert b"fork" in forker.stderr.readline()
    assert int(kernel.read(own, "pids.current")) <= 8
    colod.end(forker)
    assert colod.feature("limits")["state"] == "active"

    job = colod.run("etl", SLEEP)
    until(lambda: kernel.effective_quota(job.pid) < math.inf)
    colod.reload(base)
    assert colod.run("etl", ["sh", "-c", "for n in $(seq 20); do sleep 1 & done; wait"]).wait() == 0
    assert colod.run("etl", [sys.executable, "-S", "-c", "b'x' * 2**27"]).wait() == 0
    colod.end(job)
    assert colod.stop() == 0
    assert kernel.leftovers(colod.prefix) == []


@pytest.mark.guests(full=["v2", "v1"])
def test_on_a_full_disk_protection_goes_on_and_nothing_unrecorded_changes(colod, units):
    disk = colod.folder / "run"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=512k", "tmpfs", disk], check=True)
    try:
        colod.start(
            f'[daemon]\nstate_dir = "{disk}/state"\n{CPU_ONLY}{CPU}threshold_percent = 95\n{GROUP}units = "late"'
        )
        job = colod.run("etl", SLEEP)
        settles(lambda: 0.5 < kernel.effective_quota(job.pid) < math.inf)
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(2**20))

        hogs = [colod.spawn(SPIN) for _ in range(2)]
        settles(lambda: kernel.effective_quota(job.pid) == pytest.approx(0.1))
        colod.end(*hogs)
        late = units.start("late.service", "/bin/sleep 1000")
        until(lambda: "undo journal" in colod.feature("cpu")["reason"])
        assert colod.feature("cpu")["state"] == "degraded"
        assert kernel.effective_quota(late) == math.inf
        with pytest.raises(ColodError, match="No space left"):
            colod.post("jobs", group="etl")

        (disk / "filler").unlink()
        until(lambda: kernel.effective_quota(late) < math.inf and colod.feature("cpu")["state"] == "active")
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(2**20))
        colod.kill()
        assert colod.restore().returncode == 0
        assert kernel.effective_quota(job.pid) == kernel.effective_quota(late) == math.inf
        colod.end(job)
        colod.restore()
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.guests(full=["v1"])
def test_a_controller_that_appears_later_is_used_without_a_restart(colod):
    mount = kernel.mount("cpuset")
    subprocess.run(["umount", mount], check=True)
    try:
        job = colod.start(f'{CPU}policy = "cpuset"\n{GROUP}').run("etl", SLEEP)
        assert colod.feature("cpu")["state"] == "degraded"
        assert "cpuset cgroup controller is not available" in colod.feature("cpu")["reason"]
        settles(lambda: kernel.effective_quota(job.pid) < math.inf)
    finally:
        subprocess.run(["mount", "-t", "cgroup", "-o", "cpuset", "cgroup", mount], check=True)
    until(lambda: colod.feature("cpu")["state"] == "active" and kernel.cgroup_of(job.pid, "cpuset") != "/")


@pytest.mark.guests(full=["v2"])
def test_without_root_it_says_so(colod):
    colod.configure(GROUP)
    done = subprocess.run(colod.command(), user=65534, capture_output=True, text=True)
    assert done.returncode == 1
    assert "needs root" in done.stderr
    assert subprocess.run(colod.command("--check"), user=65534).returncode == 0
