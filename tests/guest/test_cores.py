"""Reserved cores, SMT and NUMA on two sockets: node 0 has the cores [0 1] [2 3], and node 1 [4 5] [6 7]."""

import json
import os
import signal
import subprocess
from os import sched_getaffinity as cpus_of
from pathlib import Path

import pytest

from colod.ctl.topology import draw
from colod.errors import ColodError
from tests.support import cores, kernel
from tests.support.colod import SLEEP, SPIN
from tests.support.memory import PIPES, Hog
from tests.support.units import show, systemctl
from tests.support.waiting import settles, until

ALL, NODE_0, NODE_1 = set(range(8)), {0, 1, 2, 3}, {4, 5, 6, 7}
BASE = "".join(f"[{table}]\nenabled = false\n" for table in ("probes", "evict", "io", "net")) + (
    '[memory]\nstrategy = "none"\n[groups.web]\nqos = "LS"\n[groups.etl]\nqos = "BE"\n'
)
IDLER = "/bin/sleep 1000"


def config(
    more="", driver="systemd", cpu="threshold_percent = 100", cores='smt = "off"\nnuma = false', **groups
):
    """Each group is given as its class, its `cpus`, and further lines."""
    tables = "".join(
        "\n".join([f"[groups.{name}]", f'qos = "{qos}"', f"cpus = {cpus!r}", *lines, ""])
        for name, (qos, cpus, *lines) in groups.items()
    )
    return (
        f'{BASE}{more}\n[daemon]\ndriver = "{driver}"\n[cpu]\nmode = "threshold"\n{cpu}\n'
        f'[cores]\nquiet_for = "0.5s"\n{cores}\n{tables}'
    )


def has(pid, cpus, wait=settles):
    def check():
        assert cpus_of(pid) == cpus
        return True

    wait(check)


def is_in_state(colod, state, word=""):
    def check():
        found = colod.feature("cores")
        assert found["state"] == state and word in found["reason"], found
        return True

    until(check)


def alone(cpus, *pids):
    """Waits until no other process may run on these CPUs."""

    def check():
        assert {
            key: mask for key, mask in cores.affinities().items() if mask & cpus and key[0] not in pids
        } == {}
        return True

    settles(check)


def lies_on(node, hog, mib):
    def check():
        pages = cores.anonymous_mib(hog.pid)
        assert pages[node] >= mib and pages[1 - node] < 1, pages
        return True

    settles(check)


@pytest.fixture(autouse=True)
def explained(colod, units):
    yield
    if colod.answers():
        print(colod.feature("cores"), colod.status()["problems"])
        print(*(event["message"] for event in colod.events("cores")[-15:]), sep="\n")


@pytest.fixture
def as_it_was():
    """Call what it returns to note every affinity, and what that returns to check them."""

    def note():
        before = cores.affinities() | cores.affinities(kernel_threads=True) | cores.kernel_masks()

        def check(**born_pinned):
            users = cores.affinities()
            now = users | cores.affinities(kernel_threads=True) | cores.kernel_masks()
            assert {
                key: (before[key], now[key]) for key in before if now.get(key, before[key]) != before[key]
            } == {}
            narrow = {
                key[0]: mask
                for key, mask in users.items()
                if key not in before and len(mask) < os.cpu_count()
            }
            assert narrow == dict(born_pinned.values()), users

        return check

    return note


