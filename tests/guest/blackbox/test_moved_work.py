"""What an admin has set for a unit still holds for the work that joins a group from there."""

import math
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support import kernel, memory
from tests.support.memory import MIB
from tests.support.service import journal
from tests.support.units import show, systemctl
from tests.support.waiting import holds, settles, until

pytestmark = pytest.mark.guests("v2", full=["v1"])

FEATURES = ("cpu", "cores", "probes", "memory", "evict", "io", "net", "burst", "resctrl", "vendor")
OBSERVE = "".join(f"[{name}]\nobserve = true\n" for name in FEATURES)
RUN = "colodctl run --quiet --group etl -- "
# How the script of the unit `host` starts a worker. `{}` stands for its command.
WAYS = {
    "run": RUN + "{} & wait",
    "match": "{} & wait",
    "main-run": "exec " + RUN + "{}",
    "main-match": "exec {}",
}


def ways(*default):
    return pytest.mark.parametrize(
        "way", [pytest.param(name, marks=() if name in default else pytest.mark.full) for name in WAYS]
    )


def config(way, qos="BE"):
    rule = 'match = [{ user = "root", name = "worker" }]\ntake_from = ["host"]\n' * way.endswith("match")
    return f'[groups.etl]\nqos = "{qos}"\n{rule}'


def start(service, units, way, work, *directives, copies=1):
    """Starts `host`, whose workers are shells that run `work`. Returns their PIDs."""
    folder = service.folder
    shutil.copy("/bin/sh", folder / "worker")
    (folder / "work").write_text(f"echo $$ >>pids\n{work}\n")
    (folder / "script").write_text(
        WAYS[way].format("./worker work").replace(" wait", "") * copies + "\nwait\n"
    )
    units.start("host.service", "/bin/sh script", f"WorkingDirectory={folder}", *directives)
    return until(
        lambda: len(pids := (folder / "pids").read_text().split()) == copies and list(map(int, pids))
    )


def joined(service, *pids):
    until(lambda: all(service.group_of(pid) == "etl" for pid in pids))


def tightest(pid, controller, read):
    """The cgroup above a process with the lowest value, and that value."""
    path, found = kernel.cgroup_of(pid, controller), [(math.inf, "")]
    while path != "/":
        if any(kernel.directory(controller, path).glob(f"{controller}.max" if kernel.V2 else "tasks")):
            found.append((read(path), path))
        path = os.path.dirname(path)
    return min(found)


def tasks_limit(path):
    return float(kernel.read(path, "pids.max").replace("max", "inf"))


WAIT = "until [ -e go ]; do sleep 0.3; done"


@ways("run", "match", "main-run")
def test_its_limits_its_journal_and_its_stop_still_reach_it(service, units, way):
    service.use(config(way))
    limits = ("MemoryMax=90M", "TasksMax=25", "CPUQuota=60%")
    (pid,) = start(service, units, way, f"{WAIT}; echo halfway; sleep 1000", *limits)
    joined(service, pid)
    assert kernel.cgroup_of(pid).startswith("/system.slice" if "main" in way else "/colod_be.slice")
    assert (tightest(pid, "memory", kernel.memory_limit)[0], tightest(pid, "pids", tasks_limit)[0]) == (
        90 * MIB,
        25,
    )
    settles(lambda: kernel.effective_quota(pid) <= 0.6, seconds=1)
    until(lambda: tightest(pid, "cpu", lambda path: -int(kernel.read(path, "cpu.idle")))[0] == -1)
    (service.folder / "go").touch()
    until(lambda: "halfway" in journal("host"))
    systemctl("stop", "host")
    until(lambda: not kernel.alive(pid), timeout=5)
    until(lambda: not list(kernel.directory("", "/colod_be.slice/colod_be-etl.slice").glob("*/")))


@pytest.mark.full
@pytest.mark.parametrize("way", ["run", "match"])
def test_jobs_from_one_unit_share_its_limits_and_those_of_its_slice_as_they_change(service, units, way):
    units.install("tenant.slice", "[Slice]\nTasksMax=40\n")
    service.use(config(way))
    pids = start(service, units, way, "sleep 1000", "MemoryMax=120M", "Slice=tenant.slice", copies=2)
    joined(service, *pids)

    def shared(controller, read):
        first, second = (tightest(pid, controller, read) for pid in pids)
        assert first == second
        return first[0]

    assert (shared("memory", kernel.memory_limit), shared("pids", tasks_limit)) == (120 * MIB, 40)
    systemctl("set-property", "--runtime", "host", "MemoryMax=150M", "CPUQuota=30%")
    until(lambda: (shared("memory", kernel.memory_limit), shared("cpu", kernel.quota)) == (150 * MIB, 0.3))

    # None of that depends on colod.
    systemctl("stop", "colod")
    systemctl("daemon-reload")
    assert (shared("memory", kernel.memory_limit), shared("cpu", kernel.quota)) == (150 * MIB, 0.3)
    systemctl("stop", "host")
    until(lambda: not any(map(kernel.alive, pids)), timeout=5)


