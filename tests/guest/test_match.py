"""Match rules, which can catch any process and so run only in guests."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import kernel
from tests.support.colod import SLEEP
from tests.support.waiting import holds, until

USER = 4711


both_drivers = pytest.mark.parametrize(
    "driver", ["systemd", pytest.param("cgroupfs", marks=pytest.mark.full)]
)


@pytest.fixture
def driver():
    return "systemd"


@pytest.fixture
def start(driver, colod):
    """Starts the daemon with groups that may take the processes that this test starts."""
    ours = os.path.basename(kernel.cgroup_of("self"))

    def text(groups, daemon=""):
        head = f'[daemon]\ndriver = "{driver}"\n{daemon}\n[cpu]\nmode = "threshold"\n'
        return head + groups.replace("OURS", f"take_from = {[ours] if ours.endswith('.service') else []}")

    def start(groups, daemon=""):
        (colod.reload if colod.process else colod.start)(text(groups, daemon))

    return start


@pytest.fixture
def program(colod):
    """Copies sleep under a new name, and gives the command."""
    return lambda name: [str(shutil.copy("/bin/sleep", colod.folder / name)), "1000"]


def group_of(colod, pid):
    path = kernel.cgroup_of(pid)
    return next((g["name"] for g in colod.status()["groups"] if path.startswith(f"{g['cgroup']}/")), None)


def children(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


@both_drivers
@pytest.mark.guests("v2", full=["v1", "hybrid"])
def test_rules_pick_the_right_processes_and_their_children(colod, start, program, units):
    wanted, twin = program("transcode-video-batch"), program("transcode-video-live")
    early = colod.spawn(["sh", "-c", "sleep 1000 & sleep 1000; : --secret=hunter2"])
    in_service = units.start("other.service", " ".join(wanted))
    in_cron = units.start("fakecron.service", f"/bin/sh -c '{' '.join(wanted)}; :'")
    start(f"""[groups.etl]
qos = "BE"
match = [{{ name = "transcode-video-batch" }}, {{ cmdline = '--secret=\\w+' }}, {{ user = {USER} }}]
OURS
[groups.cron]
qos = "BE"
match = [{{ exe = "{wanted[0]}" }}]
priority = "free"
take_from = ["fakecron"]
[groups.db]
qos = "LS"
match = [{{ user = {USER}, exe = "{twin[0]}" }}]
OURS
""")
    other, contained = colod.spawn(twin), colod.spawn(["unshare", "--pid", "--fork", *wanted])
    late, by_user, both = colod.spawn(wanted), colod.spawn(SLEEP, user=USER), colod.spawn(twin, user=USER)
    expected = {
        early.pid: "etl",
        late.pid: "etl",
        by_user.pid: "etl",
        both.pid: "db",
        children(in_cron)[0]: "cron",
    }
    until(lambda: {pid: group_of(colod, pid) for pid in expected} == expected)
    assert {kernel.cgroup_of(pid) for pid in children(early.pid)} == {kernel.cgroup_of(early.pid)}
    assert kernel.cgroup_of(late.pid, "cpu").startswith(colod.top("etl"))
    for spared in (other.pid, in_service, in_cron, children(contained.pid)[0], colod.process.pid, 1):
        assert group_of(colod, spared) is None
    assert "hunter2" not in f"{colod.status()}{colod.events()}{colod.log.read_text()}"
    os.kill(children(in_cron)[0], signal.SIGKILL)


@both_drivers
@pytest.mark.guests(full=["v2", "v1"])
def test_an_exclusion_wins_at_start_on_exec_and_after_reload(colod, start, program):
    home, guarded, other = kernel.cgroup_of("self"), program("guarded"), program("later-guarded")
    at_start = colod.spawn(guarded, user=USER)
    rules = (
        f'[groups.all]\nqos = "BE"\nexclude = [{{ name = "guarded" }}]\nmatch = [{{ user = {USER} }}]\nOURS\n'
    )
    start(rules)
    on_exec = colod.spawn(["sh", "-c", f"read x; exec {' '.join(guarded)}"], user=USER, stdin=subprocess.PIPE)
    on_reload, plain = colod.spawn(other, user=USER), colod.spawn(SLEEP, user=USER)
    until(lambda: {group_of(colod, job.pid) for job in (on_exec, on_reload, plain)} == {"all"})
    assert kernel.cgroup_of(at_start.pid) == home
    on_exec.stdin.close()
    until(lambda: kernel.cgroup_of(on_exec.pid) == home)
    until(lambda: kernel.cgroup_of(on_exec.pid, "cpu") == kernel.cgroup_of("self", "cpu"))

    start(
        f'[groups.all]\nqos = "BE"\nmatch = [{{ user = {USER} }}]\nexclude = [{{ name = "*guarded" }}]\nOURS\n'
    )
    until(lambda: kernel.cgroup_of(on_reload.pid) == home)
    assert group_of(colod, plain.pid) == "all"
    start(rules.replace(str(USER), str(USER + 1)))
    until(lambda: kernel.cgroup_of(plain.pid) == home)


@pytest.mark.guests(full=["v2"])
def test_a_unit_that_a_group_names_is_not_taken_from_as_it_starts(colod, start, program, units):
    command = " ".join(program("worker"))
    start(
        '[groups.web]\nqos = "LS"\nunits = ["shop*"]\n'
        '[groups.etl]\nqos = "BE"\nmatch = [{ name = "worker" }]\ntake_from = ["*"]\n'
    )
    named, other = units.start("shop.service", command), units.start("other.service", command)
    until(lambda: [job["name"] for job in colod.group("etl")["jobs"]] == ["other.service"])
    assert kernel.cgroup_of(other) == "/system.slice/other.service"
    assert kernel.cgroup_of(named) == "/system.slice/shop.service"
    until(lambda: colod.group("web")["job_count"] == 1)


@pytest.mark.guests(full=["v2", "v2-6.12"])
def test_a_rescan_finds_the_survivors_when_the_feed_overflows(colod, start, program):
    start('[groups.etl]\nqos = "BE"\nmatch = [{ name = "survivor" }]\nOURS\n', 'rescan = "1h"')
    colod.process.send_signal(signal.SIGSTOP)
    name = Path("/proc/self/comm").read_text().strip()
    with open("/proc/self/comm", "w") as comm:
        for _ in range(20_000):
            os.write(comm.fileno(), name.encode())
    command = program("survivor")
    survivors = [colod.spawn(command) for _ in range(5)]
    sockets = [line.split() for line in Path("/proc/net/netlink").read_text().splitlines()]
    assert any(fields[1] == "11" and int(fields[8]) > 0 for fields in sockets[1:]), "no event was dropped"
    colod.process.send_signal(signal.SIGCONT)
    until(lambda: {group_of(colod, job.pid) for job in survivors} == {"etl"})


CHURN = """
import os, sys, time
# A process that matches ends at once, and one that does not match inherits its PID.
wrong, end = 0, time.monotonic() + 8
while time.monotonic() < end:
    open("/proc/sys/kernel/ns_last_pid", "w").write("20000")
    os.waitpid(os.posix_spawn(sys.argv[1], ["x", "0.01"], {}), 0)
    open("/proc/sys/kernel/ns_last_pid", "w").write("20000")
    heir = os.posix_spawn("/bin/sleep", ["x", "1000"], {})
    for _ in range(400):
        time.sleep(0.03)
        if sys.argv[2] not in open(f"/proc/{heir}/cgroup").read():
            break
    else:
        wrong += 1
        print(open(f"/proc/{heir}/cgroup").read())
    os.kill(heir, 9)
    assert os.waitpid(heir, 0)[1] == 9
