"""Which job goes and how, on real kernels."""

import json
import os
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from colod.ctl.client import call
from colod.errors import UsageError
from colod.paths import DEFAULT_SOCKET
from tests.guest.test_service import service  # noqa: F401
from tests.support import kernel, memory
from tests.support.colod import SLEEP
from tests.support.memory import Hog
from tests.support.units import show, systemctl
from tests.support.waiting import until

BASE = '[cpu]\nenabled = false\n[groups.web]\nqos = "LS"\n'
# Far from the kernel's own limits, so that only colod ends jobs.
MARKS = "[evict]\nlow_percent = 66\nhigh_percent = 70\ncritical_percent = 85\n"
STUBBORN = ["sh", "-c", "trap '' TERM; sleep 1000 & echo; wait"]


def be(name, *lines):
    return f'[groups.{name}]\nqos = "BE"\n' + "".join(f"{line}\n" for line in lines)


def ended(colod, count):
    return until(lambda: len(events := colod.events("evict.end")) >= count and [e["data"] for e in events])


def settle(colod, ticks=8):
    start = colod.status()["ticks"]
    until(lambda: colod.status()["ticks"] >= start + ticks, every=0.2)


@pytest.mark.guests("v2", full=["v1", "debian13", "debian13-7", "old"])
def test_jobs_go_one_at_a_time_in_order_and_only_if_that_helps(colod):
    groups = be("free", 'priority = "free"') + be("late", "evict_order = 5") + be("early")
    groups += be("mid", 'priority = "mid"') + be("kept", 'priority = "free"', "evict_exempt = true")
    colod.start(BASE + groups + MARKS + "observe = true\n")
    colod.run("web", SLEEP)
    tiny, unclaimed = colod.run("free", SLEEP), Hog.start(colod)
    jobs = {
        name: Hog.start(colod, name).tell("hold", 70) for name in ("kept", "mid", "late", "early", "free")
    }
    assert all(job.done() for job in jobs.values())
    held = 0

    def press(kind, count):
        """Pages that were freed a moment ago become available late, so one step may not reach the mark."""
        nonlocal held
        for _ in range(5):
            held += max(0, memory.beyond(28))
            unclaimed.do("hold", held)
            with suppress(AssertionError):
                return until(lambda: len(colod.events(kind)) >= count, timeout=8, every=0.2)
        pytest.fail(f"no {kind}: {colod.feature('evict')}, {colod.feature('memory')}")

    press("evict.would", 1)
    assert until(lambda: colod.events("evict.would"))[0]["data"]["group"] == "free"
    assert colod.feature("evict")["state"] == "observing"
    assert all(job.alive for job in jobs.values())

    colod.reload(BASE + groups + MARKS)
    for count, name in enumerate(("free", "early", "late", "mid"), 1):
        end = ended(colod, count)[-1]
        assert (end["group"], end["trigger"], end["sigterm_pids"]) == (name, "watermark", [jobs[name].pid])
        assert (
            end["memory"] > 70 * memory.MIB
            and end["available"] < 0.3 * end["usable"] < end["available_after"]
        )
        assert jobs.pop(name).process.wait() == -signal.SIGTERM
        settle(colod, 3)
        assert all(job.alive for job in jobs.values())
        press(*(("evict.start", count + 1) if name != "mid" else ("evict.spared", 1)))

    assert until(lambda: colod.events("evict.spared"))[-1]["data"]["cause"] == "system"
    unclaimed.do("hold", 0)
    junk = Path("/dev/shm/junk")
    try:
        subprocess.run(["mount", "-o", "remount,size=90%", "/dev/shm"], check=True)
        fill = f"fallocate -l {memory.beyond(20)}M {junk}; sleep 1000"
        filler = colod.run("early", ["sh", "-c", fill])
        until(lambda: colod.events("evict.spared")[-1]["data"]["cause"] == "tmpfs")
        status = colod.feature("evict")
        assert status["state"] == "degraded" and "tmpfs" in status["reason"]
    finally:
        junk.unlink(missing_ok=True)
        subprocess.run(["mount", "-o", "remount,size=50%", "/dev/shm"], check=True)
    assert (tiny.poll(), filler.poll(), jobs["kept"].alive, unclaimed.alive) == (None, None, True, True)
    assert len(colod.events("evict.start")) == 4
    stored = map(json.loads, (colod.folder / "state/events.jsonl").read_text().splitlines())
    assert sum(event["kind"] == "evict.end" for event in stored) == 4


