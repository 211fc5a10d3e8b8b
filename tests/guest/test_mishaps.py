"""A full disk, a wrong date, a bus that goes away, and a purge that must not harm a unit."""

import json
import math
import os
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from pytest import approx

from colod.record.history.reader import Reader
from tests.support import disk, kernel
from tests.support.colod import CPU_ONLY, SLEEP
from tests.support.memory import HOG, PIPES, Hog
from tests.support.units import UNIT_DIR, show, systemctl
from tests.support.waiting import until

CPU = '[cpu]\nmode = "threshold"\n[probes]\nenabled = false\n'
GROUP = '[groups.etl]\nqos = "BE"\n'
MONTH = 30 * 86400


def held(pid):
    return kernel.effective_quota(pid) < math.inf


@pytest.mark.guests(full=["v2", "v1"])
def test_it_starts_and_stops_with_its_log_state_and_journal_on_a_full_disk(mounts, colod, units):
    small = Path("/mnt/small")
    mounts.enter_context(
        disk.prepared(f"mount --mkdir -t tmpfs -o size=512k none {small}", f"umount {small}")
    )
    colod.socket, colod.log, filler = f"{small}/colod.sock", small / "log", small / "filler"
    places = f'[daemon]\nsocket = "{colod.socket}"\nstate_dir = "{small}/state"\n'
    crunch = units.start("crunch.service", "/bin/sleep 1000")

    def fill():
        with suppress(OSError), filler.open("ab") as stream:
            stream.write(bytes(2**20))

    fill()
    colod.start(f'{places}{CPU_ONLY}{CPU}{GROUP}units = ["crunch"]\n')
    until(lambda: "undo journal" in colod.feature("cpu")["reason"])
    assert not (held(crunch) or kernel.leftovers(colod.prefix) or colod.log.read_text())
    assert colod.post("pause")["stored"] is False
    colod.post("resume")

    filler.unlink()
    until(lambda: held(crunch) and colod.feature("cpu")["state"] == "active")
    colod.post("reload")
    until(
        lambda: (
            "reloaded" in colod.log.read_text() and "reloaded" in (small / "state/events.jsonl").read_text()
        )
    )
    stored = list(map(json.loads, (small / "state/events.jsonl").read_text().split("\n")[:-1]))
    assert [event["id"] for event in stored] == list(range(1, len(stored) + 1))
    assert {"start", "pause", "resume"} < {event["kind"] for event in stored}

    fill()
    colod.kill()
    colod.start()
    assert colod.stop() == 0
    assert not (held(crunch) or kernel.leftovers(colod.prefix) or Path(f"{colod.socket}.journal").exists())
    assert show("crunch", "CPUWeight") == "[not set]"


@contextmanager
def date_moved(seconds):
    time.clock_settime(time.CLOCK_REALTIME, time.time() + seconds)
    try:
        yield
    finally:
        time.clock_settime(time.CLOCK_REALTIME, time.time() - seconds)


@pytest.mark.guests(full=["v2"])
def test_a_jump_of_the_date_changes_no_length_of_time_and_loses_no_record(colod):
    quick = '[history]\nstep = "1s"\n[capacity]\npeak_period = "1s"\nforecast_after = "1s"\n'
    began, job = time.monotonic(), colod.start(CPU_ONLY + CPU + quick + GROUP).run("etl", SLEEP)

    def recorded(stream, around=None):
        colod.get("history")
        reader, around = Reader(colod.folder / "state/history"), around or time.time()
        rows = list(reader.rows(stream, around - 3600, around + 3600))
        assert not reader.warnings()
        return rows

    def forecast_grows():
        known = colod.get("capacity")["forecast_history"]
        until(lambda: colod.get("capacity")["forecast_history"] > known, every=0.3)
        assert colod.get("capacity")["forecast_history"] <= time.monotonic() - began

    today, before = time.time(), until(lambda: recorded("figures"), every=0.5)
    colod.post("pause", seconds=3600)
    with date_moved(MONTH):
        until(lambda: colod.status()["paused_until"] == approx(time.time() + 3600, abs=300), every=0.3)
        assert not held(job.pid)
        forecast_grows()
        until(lambda: recorded("figures"), every=0.5)
        assert "pause" in [row.kind for row in recorded("events") + recorded("events", today)]
        assert recorded("figures", today)[: len(before)] == before
        colod.post("pause", seconds=3)
    with date_moved(-MONTH):
        until(lambda: held(job.pid))
        assert "time limit" in until(lambda: colod.events("resume"))[0]["message"]
        forecast_grows()
        until(lambda: "resume" in [row.kind for row in recorded("events")], every=0.5)
        colod.post("pause", seconds=3600)
        colod.kill()
    assert colod.start().status()["paused"]
    events = colod.events()
    assert [event["id"] for event in events] == list(range(1, len(events) + 1))
    assert [event["kind"] for event in events].count("start") == 2


