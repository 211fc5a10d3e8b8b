"""Jobs that do not fit in memory together, on real kernels. tests/unit/test_allowances.py has the rules' edges."""

import json
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import kernel, memory
from tests.support.memory import MIB, PIPES, Hog, scripted
from tests.support.waiting import holds, settles, until

pytestmark = pytest.mark.guests(full=["v2", "v1"])

CONFIG = '[cpu]\nenabled = false\n[groups.web]\nqos = "LS"\n[groups.etl]\nqos = "BE"\n[memory]\n'
IMPATIENT = CONFIG + 'max_stall = "4s"\nmax_hold = "12s"\n'


def share(fraction):
    """Of what is available, in MiB."""
    return int(memory.meminfo("MemAvailable") * fraction)


def statuses(jobs, seconds=120):
    return [job.wait(seconds) for job in jobs]


def listed(colod, state):
    return [job for job in colod.get("jobs?all=true")["jobs"] if job["state"] == state]


def frozen(job):
    if kernel.mount("freezer") and not kernel.V2:
        return kernel.read(kernel.cgroup_of(job.pid, "freezer"), "freezer.state") != "THAWED"
    return kernel.read(kernel.cgroup_of(job.pid), "cgroup.freeze") == "1"


def is_stopped(job):
    """Frozen, or throttled at a limit well below its size."""
    path = kernel.cgroup_of(job.pid, "memory")
    return frozen(job) or memory.ceiling(path) < memory.used(path) * 0.95


@contextmanager
def held_job(colod, *more):
    """One that cannot have its memory until an older job ends."""
    size = share(0.55)
    oldest = colod.run("etl", scripted(f"hold:{size}", "say", "spin"), **PIPES)
    oldest.stdout.readline()
    job = colod.run("etl", [*more, *scripted(f"hold:{size}:100", "sleep:1")])
    settles(lambda: listed(colod, "held") and is_stopped(job), seconds=1)
    yield oldest, job


@pytest.mark.guests("v2", full=["v1", "hybrid", "v2-6.12", "debian13", "debian13-7", "old"])
def test_jobs_that_do_not_fit_together_take_turns(colod):
    colod.start(CONFIG)
    command, kills = scripted(f"hold:{share(0.3)}:80", "sleep:3"), memory.oom_kills()
    assert statuses([colod.run("etl", command) for _ in range(6)]) == [0] * 6
    assert memory.oom_kills() == kills and not colod.events("evict")
    assert colod.events("memory.hold") and colod.events("memory.resume")
    until(lambda: len(listed(colod, "ended")) == 6)


@pytest.mark.guests(full=["v2"])
def test_without_colod_they_do_not(colod):
    command = scripted(f"hold:{share(0.3)}:80", "sleep:3")
    assert -signal.SIGKILL in statuses([colod.spawn(command) for _ in range(6)])


@pytest.mark.guests("v2", full=["v1"])
def test_a_job_that_fits_is_left_alone_and_so_is_its_neighbour(colod):
    colod.start(CONFIG)
    counter = colod.folder / "steps"
    colod.run("etl", scripted(f"pace:{counter}"))
    until(lambda: counter.read_text())
    large = Hog.start(colod, "etl").do("hold", 0)
    before, began = int(counter.read_text()), time.monotonic()
    large.do("hold", memory.beyond(7), 150)
    holds(lambda: large.alive and not is_stopped(large), seconds=3)
    assert (int(counter.read_text()) - before) / (time.monotonic() - began) > 3.5
    assert not colod.events("evict")


def test_a_pipeline_gets_the_last_room(colod):
    """The first waits for the second, which is over the usual room."""
    colod.start(IMPATIENT)
    Hog.start(colod, "web").do("hold", 0)
    first = colod.run("etl", scripted(f"hold:{share(0.4)}", "say", "hear"), **PIPES)
    first.stdout.readline()
    time.sleep(1)
    second = colod.run("etl", scripted(f"hold:{memory.beyond(9) - 6}:30", "say"), stdout=first.stdin)
    assert statuses([second, first]) == [0, 0] and not colod.events("evict")


def test_no_job_waits_for_ever_for_an_oldest_that_never_ends(colod):
    colod.start(IMPATIENT)
    with held_job(colod) as (oldest, job):
        (row,) = until(lambda: listed(colod, "held"))
        assert "there is no room" in row["reason"] and row["memory"] > 100 * MIB
        assert job.wait(60) < 0 and oldest.poll() is None
    assert [event["data"]["trigger"] for event in colod.events("evict.start")] == ["job_stall"]


def test_an_old_leaker_goes_rather_than_a_young_job(colod):
    colod.start(IMPATIENT)
    size, leaker = share(0.35), colod.run("etl", scripted("hold:100000:40"))
    until(lambda: memory.used(kernel.cgroup_of(leaker.pid, "memory")) > size * 2)
    young = colod.run("etl", scripted(f"hold:{size}:40", "sleep:1"))
    assert young.wait(90) == 0 and leaker.wait(60) < 0
    assert [event["data"]["pid"] for event in colod.events("evict.start")] == [leaker.pid]


def test_a_job_of_many_processes_loses_only_some_of_them(colod):
    colod.start(IMPATIENT)
    job = colod.run("etl", scripted(f"fork:4:4:{share(0.27)}:4"))
    assert job.wait(120) in (0, 1) and not colod.events("evict.start")
    # On v1 the kernel may be first.
    assert job.returncode == 0 or colod.events("memory.cap") or not kernel.V2


