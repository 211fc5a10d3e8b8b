"""Standing protection and BE's memory ceiling, on real kernels."""

import math
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import kernel, memory
from tests.support.colod import SLEEP
from tests.support.memory import MIB, Hog
from tests.support.units import show, systemctl
from tests.support.waiting import until

# The CPU ceiling would only make the hogs slow.
NO_CPU = "[cpu]\nenabled = false\n"
GROUPS = '[groups.web]\nqos = "LS"\n[groups.etl]\nqos = "BE"\n'


def config(*lines):
    return NO_CPU + GROUPS + "[memory]\n" + "\n".join(lines) + "\n"


def backstop():
    return pytest.approx(memory.percent(90), abs=2)


@pytest.mark.guests("v2", full=["v1"])
def test_standing_protection_holds_without_colod_and_is_undone(colod, units):
    shop = units.start("shop.service", "/bin/sleep 1000", "Slice=deep-down.slice")
    picky = units.start("picky.service", "/bin/sleep 1000", "OOMScoreAdjust=-700", "MemoryLow=300M")
    crunch = units.start("crunch.service", "/bin/sleep 1000", "OOMScoreAdjust=50", "MemoryMax=64M")
    colod.start(
        NO_CPU + '[groups.shop]\nqos = "LS"\nunits = ["shop"]\nmemory_min = "100M"\nmemory_low = "200M"\n'
        '[groups.picky]\nqos = "LS"\nunits = ["picky"]\nmemory_low = "50M"\n'
        '[groups.etl]\nqos = "BE"\nunits = ["crunch"]\nmemory_limit = "200M"\n'
        '[groups.spare]\nqos = "BE"\npriority = "free"\n'
    )
    job, free = colod.run("etl", SLEEP), colod.run("spare", SLEEP)
    top, own, place = colod.top("etl"), colod.group("etl")["cgroup"], "/system.slice/crunch.service"
    ancestry = ["/deep.slice", "/deep.slice/deep-down.slice", kernel.cgroup_of(shop)]

    def protection(path):
        return [int(kernel.read(path, name)) // MIB for name in ("memory.min", "memory.low")]

    def check_standing():
        assert kernel.memory_limit(top) / MIB == pytest.approx(memory.percent(90) - 100, abs=2)
        assert (kernel.memory_limit(own), kernel.memory_limit(place)) == (200 * MIB, 64 * MIB)
        if kernel.V2:
            assert [protection(path) for path in ancestry] == [[100, 200]] * 3
            assert protection("/system.slice/picky.service") == [0, 300]

    assert [memory.oom_score(pid) for pid in (picky, shop, crunch, job.pid, free.pid)] == [
        -700,
        -200,
        50,
        900,
        1000,
    ]
    until(lambda: colod.feature("memory")["ceiling"] and memory.ceiling(top) < memory.percent(90) - 102)
    status, gap = colod.feature("memory"), "each unit or container in place" if kernel.V2 else "cgroup v1"
    assert status["state"] == "degraded" and gap in status["reason"], status
    if kernel.V2:
        assert kernel.read(place, "memory.oom.group") == "0"  # that is for its OOMPolicy= to say
        assert protection(own)[1] > protection(colod.group("spare")["cgroup"])[1] == 0

    colod.process.send_signal(signal.SIGSTOP)
    systemctl("daemon-reload")
    show("shop.service", "MainPID")  # answered only once systemd has applied the reload
    check_standing()
    colod.process.send_signal(signal.SIGCONT)
    until(lambda: memory.ceiling(top) < memory.percent(90) - 102)

    colod.kill()
    assert colod.restore().returncode == 0
    assert [memory.oom_score(pid) for pid in (picky, shop, crunch, job.pid)] == [-700, 0, 50, 900]
    assert memory.ceiling(top) == pytest.approx(memory.percent(90) - 100, abs=2)
    assert memory.ceiling(place) == 64
    if kernel.V2:
        assert [protection(path) for path in ancestry] == [[0, 0]] * 3
        assert protection("/system.slice/picky.service") == [0, 300]
        assert kernel.read(place, "memory.oom.group") == "0"


@pytest.mark.guests("v1", full=["v2"])
@pytest.mark.parametrize("driver", ["systemd", pytest.param("cgroupfs", marks=pytest.mark.full)])
def test_a_missed_tick_costs_a_job_and_never_the_service(colod, driver):
    more = f'[groups.small]\nqos = "BE"\nmemory_limit = "40M"\n[daemon]\ndriver = "{driver}"\n'
    colod.start(config('strategy = "none"', "backstop_percent = 15") + more)
    service = Hog.start(colod, "web").do("hold", memory.percent(50))

    def hog(group):
        return Hog.start(colod, group).do("hold", 0)

    # Its group's limit is tighter than the backstop.
    assert hog("small").tell("hold", 80).process.wait(30) == -signal.SIGKILL

    greedy = hog("etl")
    colod.process.send_signal(signal.SIGSTOP)
    assert greedy.tell("hold", memory.percent(20)).process.wait(30) == -signal.SIGKILL
    colod.process.send_signal(signal.SIGCONT)

    small = hog("small")
    Path("/proc/sysrq-trigger").write_text("f")  # the kernel picks a victim as if the node were full
    assert small.process.wait(30) == -signal.SIGKILL
    assert service.do("hold", 0).alive

    job = colod.run("etl", SLEEP)
    colod.reload(config("enabled = false") + more)
    if kernel.V2 or driver == "systemd":
        until(lambda: memory.ceiling(colod.top("etl")) == math.inf)
    else:
        assert colod.prefix not in kernel.cgroup_of(job.pid, "memory")
    assert (memory.oom_score(job.pid), memory.oom_score(service.pid)) == (0, 0)


@pytest.mark.guests("v2", full=["v1"])
@pytest.mark.parametrize("strategy", ["fssr", pytest.param("dynlevel", marks=pytest.mark.full)])
def test_the_ceiling_follows_a_service_and_takes_only_bes_cache(colod, strategy):
    colod.start(config(f'strategy = "{strategy}"', 'calm = "1s"', "recover_percent = 15"))
    service, job, top = Hog.start(colod, "web"), Hog.start(colod, "etl"), colod.top("etl")
    service.do("hold", 0), job.do("hold", 0)
    kills = memory.oom_kills()
    job.do("hold", int(0.8 * memory.meminfo("MemAvailable")), 200).do("hold", 0)

    with memory.sparse_file("hot", 100) as hot, memory.sparse_file("flood", 4096) as flood:
        service.do("cache", hot)
        job.do("loop", flood)
        until(lambda: memory.cache(top) > memory.percent(35) and memory.ceiling(top) < memory.percent(75))
        before = memory.ceiling(top)
        service.do("hold", memory.percent(35), 150)
        until(lambda: memory.used(top) < before - memory.percent(20))
        assert memory.ceiling(top) < before - memory.percent(20)
        assert memory.cache(service.cgroup) >= (99 if kernel.V2 else 80)
        for path in (service.cgroup, colod.top("web")) if kernel.V2 else ():
            until(lambda path=path: int(kernel.read(path, "memory.low")) / MIB > memory.percent(35) + 100)
        service.do("hold", 0)
        until(lambda: memory.ceiling(top) > before - memory.percent(10))

        colod.post("pause")
        until(lambda: memory.ceiling(top) == backstop())
        colod.post("resume")
        until(lambda: memory.ceiling(top) < memory.percent(80))
        assert job.alive and memory.oom_kills() == kills and not colod.events("evict")
        assert {event["kind"] for event in colod.events("memory")} >= {"memory.cut", "memory.raise"}
        colod.stop()
        assert memory.ceiling(top) == backstop()
        colod.end(job.process)


@pytest.mark.guests(full=["v2"])
def test_a_stalled_job_is_evicted_or_else_released_in_time(colod):
    settings = ("reserve_percent = 60", 'max_stall = "4s"')
    kept = '[groups.kept]\nqos = "BE"\nevict_exempt = true\n'
    colod.start(config(*settings) + kept)
    colod.run("web", SLEEP)
    bystander, leak = Hog.start(colod, "etl").do("hold", 4), Hog.start(colod, "etl").do("hold", 0)
    until(lambda: memory.ceiling(colod.top("etl")) < memory.percent(40))
    assert not leak.tell("hold", memory.percent(50), 100).done()
    (event,) = colod.events("evict.start")
    assert (event["data"]["trigger"], leak.process.wait()) == ("job_stall", -signal.SIGTERM)
    assert event["data"]["service"] == "web"
    assert bystander.alive and not colod.events("memory.release")

    until(lambda: colod.feature("memory")["stalled_for"] == 0)  # or the next stall counts as part of this one
    Hog.start(colod, "kept").do("hold", memory.percent(50), 100)
    assert colod.events("memory.release")
    assert colod.events("evict.spared")[-1]["data"]["cause"] == "exempt"
    assert bystander.alive


@pytest.mark.guests(full=["v1"])
def test_on_v1_a_leak_goes_before_it_takes_a_services_cache(colod):
    colod.start(config())
    service = Hog.start(colod, "web").do("hold", 0)
    with memory.sparse_file("hot", 250) as hot:
        service.do("cache", hot)
        leak = colod.run("etl", memory.scripted("hear", "hold:100000:40"), **memory.PIPES)
        until(lambda: (colod.feature("memory")["protected_cache"] or 0) > 240 * MIB)
        leak.stdin.write(b"\n")
        assert leak.wait(90) == -signal.SIGTERM
        assert [event["data"]["trigger"] for event in colod.events("evict.start")] in (
            ["overrun"],
            ["job_stall"],
        )
        assert memory.cache(service.cgroup) >= 240


@pytest.mark.full
@pytest.mark.guests("v2", "v2-6.12")
def test_cold_cache_is_reclaimed_early_and_a_units_ceiling_is_shared(colod, units):
    Path("/proc/sys/vm/drop_caches").write_text("3")
    colod.start(NO_CPU + '[groups.etl]\nqos = "BE"\nunits = ["crunch"]\n')
    job, top, place = Hog.start(colod, "etl"), colod.top("etl"), "/system.slice/crunch.service"
    with memory.sparse_file("cold", 200) as cold:
        colod.run("etl", ["cat", cold], stdout=subprocess.DEVNULL).wait()
        assert memory.cache(top) >= 200
        with memory.sparse_file("others", memory.meminfo("MemFree") - memory.percent(9)) as others:
            subprocess.run(["cat", others], stdout=subprocess.DEVNULL)
            until(lambda: memory.cache(top) < 170 and memory.meminfo("MemFree") > memory.percent(13))
    assert job.alive and "\nhigh 0\n" in kernel.read(top, "memory.events")  # it was not the ceiling's doing
    units.start("crunch.service", "/bin/sleep 1000")

    def shared():
        total = pytest.approx(colod.feature("memory")["ceiling"] / MIB, abs=10)
        return memory.ceiling(place) + memory.ceiling(top) == total

    until(shared)


@pytest.mark.guests(full=["v2"])
def test_marks_refer_to_memory_outside_huge_pages(colod):
    pool = Path("/proc/sys/vm/nr_hugepages")
    Path("/proc/sys/vm/drop_caches").write_text("3")
    pool.write_text(str(memory.percent(55) // 2))
    try:
        usable = memory.percent(100) - memory.meminfo("Hugetlb")
        assert usable < memory.percent(60)
        colod.start(config() + "[evict]\nlow_percent = 72\nhigh_percent = 75\n")
        colod.run("web", SLEEP)
        job = Hog.start(colod, "etl").do("hold", 0)
        job.do("hold", memory.meminfo("MemAvailable") - int(usable * 0.33))
        assert memory.meminfo("MemAvailable") < memory.percent(25)  # over the mark, if huge pages counted
        assert colod.feature("memory")["usable"] // MIB == pytest.approx(usable, abs=2)
        assert kernel.memory_limit(colod.top("etl")) / MIB <= usable * 0.9 + 2
        ticks = colod.status()["ticks"]
        until(lambda: colod.status()["ticks"] > ticks + 5)
        assert job.alive and not colod.events("evict")
        Hog.start(colod).do("hold", memory.meminfo("MemAvailable") - int(usable * 0.2))
        assert job.process.wait(30) == -signal.SIGTERM
    finally:
        pool.write_text("0")


@pytest.mark.guests(full=["v2"])
def test_cutting_stops_when_be_refaults_and_swap_takes_be_rather_than_a_service(colod, guest):
    colod.start(config('strategy = "dynlevel"', "soft_percent = 90", "reclaim_percent = 89"))
    job, top = Hog.start(colod, "etl"), colod.top("etl")
    until(lambda: colod.feature("memory")["level"] == "reclaim" and memory.ceiling(top) < 60)
    with memory.sparse_file("set", 120) as working_set:
        job.do("loop", working_set)
        until(lambda: memory.cache(top) >= 119 and memory.ceiling(top) > 300)
        assert memory.stat(top, "workingset_refault_file") > 0
        assert colod.feature("memory")["level"] == "reclaim"
        colod.end(job.process)

    with memory.swap(guest.spare_drive):
        colod.reload(config("reserve_percent = 35"))
        service, job = Hog.start(colod, "web"), Hog.start(colod, "etl").do("hold", memory.percent(30))
        service.do("hold", memory.percent(30), 100)
        until(lambda: int(kernel.read(top, "memory.swap.current")) > 50 * MIB)
        assert kernel.read(service.cgroup, "memory.swap.current") == "0"
        assert job.alive and not colod.events("evict")
        colod.end(job.process, service.process)
