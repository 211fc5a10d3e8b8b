"""Capacity, load, the stream and managers, on this machine's kernel."""

import json
import os
import signal
import subprocess
import time

import pytest

from tests.support import kernel
from tests.support.colod import CPU_AND_EVICTION, SLEEP, SPIN, Colod, steady
from tests.support.stream import Stream
from tests.support.waiting import settles, until

NOBODY = 65534
CPU = min(os.sched_getaffinity(0))
BASE = f'[node]\ncpus = "{CPU}"\n[cpu]\nmode = "threshold"\n[groups.web]\nqos = "LS"\n'


@pytest.fixture
def colod():
    daemon = Colod('driver = "cgroupfs"\n', forced=CPU_AND_EVICTION)
    yield daemon
    print(daemon.close())


def ask(colod, route, user=NOBODY, **body):
    data = ["-d", json.dumps(body)] if body else []
    command = ["curl", "-s", "--unix-socket", colod.socket, *data, f"http://x/v1/{route}"]
    return json.loads(subprocess.run(command, user=user, capture_output=True, check=True).stdout)


@pytest.mark.full
def test_capacity_shrinks_with_load_grows_after_calm_and_its_forecast_survives_a_crash(colod):
    capacity = '[capacity]\ncpu_percent = 100\npeak_period = "1s"\nforecast_after = "2s"\ncalm = "{}"\n'
    config = BASE + '[load]\nwindow = "1s"\nmemory_low_percent = 100\nmemory_high_percent = 100\n' + capacity
    colod.start(config.format("1h"))
    assert colod.get("capacity")["mid_cpu"] is None or colod.status()["uptime"] > 4
    stream = Stream(colod)
    until(lambda: colod.get("capacity")["mid_cpu"] is not None, every=0.5)
    service = colod.run("web", ["taskset", "-c", str(CPU), *steady(0.8)])
    settles(
        lambda: (
            stream.lines("load")[-1]["verdict"] == "hot" and stream.lines("capacity")[-1]["batch_cpu"] < 0.3
        ),
        seconds=1,
    )
    settles(
        lambda: colod.get("load")["cpu"]["LS"]["now"] == pytest.approx(0.8, abs=0.2), every=0.5, seconds=1
    )
    settles(lambda: colod.get("capacity")["cpu"]["others_forecast"] > 0.75, every=0.5, seconds=1)
    colod.end(service)
    settles(lambda: stream.lines("load")[-1]["verdict"] == "idle", timeout=60, seconds=1)
    assert colod.get("capacity")["batch_cpu"] < 0.3  # the calm has not lasted yet
    load = colod.get("load")
    assert load["cpu"]["total"]["1m"]["peak"] > 0.7 > load["cpu"]["total"]["1m"]["mean"] - 0.3
    assert load["memory"]["total"]["now"] == load["memory"]["SYSTEM"]["now"] > 0

    colod.reload(config.format("1s").replace("[node]", "[node]\ncpu_factor = 3"))
    settles(lambda: 1.8 < stream.lines("capacity")[-1]["batch_cpu"] <= 3, timeout=60, seconds=1)
    assert colod.get("capacity")["cpu"]["total"] == 1 and "cores as 3" in colod.ctl("capacity").stdout
    assert "too little history" in colod.ctl("advise").stdout
    colod.reload(config.format("1s"))
    settles(lambda: 0.6 < stream.lines("capacity")[-1]["batch_cpu"] <= 1, timeout=60, seconds=1)
    until(lambda: stream.lines("heartbeat"))
    colod.kill()
    after = colod.start().get("capacity")
    assert after["forecast_history"] >= 3 and after["mid_cpu"] < 0.3
    assert 0 < after["mid_memory"] < after["batch_memory"]