@pytest.mark.guests(full=["v2", "v1", "v2-6.12"])
@pytest.mark.parametrize("device", ["drive", "zram"])
def test_with_swap_jobs_make_way_for_a_service_and_come_back(colod, guest, device):
    if device == "zram":
        subprocess.run(["modprobe", "zram"], check=True)
        subprocess.run(["udevadm", "settle"], check=True)
        Path("/sys/block/zram0/reset").write_text("1")
        Path("/sys/block/zram0/disksize").write_text("1G")
    with memory.swap("/dev/zram0" if device == "zram" else guest.spare_drive, 768):
        colod.start(CONFIG + 'calm = "1s"\n')
        service, size = Hog.start(colod, "web").do("hold", 0), share(0.24)
        steps = f"hold:{size}", "say", *["work:0.02", "sleep:0.5"] * 50
        jobs = [colod.run("etl", scripted(*steps), **PIPES) for _ in range(3)]
        assert all(job.stdout.readline() for job in jobs)
        service.do("hold", memory.percent(40), 60)
        until(lambda: frozen(jobs[-1]) and memory.meminfo("MemAvailable") > memory.percent(8))
        assert not frozen(jobs[0]) and "in swap" in listed(colod, "held")[-1]["reason"]
        swapped = int(Path(f"/proc/{service.pid}/status").read_text().partition("VmSwap:")[2].split()[0])
        assert swapped < 8192 or not kernel.V2
        service.do("hold", 0)
        assert statuses(jobs) == [0] * 3 and not colod.events("evict.start")


def test_with_swap_a_job_may_be_larger_than_memory(colod, guest):
    with memory.swap(guest.spare_drive):
        colod.start(IMPATIENT)
        assert colod.run("etl", scripted(f"hold:{share(1.15)}:80", "sleep:1")).wait(120) == 0


@pytest.mark.guests("v1", full=["v2"])
@pytest.mark.parametrize(
    "how", ["kill", *(pytest.param(each, marks=pytest.mark.full) for each in ("stop", "pause"))]
)
def test_a_stop_or_a_crash_thaws_every_held_job(colod, how):
    colod.start(CONFIG)
    with held_job(colod) as (oldest, job):
        colod.process.send_signal(signal.SIGSTOP)
        colod.end(oldest)
        holds(lambda: is_stopped(job), seconds=0.5)
        colod.process.send_signal(signal.SIGCONT) if how != "kill" else None
        colod.post("pause") if how == "pause" else getattr(colod, how)()
        assert job.wait(60) == 0


def test_a_held_job_still_answers_signals(colod):
    colod.start(CONFIG)
    with held_job(colod, "sh", "-c", 'trap "exit 7" TERM; "$@" & wait', "sh") as (_, job):
        job.terminate()
        assert job.wait(10) == 7


@pytest.mark.guests("v2", full=["v1"])
def test_a_job_that_names_its_memory_waits_for_room(colod):
    colod.start(CONFIG)
    size = share(0.55)

    def run(mib, *steps):
        command = colod.ctl_command("run", "--group", "etl", "--memory", f"{mib}M", "--", *scripted(*steps))
        return colod.spawn(command, stderr=subprocess.PIPE, **PIPES)

    first = run(size, "say", "hear", f"hold:{size}")  # it has yet to take any
    first.stdout.readline()
    second, impossible = run(size, f"hold:{size}"), run(4096)
    assert b"waiting for" in second.stderr.readline()
    assert impossible.wait(60) == 2 and b"can never fit" in impossible.stderr.read()
    (row,) = [
        job for job in json.loads(colod.ctl("jobs", "--json").stdout)["jobs"] if job["state"] == "waiting"
    ]
    assert (row["pid"], row["memory_asked"]) == (second.pid, size * MIB)
    first.stdin.write(b"\n")
    assert statuses([first, second]) == [0, 0] and not colod.events("memory.hold")


def test_a_job_does_not_start_into_the_room_of_a_service_that_is_growing(colod):
    colod.start(CONFIG)
    grown, asked = share(0.35), share(0.35)
    service = colod.run("web", scripted("say", "hear", f"hold:{grown}", "say", "hear"), **PIPES)
    command = colod.ctl_command("run", "--group", "etl", "--memory", f"{asked}M", "--", "true")
    service.stdout.readline()
    service.stdin.write(b"\n")
    service.stdout.readline()
    time.sleep(1)
    job = colod.spawn(command, stderr=subprocess.PIPE)
    assert b"waiting for" in job.stderr.readline()
    # The service holds as much as before, but has stopped growing.
    assert job.wait(60) == 0 and service.poll() is None


def test_a_job_that_the_kernel_has_killed_runs_again_if_that_was_asked_for(colod):
    colod.start(CONFIG + '[groups.small]\nqos = "BE"\nmemory_limit = "64MiB"\nretry = 1\n')
    first_time = f'mkdir {colod.folder}/tried 2>/dev/null || exit 0; exec "$@"'
    command = "sh", "-c", first_time, "sh", *scripted("sleep:1", "hold:100:50")
    done = colod.ctl("run", "--group", "small", "--", *command, timeout=90)
    assert done.returncode == 0 and "OOM killer; it will run again (1 of 1)" in done.stderr
    until(lambda: [job["attempt"] for job in listed(colod, "killed")] == [1])
