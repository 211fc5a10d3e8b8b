"""Kernels and systemds that behave unlike Debian 12's."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from colod.ctl.client import call
from colod.paths import DEFAULT_SOCKET
from tests.guest.test_service import service  # noqa: F401
from tests.support import kernel, memory
from tests.support.colod import SLEEP, SPIN
from tests.support.memory import MIB, PIPES, Hog
from tests.support.units import UNIT_DIR, systemctl
from tests.support.waiting import settles, until

GROUPS = '[groups.web]\nqos = "LS"\n[groups.etl]\nqos = "BE"\n'
HUGE = "import mmap; pages = mmap.mmap(-1, 200 << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE | 0x40000); print(); input()"
COOKIE = """import ctypes, sys
found = ctypes.c_uint64()
assert ctypes.CDLL(None).prctl(62, 0, int(sys.argv[1]), 0, ctypes.byref(found)) == 0
print(found.value)"""


def low(pid):
    return int(kernel.read(kernel.cgroup_of(pid), "memory.low")) / MIB


@pytest.mark.full
@pytest.mark.guests("debian13", full=["v2", "v2-6.12", "debian13-7"])
def test_cache_that_a_service_keeps_reading_is_protected_and_what_it_only_wrote_is_not(colod):
    colod.start(GROUPS + '[groups.log]\nqos = "LS"\n[io]\nenabled = false\n')
    colod.run("etl", SLEEP)
    written = Path("/var/tmp/written")
    with memory.sparse_file("hot", 300) as file:
        try:
            write = memory.scripted(f"fill:{written}:150", "say", "hear")
            writer, reader = colod.run("log", write, **PIPES), Hog.start(colod, "web").do("cache", file)
            writer.stdout.readline()
            settles(lambda: low(reader.pid) >= 300 and low(writer.pid) < 120)
            assert 290 < colod.feature("memory")["protected_cache"] / MIB < 400
        finally:
            written.unlink()


@pytest.mark.guests(full=["debian13", "debian13-7"])
def test_huge_pages_that_are_charged_to_a_service_do_not_use_up_its_protection(colod):
    pool = Path("/proc/sys/vm/nr_hugepages")
    mounted = next(
        line for line in Path("/proc/mounts").read_text().splitlines() if " cgroup2 " in line
    ).split()[3]
    subprocess.run(["mount", "-o", "remount,memory_hugetlb_accounting", "/sys/fs/cgroup"], check=True)
    try:
        Path("/proc/sys/vm/drop_caches").write_text("3")
        pool.write_text("100")
        colod.start(GROUPS + 'memory_limit = "1G"\n[groups.db]\nqos = "LS"\nmemory_low = "100M"\n')
        colod.run("etl", SLEEP)
        database = colod.run("db", [sys.executable, "-uSc", HUGE], **PIPES)
        database.stdout.readline()
        assert memory.used(kernel.cgroup_of(database.pid)) > 200
        settles(lambda: low(database.pid) >= 295)
        colod.end(database)
    finally:
        pool.write_text("0")
        subprocess.run(
            ["mount", "--options-mode=ignore", "-o", f"remount,{mounted}", "/sys/fs/cgroup"], check=True
        )


@pytest.mark.guests(full=["v2-nopsi"])
def test_without_psi_status_says_so(colod):
    colod.start(GROUPS)
    until(lambda: colod.feature("memory")["state"] == "degraded")
    assert colod.feature("memory")["remedy"] == "boot with psi=1"


@pytest.mark.guests(full=["v2", "old"])
@pytest.mark.usefixtures("service")
@pytest.mark.parametrize("forbidden", ["pidfd_open pidfd_send_signal", "pidfd_send_signal"])
def test_an_eviction_signals_its_job_under_a_systemd_that_knows_no_pidfd(colod, forbidden):
    (UNIT_DIR / "colod.service.d").mkdir()
    (UNIT_DIR / "colod.service.d/old.conf").write_text(f"[Service]\nSystemCallFilter=~{forbidden}\n")
    Path("/etc/colod/colod.toml").write_text('[daemon]\ndriver = "cgroupfs"\n' + GROUPS)
    systemctl("daemon-reload")
    systemctl("start", "colod")
    job = colod.spawn(
        ["colodctl", "run", "--group", "etl", "--", "sh", "-c", "echo; exec sleep 1000"], **PIPES
    )
    job.stdout.readline()
    call(DEFAULT_SOCKET, "POST", "/v1/evictions", {"job": str(job.pid)})
    assert job.wait(30) == -signal.SIGTERM


@pytest.mark.guests(full=["v2-own"])
def test_batch_work_gets_a_cookie_only_on_request_and_loses_it_with_colod(colod):
    def cookie():
        return int(subprocess.check_output([sys.executable, "-Sc", COOKIE, str(job.pid)]))

    colod.start(GROUPS)
    job = colod.run("etl", SPIN)
    settles(lambda: colod.feature("cores")["smt"] == "cpuset" and not cookie())
    colod.reload(GROUPS + '[cores]\nsmt = "core_scheduling"\n')
    until(lambda: colod.feature("cores")["smt"] == "core_scheduling" and cookie())
    assert colod.stop() == 0 and not cookie()


@pytest.mark.guests(full=["v1-own", "v2-own"])
@pytest.mark.parametrize("observe", ["true", "false"])
def test_a_service_can_still_become_real_time(colod, units, observe):
    def may():
        return (
            subprocess.run(["systemd-run", "--quiet", "--wait", "chrt", "-f", "10", "true"]).returncode == 0
        )

    assert may()
    units.start("shop.service", "/bin/sleep 1000")
    groups = GROUPS.replace('"LS"', '"LS"\nunits = ["shop"]')
    colod.start(f"{groups}[cpu]\nobserve = {observe}\n")
    job = colod.run("etl", SLEEP)
    settles(may)
    if observe == "false":
        assert "sched_rt_runtime_us" in colod.feature("cpu")["remedy"]
        assert "sched_rt_runtime_us" in colod.ctl("doctor").stdout
        until(lambda: os.sched_getscheduler(job.pid) == os.SCHED_IDLE)


@pytest.mark.guests(full=["v1-own", "v2-own"])
def test_the_ceiling_works_once_the_kernel_checks_no_real_time_budgets(colod):
    sysctl = Path("/proc/sys/kernel/sched_rt_runtime_us")
    before = sysctl.read_text()
    colod.start(GROUPS + '[cpu]\nmode = "threshold"\n')
    sysctl.write_text("-1")
    try:
        until(lambda: colod.feature("cpu")["state"] == "active")
        job = colod.run("etl", SPIN)
        until(lambda: kernel.effective_quota(job.pid) < os.cpu_count())
        subprocess.run(["systemd-run", "--quiet", "--wait", "chrt", "-f", "10", "true"], check=True)
    finally:
        sysctl.write_text(before)