sys.exit(wrong)
"""


@pytest.mark.guests(full=["v2", "v1"])
def test_short_processes_and_reused_pids_leave_nothing_wrong(colod, start, program):
    start('[groups.etl]\nqos = "BE"\nmatch = [{ name = "brief" }]\nOURS\n')
    before, lines = colod.status(), len(colod.log.read_text().splitlines())
    assert colod.spawn([sys.executable, "-S", "-c", CHURN, program("brief")[0], colod.prefix]).wait() == 0
    after = colod.status()
    assert after["ticks"] - before["ticks"] >= after["uptime"] - before["uptime"] - 2  # one a second, at rest
    assert len(colod.log.read_text().splitlines()) < lines + 5
    until(lambda: colod.group("etl")["job_count"] == 0 and not list(colod.folder.glob("run/*.journal/job-*")))
    assert colod.status()["problems"] == []


@pytest.mark.guests(full=["v2"])
def test_a_command_line_that_never_arrives_delays_nothing(colod, start, program):
    start('[groups.etl]\nqos = "BE"\nmatch = [{ cmdline = "findme" }]\nOURS\n', 'rescan = "1s"')
    stuck, pipe = colod.spawn(SLEEP), colod.folder / "pipe"
    os.mkfifo(pipe)
    subprocess.run(["mount", "--bind", pipe, f"/proc/{stuck.pid}/cmdline"], check=True)
    try:
        until(lambda: f"hangs for process {stuck.pid}" in str(colod.status()["problems"]))
        ticks, found = colod.status()["ticks"], colod.spawn(program("findme"))
        until(lambda: group_of(colod, found.pid) == "etl" and colod.status()["ticks"] > ticks + 10)
        threads = len(os.listdir(f"/proc/{colod.process.pid}/task"))
        holds(lambda: len(os.listdir(f"/proc/{colod.process.pid}/task")) <= threads + 1, seconds=5)
        assert colod.stop() == 0
    finally:
        subprocess.run(["umount", "--lazy", f"/proc/{stuck.pid}/cmdline"], check=True)