@contextmanager
def no_bus():
    systemctl("stop", "dbus.socket", "dbus.service")
    try:
        yield
    finally:
        systemctl("start", "dbus.socket", "dbus.service")


@pytest.mark.guests(full=["v2"])
def test_units_are_followed_while_the_bus_is_away_and_afterwards(colod, units):
    units.define("work@.service", "/bin/sleep 1000", "CPUWeight=50")
    units.define("shop.service", "/bin/sleep 1000")
    units.install("store.service", "")
    (UNIT_DIR / "store.service").unlink()
    os.symlink("shop.service", UNIT_DIR / "store.service")
    systemctl("daemon-reload")
    units.start("shop.service")
    text = f'{CPU}[net]\nenabled = false\n[groups.web]\nqos = "LS"\nunits = ["store"]\n{GROUP}'
    first = units.start("work@1.service")
    colod.start(text + 'units = ["work@*"]\n')
    until(lambda: held(first))

    with no_bus():
        meanwhile = units.start("work@2.service")
        until(lambda: held(meanwhile) and "system bus" in colod.feature("cpu")["reason"])
        colod.reload(text + 'units = ["work@*", "new"]\n')  # a new name has every alias looked up again
        assert colod.group("web")["job_count"] == 1 and held(first)

    later = units.start("work@3.service")
    until(lambda: held(later) and {show(f"work@{n}", "CPUWeight") for n in (1, 2, 3)} == {"idle"})
    until(lambda: colod.feature("cpu")["state"] == "active")
    assert colod.run("etl", ["true"]).wait() == 0
    # No cgroup file shows this change, so only systemd's word of a reload makes colod look.
    systemctl("set-property", "--runtime", "shop", "MemoryAccounting=no")
    until(lambda: systemctl("daemon-reload") or show("shop", "MemoryAccounting") == "yes", every=2)

    with no_bus():
        assert colod.stop() == 1
        assert not any(map(held, (first, meanwhile, later)))
    until(lambda: colod.restore().returncode == 0, every=1)
    assert {kernel.read(kernel.cgroup_of(pid), "cpu.weight") for pid in (first, meanwhile, later)} == {"50"}
    assert not kernel.leftovers(colod.prefix)


@pytest.mark.guests(full=["v1"])
def test_a_cpuset_that_a_kill_left_empty_is_finished(colod):
    (kernel.mount("cpuset") / f"{colod.prefix}_be.slice").mkdir()
    job = colod.start(f'{CPU_ONLY}[cpu]\npolicy = "cpuset"\n{GROUP}').run("etl", SLEEP)
    assert kernel.cgroup_of(job.pid, "cpuset") == colod.top("etl")


@pytest.mark.guests(full=["v2", "v1"])
@pytest.mark.parametrize("driver", ["systemd", "cgroupfs"])
def test_a_purge_sends_a_job_back_only_if_its_old_cgroup_has_room(colod, units, driver):
    home, script = "/system.slice/small.service", colod.folder / "script"
    script.write_text(
        "exec 3>/dev/shm/small; rm /dev/shm/small; head -c 25M /dev/zero >&3\n"
        + "sleep 1000 &\n" * 3
        + "wait\n"
    )
    main = units.start("small.service", f"/bin/sh {script}", "MemoryMax=40M", "TasksMax=8")
    until(lambda: kernel.read(home, "pids.current") == "4")
    forker = ["sh", "-c", "read _; for n in 1 2 3 4; do sleep 1000 & done; echo; wait"]
    modest, fat, many = (colod.spawn(command, user=4711, **PIPES) for command in (SLEEP, HOG, forker))
    for job in (modest, fat, many):
        for mount in kernel.mounts():
            with suppress(FileNotFoundError):
                Path(f"{mount}{home}/cgroup.procs").write_text(str(job.pid))
    rules = 'match = [{ user = 4711 }]\ntake_from = ["*"]\ntasks_limit = 100\n'
    colod.start(f'[daemon]\ndriver = "{driver}"\n{CPU}[net]\nenabled = false\n{GROUP}{rules}')
    until(lambda: colod.group("etl")["job_count"] == 3)
    Hog(fat).do("hold", 20)
    Hog(many).do("fork")
    colod.stop()

    done = colod.restore("--all")
    assert done.returncode == 0, done.stderr
    assert [kernel.cgroup_of(job.pid, "memory") == home for job in (modest, fat, many)] == [
        True,
        False,
        False,
    ]
    assert all(map(kernel.alive, (main, modest.pid, fat.pid, many.pid)))
    assert not kernel.leftovers(colod.prefix)