@pytest.mark.guests(full=["v2"])
def test_the_other_limits_of_a_unit_go_along(service, units, guest):
    service.use(config("run"))
    limits = ("MemoryHigh=80M", "MemorySwapMax=0", "AllowedCPUs=1", f"IOReadIOPSMax={guest.spare_drive} 70")
    (pid,) = start(service, units, "run", "sleep 1000", *limits)
    copy = os.path.dirname(kernel.cgroup_of(pid))
    assert copy.startswith("/colod_be.slice") and os.sched_getaffinity(pid) == {1}
    assert (kernel.read(copy, "memory.high"), kernel.read(copy, "memory.swap.max")) == (str(80 * MIB), "0")
    assert "riops=70" in kernel.read(copy, "io.max")


@pytest.mark.full
@pytest.mark.parametrize("way", ["run", "match"])
def test_it_stays_barred_from_devices_and_addresses(service, units, way, guest):
    service.use(config(way))
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"timeout 3 bash -c ': </dev/tcp/127.0.0.1/{server.getsockname()[1]}'"
        work = f"{WAIT}; head -c1 {guest.spare_drive}; a=$?; {connect}; echo $a $? >result; sleep 1000"
        assert subprocess.run(connect, shell=True).returncode == 0
        (pid,) = start(service, units, way, work, "DevicePolicy=closed", "IPAddressDeny=any")
        joined(service, pid)
        (service.folder / "go").touch()
        device, address = until((service.folder / "result").read_text).split()
    assert device != "0" and (address != "0" or not kernel.V2)  # systemd has no firewall on pure v1


@pytest.mark.parametrize(
    ("verb", "directive", "survives"),
    [
        ("restart", "KillMode=control-group", False),
        pytest.param("stop", "KillMode=mixed", False, marks=pytest.mark.full),
        pytest.param("stop", "KillMode=process", True, marks=pytest.mark.full),
        pytest.param("kill", "KillMode=control-group", False, marks=pytest.mark.full),
    ],
)
def test_it_ends_when_its_unit_would_have_ended_it(service, units, verb, directive, survives):
    service.use(config("match"))
    work = "trap 'touch usr1; exit' USR1; sleep 1000 & wait"
    (pid,) = start(service, units, "match", work, directive, "KillSignal=SIGUSR1")
    until(lambda: show(os.path.basename(kernel.cgroup_of(pid)), "Slice") == "colod_be-etl.slice")
    systemctl(verb, "host")
    if survives:
        holds(lambda: kernel.alive(pid), seconds=3)
    else:
        until(lambda: not kernel.alive(pid) and (service.folder / "usr1").exists(), timeout=15)


@pytest.mark.full
def test_it_lives_as_long_as_a_unit_that_remains_after_its_command(service, units):
    service.use(config("run"))
    script = f"{RUN}sleep 1000 & echo $! >pid; {WAIT}"
    (service.folder / "script").write_text(script)
    units.start("host.service", "/bin/sh script", "RemainAfterExit=yes", f"WorkingDirectory={service.folder}")
    joined(service, pid := int(until((service.folder / "pid").read_text)))
    (service.folder / "go").touch()
    until(lambda: show("host", "SubState") == "exited")
    holds(lambda: kernel.alive(pid), seconds=5)
    systemctl("stop", "host")
    until(lambda: not kernel.alive(pid), timeout=5)


@pytest.mark.full
def test_a_limit_that_is_added_to_a_unit_file_takes_effect(service, units):
    path = "/system.slice/host.service"
    units.start("host.service", "/bin/sleep 1000")
    service.use('[groups.etl]\nqos = "BE"\nunits = ["host"]\n')
    until(lambda: show("host", "MemoryMax") != "infinity")
    # Without a limit of its own, it has the backstop; on v1, the moving ceiling.
    for own, least, most in ((["MemoryMax=70M"], 70, 70), ([], 200, 1024), (["MemoryMax=80M"], 80, 80)):
        units.define("host.service", "/bin/sleep 1000", *own)
        systemctl("daemon-reload")
        settles(
            lambda least=least, most=most: (
                least <= kernel.memory_limit(path) / MIB <= most and kernel.read(path, "cpu.idle") == "1"
            )
        )
    service.use()
    settles(lambda: kernel.memory_limit(path) == 80 * MIB)


@pytest.mark.full
def test_it_outlives_a_scope_that_ends_only_because_it_has_left(service):
    service.use(config("run"))
    job = service.spawn(
        ["systemd-run", "--quiet", "--scope", "--unit=launcher", *RUN.split(), "sleep", "1000"]
    )
    joined(service, job.pid)
    until(lambda: show("launcher.scope", "ActiveState") == "inactive")
    holds(lambda: job.poll() is None, seconds=3)