@pytest.mark.guests(full=["v2-big", "v1-big"])
def test_reservations_hold_through_hotplug_and_reload_and_leave_no_trace(colod, units, as_it_was):
    narrow = colod.spawn(["taskset", "-c", "1", *SLEEP]).pid
    forker = colod.spawn(["taskset", "-c", "0,7", "sh", "-c", "read x; sleep 1000 & echo $!; wait"], **PIPES)
    has(narrow, {1})
    has(forker.pid, {0, 7})
    check, unreserved = as_it_was(), cores.kernel_masks()

    colod.start(config(db=("LSE", 2), cache=("LSR", 1)))
    db, web, job = Hog.start(colod, "db"), colod.run("web", SLEEP).pid, colod.run("etl", SLEEP).pid
    db.do("hold", 16)
    assert (cpus_of(db.pid), cpus_of(web)) == ({6, 7}, NODE_0)
    assert cores.ran_on(db.pid) in (6, 7)
    lies_on(1, db, 16)
    alone({4, 5, 6, 7}, db.pid, job)
    has(narrow, {1})
    has(forker.pid, {0})
    forker.stdin.write(b"\n")
    child = int(forker.stdout.readline())
    has(units.start("late.service", IDLER, "Slice=late.slice"), NODE_0)
    movable = {key: mask for key, mask in cores.affinities(True).items() if key[2] in ("kswapd1", "kthreadd")}
    assert sorted(map(len, movable.values())) == [2, 6] and not set().union(*movable.values()) & {6, 7}
    moved = {name: mask for name, mask in cores.kernel_masks().items() if mask != unreserved[name]}
    assert moved.pop("/sys/devices/virtual/workqueue/cpumask") == ALL - {6, 7}
    assert moved and all(mask == unreserved[name] - {6, 7} for name, mask in moved.items())

    has(job, NODE_0 | {4, 5})
    busy = colod.run("cache", SPIN)
    has(job, NODE_0)
    assert cpus_of(busy.pid) == {4, 5} and cores.ran_on(busy.pid) in (4, 5)
    assert colod.events("cores.recall")[-1]["data"]["used"] >= 0.2
    colod.end(busy)
    has(job, NODE_0 | {4, 5})
    is_in_state(colod, "active", "CPUs 4-7 are reserved")

    os.sched_setaffinity(db.pid, {7})
    with pytest.raises(ColodError, match=r"4 \(db, which asks for 3\) \+ 4 \(cache.* of 8 CPUs"):
        colod.reload(config(db=("LSE", 3), cache=("LSR", 3)))
    colod.reload(config(db=("LSE", 2), cache=("LSR", 2)))
    assert cpus_of(db.pid) == {7}

    with cores.offline(6, 7):
        has(db.pid, {2, 3})
        lies_on(0, db, 16)
        alone({2, 3}, db.pid)
        has(web, {0, 1})
        has(narrow, {1})
        is_in_state(colod, "active", "CPUs 2-5 are reserved")
    has(web, {0, 1, 6, 7})
    has(forker.pid, {0, 7})
    has(1, {0, 1, 6, 7})
    assert cores.ran_on(db.do("hold", 16).pid) in (2, 3)

    drawn = draw(colod.get("topology"))
    print(*drawn, sep="\n")
    assert "    [2 3]  db (LSE)" in drawn and any(line.startswith("    [4 5]  cache (LSR)") for line in drawn)

    assert colod.stop() == 0
    check(db=(db.pid, {7}), child=(child, {0, 7}))
    assert "Mems_allowed_list:\t0-1" in Path(f"/proc/{db.pid}/status").read_text()
    assert show("system.slice", "AllowedCPUs") == ""
    assert not kernel.directory("cpuset", f"{colod.prefix}_system").exists()
    assert json.loads((colod.folder / "state/placement.json").read_text())["groups"]["db"]["cpus"] == [2, 3]


@pytest.mark.full
@pytest.mark.guests("v1", full=["v2"])
def test_without_systemd_a_placement_and_the_originals_outlive_a_kill(colod, as_it_was):
    pinned = colod.spawn(["taskset", "-c", "0", *SLEEP]).pid
    has(pinned, {0})
    check = as_it_was()
    colod.start(config(driver="cgroupfs", db=("LSE", "0-0")))
    db = colod.run("db", SLEEP).pid
    alone({0}, db)
    colod.kill()
    colod.start(config(driver="cgroupfs", db=("LSE", 1)))  # placed anew, it would get CPU 1
    assert (cpus_of(db), cpus_of(pinned)) == ({0}, {1})
    colod.kill()
    assert colod.restore().returncode == 0
    check()