@pytest.mark.guests(full=["v2", "v1"])
def test_a_slow_victim_is_waited_for_unless_memory_turns_critical(colod):
    colod.start(BASE + be("etl") + be("slow", 'priority = "free"', 'evict_grace = "1h"') + MARKS)
    web, other = Hog.start(colod, "web"), Hog.start(colod, "etl").do("hold", 80)
    victim = Hog.start(colod, "slow").do("trap").do("hold", 300)
    held = memory.beyond(27)
    web.do("hold", held)
    until(lambda: colod.feature("evict")["evicting"])
    colod.post("pause")
    assert not ended(colod, 1)[0]["ended"]
    colod.post("resume")
    until(lambda: colod.feature("evict")["evicting"])
    settle(colod)
    assert victim.alive and other.alive
    web.do("hold", held + memory.beyond(12))
    assert victim.process.wait(30) == -signal.SIGKILL
    assert ended(colod, 2)[1]["sigkill_pids"] == [victim.pid]
    settle(colod)
    assert other.alive and web.alive and len(colod.events("evict.start")) == 2


@pytest.mark.guests(full=["v2", "v1"])
def test_the_steps_of_an_eviction_by_hand(colod, units):
    notes = colod.folder / "notes"
    hook = ["/bin/sh", "-c", f'echo "$COLOD_GROUP $COLOD_TRIGGER $COLOD_REASON" >>{notes}']
    groups = be("etl", 'units = ["again"]') + be("fails", 'evict_hook = "/bin/false"')
    groups += be("hangs", 'evict_hook = "/bin/sleep 987"') + be("absent", 'evict_hook = "/no/such/hook"')
    main = units.start(
        "again.service", "/bin/sh -c \"trap '' TERM; sleep 1000\"", "Restart=always", "RestartSec=0"
    )
    colod.start(BASE + groups + f'[evict]\ngrace = "1s"\nhook_timeout = "2s"\nhook = {json.dumps(hook)}\n')

    command = colod.ctl_command("run", "--group", "etl", "--", *STUBBORN)
    run = colod.spawn(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    run.stdout.readline()
    reason = "$(touch /tmp/owned) `x`"
    done = colod.ctl("evict", str(run.pid), "--reason", reason)
    assert done.returncode == 0 and "was killed after 1 s of grace" in done.stdout
    assert (
        run.communicate(timeout=30)[1]
        == f"colodctl: this job was evicted: an administrator asked for it: {reason}\n"
    )
    end = ended(colod, 1)[-1]
    assert run.returncode == -signal.SIGKILL and end["seconds"] >= 1
    assert end["sigterm_count"] == end["sigkill_count"] == 2
    assert notes.read_text() == f"etl manual an administrator asked for it: {reason}\n"

    colod.post("evictions", job="again")
    assert ended(colod, 2)[-1]["stopped_by_systemd"]
    until(lambda: show("again.service", "ActiveState") in ("inactive", "failed"))
    assert not kernel.alive(main) and show("again.service", "NRestarts") == "0"

    for group, why in (("fails", "status 1"), ("absent", "No such file"), ("hangs", "killed after 2 s")):
        job, started = colod.run(group, SLEEP), time.monotonic()
        colod.post("evictions", job=str(job.pid))
        assert job.wait(30) == -signal.SIGTERM
        until(lambda why=why: why in colod.events("evict.hook")[-1]["message"])
    assert time.monotonic() - started >= 2
    until(lambda: subprocess.run(["pgrep", "-fx", "/bin/sleep 987"]).returncode == 1)

    web = colod.run("web", SLEEP)
    for target, cause in (
        (web.pid, "only BE is ever evicted"),
        (1, "no BE job"),
        ("nothing", "no BE job"),
    ):
        with pytest.raises(UsageError, match=cause):
            colod.post("evictions", job=str(target))
    assert web.poll() is None


@pytest.mark.full
@pytest.mark.guests("v2")
def test_a_stalled_service_costs_a_job_unless_its_own_limit_is_the_cause(colod, units):
    sensitive = '[evict]\nstall_percent = 1\nstall_window = "2s"\n[memory]\nstall_percent = 1\n'
    colod.start(BASE + 'units = ["boxed"]\n' + be("etl") + sensitive)
    job = Hog.start(colod, "etl").do("hold", memory.percent(45))
    with memory.sparse_file("boxed", 100) as boxed, memory.sparse_file("big", memory.percent(50)) as big:
        reader = f"/bin/sh -c 'while cat {boxed} >/dev/null; do :; done'"
        units.start("boxed.service", reader, "MemoryMax=20M")
        unclaimed = Hog.start(colod).do("loop", big)  # keeps the node short of free memory
        until(lambda: colod.group("web")["job_count"] == 1 and memory.meminfo("MemFree") < memory.percent(12))
        settle(colod, 20)
        assert job.alive and not colod.events("evict")
        colod.end(unclaimed.process)
        systemctl("stop", "boxed.service")

    with ExitStack() as stack:
        # Three readers outrun kswapd, and have to reclaim for themselves.
        files = [stack.enter_context(memory.sparse_file(f"own{n}", memory.percent(16))) for n in range(3)]
        readers = [Hog.start(colod, "web").tell("loop", file) for file in files]
        assert job.process.wait(40) == -signal.SIGTERM
        data = colod.events("evict.start")[0]["data"]
        assert (data["trigger"], data["service"]) == ("service_stall", "web")
        until(lambda: memory.cache(colod.top("web")) >= memory.percent(47))
        colod.end(*(reader.process for reader in readers))


@pytest.mark.guests(full=["v2"])
@pytest.mark.usefixtures("service")
def test_the_units_sandbox_allows_all_that_this_needs(colod, units):
    hook = '[evict]\nhook = "/bin/touch /run/colod/hooked"\n'
    Path("/etc/colod/colod.toml").write_text(
        BASE + 'units = ["shop"]\n' + be("etl", "match = [{ user = 4711 }]", 'take_from = ["*"]') + hook
    )
    shop, job = units.start("shop.service", "/bin/sleep 1000", "User=nobody"), colod.spawn(SLEEP, user=4711)
    systemctl("start", "colod")
    until(lambda: (memory.oom_score(shop), memory.oom_score(job.pid)) == (-200, 900))
    process = Path("/proc", show("colod", "MainPID"))
    until(lambda: "/proc/pressure/memory" in map(os.readlink, (process / "fd").iterdir()))
    assert int((process / "status").read_text().partition("VmLck:")[2].split()[0]) > 0
    call(DEFAULT_SOCKET, "POST", "/v1/evictions", {"job": str(job.pid)})
    assert job.wait(30) == -signal.SIGTERM and Path("/run/colod/hooked").exists()


@pytest.mark.guests(full=["v2", "v1"])
def test_a_job_that_is_killed_for_a_service_gets_the_cpu_time_to_free_its_memory(colod):
    config = '[groups.web]\nqos = "LS"\n' + be("etl") + MARKS + 'grace = "1s"\n[cpu]\nmode = "threshold"\n'
    colod.start(config + "threshold_percent = 100\n")
    web, victim = Hog.start(colod, "web"), Hog.start(colod, "etl").do("hold", 300)
    # Under this ceiling it begins to exit at once, and would take longer than colod waits.
    colod.reload(config + 'threshold_percent = 1\nmin_percent = "0.5%"\n')
    until(lambda: colod.feature("cpu")["ceiling"] == 0.01)
    web.do("hold", memory.beyond(27))
    assert ended(colod, 1)[0]["ended"] and not victim.alive
    assert [event["data"]["cause"] for event in colod.events("job.promote")] == ["eviction"]
    until(lambda: not colod.feature("jobs")["promoted"])