@pytest.mark.full
def test_a_manager_registers_only_its_own_and_holds_up_an_eviction_only_so_long(colod):
    def config(manager="", group=""):
        return BASE + (
            '[evict]\nstarvation_window = "1s"\nstarvation_percent = 90\n[groups.plain]\nqos = "BE"\n'
            f'[groups.yarn]\nqos = "BE"\n{group}\n[groups.yarn.manager]\nuser = "nobody"\n{manager}\n'
        )

    def register(name, command=SLEEP):
        process = colod.spawn(command, user=NOBODY)
        return process, ask(colod, "jobs", group="yarn", pid=process.pid, name=name)["job"]

    def notice():
        return until(lambda: colod.get("manager?group=yarn")["notice"])

    def claim(**more):
        """Keeps trying, since an unanswered notice lapses."""
        return until(
            lambda: (
                (found := notice())
                and "error" not in ask(colod, "manager/claim", group="yarn", notice=found["id"], **more)
                and found
            )
        )

    def ended(count):
        return until(lambda: colod.events("evict.end")[count - 1 :])[0]["data"]

    colod.start(config('max_delay = "10min"'))
    stream = Stream(colod)
    family = colod.spawn(["sh", "-c", "sleep 1000 & echo $!; wait"], user=NOBODY, stdout=subprocess.PIPE)
    child, stranger = int(family.stdout.readline()), colod.spawn(SLEEP)
    for user, body, cause in (
        (NOBODY, {"pid": stranger.pid}, "does not run as nobody"),
        (NOBODY, {"pid": family.pid, "group": "plain"}, "has no manager"),
        (NOBODY, {"pid": family.pid, "name": "../x"}, "only letters, digits"),
        (NOBODY, {"pid": 2**22 + 1}, "no process"),
        (4711, {"pid": family.pid}, "not the manager"),
    ):
        assert cause in ask(colod, "jobs", user, **{"group": "yarn"} | body)["error"]
    assert "not the manager" in ask(colod, "manager/claim", 4711, group="yarn", notice=1)["error"]
    job = ask(colod, "jobs", group="yarn", pid=family.pid, name="first_1")
    assert ask(colod, "jobs", group="yarn", pid=family.pid, name="again") == job
    assert kernel.cgroup_of(child) == kernel.cgroup_of(family.pid) == job["cgroup"]
    assert ask(colod, "manager?group=yarn")["jobs"] == [
        {"job": job["job"], "name": "first_1", "last": False, "held": False}
    ]

    # The manager ends the job itself.
    colod.post("evictions", job=job["job"])
    assert claim()["exact"] and family.poll() is None
    os.killpg(family.pid, signal.SIGUSR1)
    assert ended(1)["by_manager"] and family.wait() == -signal.SIGUSR1
    kinds = ["evict.notice", "evict.start", "evict.end"]
    until(lambda: [line["event"]["kind"] for line in stream.lines("eviction")] == kinds)
    replay = Stream(colod, "after=0")
    until(lambda: len(replay.lines("eviction")) == 3)

    # It hands the notice back; it does not answer; it claims more time than it may have.
    for count, answer in enumerate((lambda: claim(seconds=0), notice, lambda: claim(seconds=3600)), 2):
        if count == 4:
            colod.reload(config('max_delay = "4s"'))
        process, name = register("slow")
        asked = time.monotonic()
        colod.post("evictions", job=name)
        answer()
        assert process.wait(60) == -signal.SIGTERM and not ended(count)["by_manager"]
    assert time.monotonic() - asked >= 4

    # Starved of CPU: the job that goes last is not named, and the manager may end another than the one that is.
    pinned = ["taskset", "-c", str(CPU), *SPIN]
    (master, master_job), *tasks = (register(name, pinned) for name in ("master", "one", "two"))
    assert ask(colod, "manager/order", group="yarn", last=[master_job, "gone"]) == {"last": [master_job]}
    colod.reload(config('kill_starved = false\nmax_delay = "10min"', 'on_starvation = "evict"'))
    named = claim()["job"]
    other, other_job = next(task for task in tasks if task[1] != named)
    colod.end(other)
    assert (ended(5)["job"], ended(5)["by_manager"]) == (other_job, True)
    assert claim(seconds=0)["job"] == named != master_job
    until(lambda: any("kill_starved" in event["message"] for event in colod.events("evict.kept")))
    assert len(colod.get("manager?group=yarn")["jobs"]) == 2 and master.poll() is None


def test_a_manager_can_freeze_and_kill_its_own_jobs_only_during_a_notice_that_it_has_claimed(colod):
    colod.start(BASE + '[groups.yarn]\nqos = "BE"\nmanager = { user = "nobody", max_delay = "10min" }\n')
    victim, other, nameless = (colod.spawn(SLEEP, user=NOBODY) for _ in range(3))
    jobs = {each: ask(colod, "jobs", group="yarn", pid=each.pid, name="a") for each in (victim, other)}
    jobs[nameless] = ask(colod, "jobs", group="yarn", pid=nameless.pid)
    events = kernel.directory("", jobs[other]["cgroup"]) / "cgroup.events"

    def act(process, action):
        return ask(colod, "manager/act", group="yarn", notice=notice, job=jobs[process]["job"], action=action)

    colod.post("evictions", job=jobs[victim]["job"])
    notice = until(lambda: colod.get("manager?group=yarn")["notice"])["id"]
    assert "is not claimed" in act(other, "kill")["error"]
    ask(colod, "manager/claim", group="yarn", notice=notice)
    assert act(nameless, "kill") == {"found": False} and act(other, "freeze") == {"found": True}
    until(lambda: "frozen 1" in events.read_text())
    act(victim, "kill")
    assert victim.wait(30) == -signal.SIGKILL
    until(lambda: "frozen 0" in events.read_text())
    assert "is not open" in act(other, "kill")["error"] and other.poll() is nameless.poll() is None