@pytest.mark.guests(full=["v2", "v1"])
def test_a_unit_outside_its_slice_is_degraded_until_it_restarts_with_the_drop_in(colod, units, as_it_was):
    store, crunch = units.start("store.service", IDLER), units.start("crunch.service", IDLER)
    units.define("nightly.service", IDLER)
    check, nightly = as_it_was(), '[groups.batch]\nqos = "BE"\nunits = ["crunch", "nightly"]\n'
    colod.start(config(nightly, db=("LSE", 1, 'units = "store"')))
    is_in_state(colod, "degraded", "store.service runs outside")
    has(store, {0})

    done = colod.ctl("drop-ins", "--install")
    assert "systemctl restart crunch.service store.service" in done.stdout, done
    assert [int(show(name, "MainPID")) for name in ("store", "crunch")] == [store, crunch]
    assert kernel.read("/system.slice/crunch.service", "cpu.idle") == "1"
    systemctl("daemon-reload")
    systemctl("restart", "store", "crunch", "nightly")
    has(store := int(show("store", "MainPID")), {1})
    alone({1}, store)
    for name in ("crunch", "nightly"):
        assert kernel.cgroup_of(int(show(name, "MainPID"))).startswith(colod.group("batch")["cgroup"])
    is_in_state(colod, "active")
    until(lambda: colod.get("drop-ins") == {"units": [], "kept": []})

    assert colod.ctl("drop-ins", "--remove").returncode == 0
    assert not list(Path("/etc/systemd/system").glob("*/90-colod*"))
    colod.reload(config(nightly, db=("LSE", 1), cores="enabled = false"))
    until(lambda: check() or True)


@pytest.mark.guests(full=["v2", "v1"])
def test_a_service_that_loses_its_own_cpus_is_named_and_capacity_leaves_lse_cores_out(colod, units):
    if kernel.V2:
        path, pid = "/system.slice/theirs.service", units.start("theirs.service", IDLER, "AllowedCPUs=1")
    else:
        pid = colod.spawn(SLEEP).pid
        for path, cpus in (("/theirs", "0-1"), ("/theirs/box", "1")):
            kernel.directory("cpuset", path).mkdir()
            kernel.write(path, "cpuset.mems", "0")
            kernel.write(path, "cpuset.cpus", cpus)
        (kernel.directory("cpuset", path) / "tasks").write_text(str(pid))
    try:
        colod.start(config("[capacity]\ncpu_percent = 100", db=("LSE", "1-1")))
        has(pid, {0})
        is_in_state(colod, "degraded", f"{path} runs on CPUs 0, because its own (1) are reserved")
        assert colod.get("capacity")["cpu"]["others_used"] >= 1
        colod.reload(config(db=("LSE", "0-0")))
        has(pid, {1})
        is_in_state(colod, "active")
        assert colod.stop() == 0
    finally:
        if not kernel.V2:
            (kernel.mount("cpuset") / "tasks").write_text(str(pid))
            subprocess.run(["rmdir", "theirs/box", "theirs"], cwd=kernel.mount("cpuset"), check=True)


@pytest.mark.guests(full=["v2-big"])
def test_an_lsr_process_keeps_its_pinning_while_be_is_resized_a_hundred_times(colod):
    text = config(db=("LSR", 2), cores='quiet_percent = 0\nsmt = "off"\nnuma = false')
    colod.start(text.replace("[daemon]", '[daemon]\ntick = "50ms"'))
    service, job = colod.run("db", ["taskset", "-c", "7", *SLEEP]).pid, colod.run("etl", SLEEP).pid
    has(service, {7})
    for _ in range(50):
        has(job, ALL - {6, 7}, wait=until)
        colod.post("pause")
        has(job, ALL, wait=until)
        colod.post("resume")
    assert cpus_of(service) == {7}


@pytest.mark.guests(full=["v2-big", "v1-big"])
def test_named_cpus_narrow_an_admins_cpuset_and_degrade_while_one_is_offline(colod, units):
    if kernel.V2:
        units.install("theirs.slice", "[Slice]\nAllowedCPUs=4-7\n")
        pid = units.start("theirs.service", IDLER, "Slice=theirs.slice")
    else:
        pid = colod.spawn(SLEEP).pid
        for path in ("/theirs", "/theirs/box"):
            kernel.directory("cpuset", path).mkdir()
            kernel.write(path, "cpuset.mems", "0")
            kernel.write(path, "cpuset.cpus", "4-7")
        (kernel.directory("cpuset", path) / "tasks").write_text(str(pid))
    try:
        db = colod.start(config(db=("LSE", "4-7"))).run("db", SLEEP).pid
        is_in_state(colod, "degraded", "may still run on the reserved CPUs 4-7")
        colod.reload(config(db=("LSE", "4-5")))
        has(pid, {6, 7})
        with cores.offline(5, 7):
            is_in_state(colod, "degraded", "db has 1 of the 2 CPUs")
            has(db, {4})
            has(pid, {6})
        has(db, {4, 5})
        has(pid, {6, 7})
        is_in_state(colod, "active")
        assert colod.stop() == 0
        assert cpus_of(pid) == NODE_1
        assert not kernel.V2 or show("theirs.slice", "AllowedCPUs") == "4-7"
    finally:
        if not kernel.V2:
            (kernel.mount("cpuset") / "tasks").write_text(str(pid))
            subprocess.run(["rmdir", "theirs/box", "theirs"], cwd=kernel.mount("cpuset"), check=True)


