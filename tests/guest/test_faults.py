"""Faults that cut across features, or that no feature's own tests stage. docs/dev/faults.md lists them all."""

import math
import os
import signal
import subprocess
from pathlib import Path

import pytest

from colod.errors import ColodError
from tests.support import cores, disk, kernel, memory
from tests.support.colod import CPU_AND_EVICTION, CPU_ONLY, SLEEP
from tests.support.memory import Hog
from tests.support.units import show
from tests.support.waiting import settles, until

WEB = '[groups.web]\nqos = "LS"\nunits = ["shop"]\n'
BE = '[groups.etl]\nqos = "BE"\n'


@pytest.mark.guests(full=["v2", "v1"])
def test_every_way_of_letting_go_lifts_cpu_memory_and_disk_limits(colod, units, guest):
    drive, path = guest.spare_drive, "/system.slice/crunch.service"
    own = ("CPUQuota=150%", "CPUWeight=70", "MemoryMax=95%", f"IOReadIOPSMax={drive} 900")
    main = units.start("crunch.service", "/bin/sleep 1000", *own)
    units.start("shop.service", "/bin/sleep 1000")
    names = ("CPUWeight", "CPUQuotaPerSecUSec", "MemoryMax", "IOWeight")

    def state():
        limits = kernel.quota(path), memory.ceiling(path), disk.limit(path, drive, "riops")
        return (
            *limits,
            kernel.read(path, "cpu.idle"),
            memory.oom_score(main),
            [show(path[14:], n) for n in names],
        )

    def config(enabled=True, group=True):
        switch = f"enabled = {str(enabled).lower()}\n"
        text = f'[probes]\nenabled = false\n[net]\nenabled = false\n[cpu]\nmode = "threshold"\n{switch}'
        limit = f'io_limits = [{{ device = "{drive}", read_iops = 50 }}]\n'
        return f"{text}[memory]\n{switch}[io]\n{switch}{WEB}" + f'{BE}units = ["crunch"]\n{limit}' * group

    def crash():
        colod.kill()
        assert colod.restore().returncode == 0

    def is_back():
        assert state() == before
        return True

    before = state()
    for let_go in (
        lambda: colod.reload(config(enabled=False)),
        lambda: colod.reload(config(group=False)),
        colod.stop,
        crash,
    ):
        (colod.reload if colod.process and colod.process.poll() is None else colod.start)(config())
        settles(lambda: kernel.quota(path) <= 1.3 and disk.limit(path, drive, "riops") <= 50, seconds=1)
        settles(
            lambda: memory.ceiling(path) < memory.percent(89) and memory.oom_score(main) == 900, seconds=1
        )
        let_go()
        settles(is_back, seconds=1)


@pytest.mark.guests(full=["v2"])
def test_jobs_are_spared_when_the_services_hold_the_memory(colod):
    marks = "[evict]\nlow_percent = 66\nhigh_percent = 70\ncritical_percent = 90\n"
    colod.start(f'[cpu]\nenabled = false\n[groups.web]\nqos = "LS"\n{BE}{marks}')
    job, service = Hog.start(colod, "etl").do("hold", 4), Hog.start(colod, "web").do("hold", 0)
    service.do("hold", memory.beyond(20), 200)
    spared = until(lambda: colod.events("evict.spared"))[-1]
    assert spared["data"]["cause"] == "services" and "services" in spared["message"]
    assert job.alive and service.alive and not colod.events("evict.start")


@pytest.mark.guests(full=["v2", "v1"])
def test_an_eviction_never_signals_the_new_owner_of_a_pid(colod):
    colod.start(f'{CPU_AND_EVICTION}[evict]\ngrace = "5s"\n{BE}')
    script = "sleep 1000 & echo $!; trap '' TERM; wait; echo; exec sleep 1000"
    job = colod.run("etl", ["sh", "-c", script], stdout=subprocess.PIPE)
    first = int(job.stdout.readline())
    until(
        lambda: int(Path(f"/proc/{job.pid}/status").read_text().split("SigIgn:")[1].split()[0], 16) >> 14 & 1
    )
    colod.post("evictions", job=str(job.pid))
    job.stdout.readline()  # SIGTERM has ended the child

    def inherit():
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(first - 1))
        return (heir := colod.spawn(SLEEP)).pid == first and heir

    heir = until(inherit)
    assert job.wait(60) == -signal.SIGKILL
    end = until(lambda: colod.events("evict.end"))[0]["data"]
    assert first in end["sigterm_pids"] and end["sigkill_pids"] == [job.pid]
    assert heir.poll() is None


@pytest.mark.guests(full=["v2", "v1"])
def test_reserving_every_cpu_is_refused_and_losing_the_pool_empties_no_cpuset(colod):
    def config(cpus):
        return f'{CPU_ONLY}[probes]\nenabled = false\n{BE}[groups.db]\nqos = "LSE"\ncpus = {cpus}\n'

    colod.configure(config(2))
    done = subprocess.run(colod.command(), capture_output=True, text=True)
    assert done.returncode == 2 and "leaves no shared pool" in done.stderr
    assert kernel.leftovers(colod.prefix) == []

    colod.start(config("[0]"))
    db, job = colod.run("db", SLEEP).pid, colod.run("etl", SLEEP).pid

    def placed():
        assert (os.sched_getaffinity(db), os.sched_getaffinity(job)) == ({0}, {1}), colod.feature("cores")
        return True

    until(placed)
    with pytest.raises(ColodError, match="leaves no shared pool"):
        colod.reload(config(2))
    placed()
    with cores.offline(1):
        until(lambda: colod.feature("cores")["state"] == "degraded")
        until(lambda: kernel.read(colod.top("etl"), "cpuset.cpus") == "0")
        assert colod.run("etl", ["true"]).wait() == 0
    until(placed)
    assert kernel.effective_quota(db) == math.inf