@pytest.mark.guests("v2")
@pytest.mark.parametrize(
    ("way", "qos"),
    [
        ("run", "BE"),
        *(pytest.param(*case, marks=pytest.mark.full) for case in (("match", "LS"), ("main-run", "BE"))),
    ],
)
def test_it_goes_on_after_an_oom_kill_if_its_unit_says_so(service, units, way, qos):
    service.use(config(way, qos))
    work = f"{WAIT}; dd if=/dev/zero of=/dev/null bs=200M count=1; echo $? >result; sleep 1000"
    (pid,) = start(service, units, way, work, "OOMPolicy=continue", "MemoryMax=60M")
    joined(service, pid)
    (service.folder / "go").touch()
    assert until((service.folder / "result").read_text) == "137\n"
    holds(lambda: kernel.alive(pid) and show("host", "ActiveState") == "active")


@pytest.mark.full
def test_a_oneshots_next_command_is_not_part_of_the_job(service, units):
    service.use(config("run"))
    first = f"/usr/local/bin/{RUN}/bin/sh -c '{WAIT}'"
    units.define(
        "host.service",
        first,
        "ExecStart=/bin/sleep 1000",
        "Type=oneshot",
        f"WorkingDirectory={service.folder}",
    )
    systemctl("start", "--no-block", "host")
    until(lambda: service.group("etl")["job_count"] == 1)
    (service.folder / "go").touch()
    settles(lambda: service.group_of("host") is None)


@pytest.mark.full
def test_an_excluded_process_keeps_its_service_out_of_the_group(service, units):
    service.use(config("main-match") + 'exclude = [{ name = "tail" }]\n')
    (pid,) = start(service, units, "main-match", f"{WAIT}; tail -f /dev/null; :")
    joined(service, pid)
    (service.folder / "go").touch()
    settles(lambda: service.group_of("host") is None)


def test_observing_moves_nothing_and_switches_no_controller_on(service, units):
    def state():
        switches = [
            kernel.read(path, "cgroup.subtree_control") for path in ("/", "/system.slice") if kernel.V2
        ]
        return (
            switches,
            [Path(f"/proc/{pid}/cgroup").read_text() for pid in (web, pid)],
            memory.oom_score(pid),
        )

    systemctl("stop", "colod")
    web, (pid,) = units.start("web.service", "/bin/sleep 1000"), start(service, units, "match", "sleep 1000")
    before = state()
    service.use(OBSERVE + config("match") + '[groups.web]\nqos = "LS"\nunits = ["web"]\n')
    job = service.run("etl", ["sleep", "1000"])
    until(lambda: service.events("job.would"), timeout=90)
    holds(lambda: state() == before and kernel.cgroup_of(job.pid) == kernel.cgroup_of("self"))
    assert job.poll() is None and "would move" in service.events("job.would")[0]["message"]

    service.use(config("match"))
    joined(service, pid)
    service.use(OBSERVE + config("match"))
    until(lambda: kernel.cgroup_of(pid) == "/system.slice/host.service")


def test_oom_scores_stay_the_works_own_to_choose(service, units):
    def may_choose(name):
        (service.folder / "ask").write_text(name)
        return until((service.folder / name).read_text) == "0\n"

    (service.folder / "script").write_text(
        "while read name <ask || :; do choom -n 100 true; echo $? >$name; done"
    )
    os.mkfifo(service.folder / "ask")
    plain = units.start("ci.service", "/bin/sh script", "User=nobody", f"WorkingDirectory={service.folder}")
    own = units.start("own.service", "/bin/sleep 1000", "OOMScoreAdjust=-300")
    service.use('[groups.etl]\nqos = "BE"\nunits = ["ci", "own"]\n')
    until(lambda: memory.oom_score(plain) == 900)
    assert may_choose("during") and memory.oom_score(own) == -300
    service.use()
    until(lambda: memory.oom_score(plain) == 0)
    assert may_choose("after")


@pytest.mark.guests(full=["v1", "v2"])
def test_a_job_that_an_admin_froze_stays_frozen_when_its_group_goes(service):
    service.use(config("run") + 'on_starvation = "freeze"\n')
    job = service.run("etl", ["sh", "-c", "while :; do sleep 0.05; done"], "--quiet")
    path = kernel.cgroup_of(job.pid, "freezer")
    switch, frozen, thawed = (
        ("cgroup.freeze", "1", "0") if kernel.V2 else ("freezer.state", "FROZEN", "THAWED")
    )
    kernel.write(path, switch, frozen)
    try:
        settles(lambda: kernel.cores_used([job.pid], seconds=0.3) == [0], seconds=0.5)
        service.use()
        assert kernel.cores_used([job.pid], seconds=3) == [0]
    finally:
        kernel.write(path, switch, thawed)
    until(lambda: kernel.cgroup_of(job.pid) == kernel.cgroup_of("self"))