@pytest.mark.guests(full=["v2-big", "v1-big"])
def test_be_leaves_the_core_and_then_the_node_of_a_busy_service(colod):
    colod.start(config(cores="numa = false"))
    assert colod.feature("cores")["smt"] == "cpuset"  # this kernel has no core scheduling
    job, service = colod.run("etl", SPIN).pid, colod.run("web", ["taskset", "-c", "2", *SPIN]).pid

    def avoids(cpus, keeps):
        def check():
            mask = cpus_of(job)
            assert not mask & cpus and mask >= keeps and cores.ran_on(job) in mask, mask
            assert all(cpu ^ 1 in mask for cpu in mask)
            return True

        settles(check)

    avoids({2, 3}, NODE_1)
    os.sched_setaffinity(service, {5})
    avoids({4, 5}, NODE_0)
    is_in_state(colod, "active", "SMT siblings by cpuset")

    colod.reload(config(cores='smt = "off"\nnode_percent = 60'))  # 2.4 CPUs, less the service's
    avoids(NODE_1, NODE_0)
    settles(lambda: colod.get("topology")["nodes"][1]["cpu_headroom"] < 1.9)
    os.kill(service, signal.SIGSTOP)
    has(job, ALL)


@pytest.mark.guests(full=["v2-big"])
def test_a_service_that_grew_elsewhere_while_colod_observed_is_not_moved(colod):
    colod.start(config(db=("LSR", 2), cores='smt = "off"\nobserve = true'))
    db = Hog.start(colod, "db")
    os.sched_setaffinity(db.pid, NODE_0)
    db.do("hold", 530)
    os.sched_setaffinity(db.pid, ALL)
    colod.reload(config(db=("LSR", 2)))
    until(lambda: cpus_of(db.pid) <= NODE_1)
    is_in_state(colod, "degraded", "would keep the host from starting units")
    assert cores.anonymous_mib(db.pid)[0] > 512


@pytest.mark.guests(full=["v2-big"])
def test_be_is_moved_off_a_services_node_while_the_host_has_room(colod):
    colod.start(config(db=("LSR", 2), cores='smt = "off"').replace('"none"', '"none"\nreserve_percent = 30'))
    db, job, web = Hog.start(colod, "db"), Hog.start(colod, "etl"), Hog.start(colod, "web")
    for hog in (job, web):
        hog.do("hold", 0)

    def allocates_on(cpu, hog, mib):
        until(lambda: os.sched_setaffinity(hog.pid, {cpu}) or True)
        hog.do("hold", mib)

    allocates_on(4, web, 32)
    os.sched_setaffinity(web.pid, {0})
    web.do("hold", 32)
    until(lambda: (colod.group("web")["memory_remote"] or 0) >= 32 << 20)

    allocates_on(4, job, 200)
    assert cores.anonymous_mib(job.pid)[1] >= 200
    spare = (
        cores.node_mib(1, "MemFree", "Inactive(file)", "Active(file)", "SReclaimable")
        - cores.node_mib(1, "MemTotal") * 0.3
    )
    db.do("hold", mib := int(spare + 60) // 2 * 2)
    lies_on(0, job, 200)
    lies_on(1, db, mib)
    assert colod.events("cores.node.close")[0]["data"]["node"] == 1
    assert colod.feature("memory")["available"] > colod.feature("memory")["usable"] * 0.3
    until(
        lambda: (
            colod.group("db")["memory_local"] >= mib << 20 and colod.group("db")["memory_remote"] < 8 << 20
        )
    )

    db.do("hold", 0)
    settles(lambda: "Mems_allowed_list:\t0-1" in Path(f"/proc/{job.pid}/status").read_text())
    is_in_state(colod, "active", "each NUMA node keeps headroom")

    most = int(cores.node_mib(1, "MemTotal") * 0.81)
    db.do("hold", most)
    is_in_state(colod, "degraded", "db's memory is not bound")
    db.do("hold", most + 300)  # more than its node has
    assert cores.anonymous_mib(db.pid)[0] > 100
