"""Debian's cron, and systemd's timers."""

import json
import math
import os
import re
import shutil
import signal
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.support import kernel, memory
from tests.support.cron import UNIT, Cron
from tests.support.memory import HOG, MIB
from tests.support.units import show, systemctl
from tests.support.waiting import until

MANUAL = Path(__file__).parents[2] / "docs" / "scheduled.md"
CRON_RECIPE, TIMER_RECIPE = re.findall(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL)
BASE = "".join(f"[{table}]\nenabled = false\n" for table in ("probes", "net"))
# It takes memory from its first moment, and leaves a child whose parent has ended.
GROWS = f"(sleep 1000 &); echo hold 90 30 | {' '.join(HOG)}"
CONTROL = Path("/run/systemd/system.control")


@pytest.fixture
def cron(colod):
    with closing(Cron()) as made:
        yield made


def one_job(colod, group, pids):
    """The cgroup of the one job that holds all these processes."""
    own = colod.group(group)["cgroup"]

    def together():
        paths = {kernel.cgroup_of(pid) for pid in pids} | {kernel.cgroup_of(pid, "memory") for pid in pids}
        assert len(paths) == 1 and min(paths).startswith(f"{own}/"), paths
        return min(paths)

    return until(together)


def is_charged(pids, path):
    """Waits until GROWS has its 90 MiB, and checks where the kernel counts them."""

    def resident():
        return max(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids) / 256

    until(lambda: resident() > 92)
    name = "anon" if kernel.V2 else "rss"
    there, left = memory.stat(path, name) / MIB, memory.stat(UNIT, name) / MIB
    print(f"{there:.1f} MiB are charged to the job, and {left:.1f} MiB to cron")
    assert there > 60 and left < 35


def why(colod, target):
    return " ".join(each["text"] for each in colod.get(f"explain?target={target}")["why"])


@pytest.mark.guests("v2", full=["v1", "hybrid"])
def test_a_cron_job_lands_in_be_with_its_memory_and_another_users_does_not(colod, cron):
    colod.start(BASE + CRON_RECIPE)
    assert "no running service matches take_from (cron.service)" in colod.group("nightly")["notes"]
    cron.start(
        ("ours", "@reboot", "etl", GROWS),
        ("theirs", "@reboot", "backup", "sleep 1000"),
        ("brief", "@reboot", "etl", "true"),
    )
    ours, theirs = cron.job("ours", "sleep", "python"), cron.job("theirs", "sleep")
    job = one_job(colod, "nightly", ours)
    is_charged(ours, job)
    assert {kernel.cgroup_of(pid) for pid in (*theirs, *cron.own())} == {UNIT}

    until(lambda: show(os.path.basename(job), "ControlGroup") == job)
    until(lambda: {memory.oom_score(pid) for pid in ours} == {900})
    assert all(kernel.cgroup_of(pid, "cpu").startswith(colod.top("nightly")) for pid in ours)
    assert kernel.read(colod.top("nightly"), "cpu.idle") == "1"
    until(lambda: colod.group("nightly")["taken_from"] == {"cron.service": 1})
    assert "groups.nightly.take_from let it leave cron.service" in why(colod, ours[0])

    cron.end_jobs()
    until(lambda: colod.group("nightly")["job_count"] == 0 and not list(colod.folder.glob("run/*/job-*")))
    assert not [found for tree in kernel.mounts() for found in tree.glob(f"{colod.prefix}_be*/*/*.scope")]
    assert colod.status()["problems"] == []


@contextmanager
def bus_stopped():
    pid = int(show("dbus", "MainPID"))
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.guests(full=["v2", "v1"])
def test_cron_stays_under_any_rule_and_its_jobs_wait_for_neither_systemd_nor_the_reconciler(colod, cron):
    colod.start(BASE + CRON_RECIPE.replace('user = "etl"', 'user = "root", name = "[cs][hlr]*"'))
    with bus_stopped():
        # The reconciler hangs over the first job's scope by the time that the minute comes.
        cron.start(
            ("first", "@reboot", "root", "sleep 1000"),
            ("ours", "* * * * *", "root", GROWS),
            ("theirs", "* * * * *", "etl", "sleep 1000"),
            second=55,
        )
        first = one_job(colod, "nightly", cron.job("first", "sleep"))
        ours = cron.job("ours", "sleep", "python", timeout=90)
        job = one_job(colod, "nightly", ours)
        is_charged(ours, job)
        assert {kernel.cgroup_of(pid) for pid in (*cron.job("theirs", "sleep"), *cron.own())} == {UNIT}
        assert show(os.path.basename(job), "ActiveState") == "inactive"
        systemctl("stop", "cron")
        colod.kill()
    for process in cron.processes("first"):
        process.kill()
    colod.start()
    until(lambda: show(os.path.basename(job), "ControlGroup") == job)
    until(lambda: not any((tree / first[1:]).exists() for tree in kernel.mounts()))
    assert one_job(colod, "nightly", ours) == job

    cron.start()
    assert "cron itself never moves" in why(colod, cron.pid)


@pytest.mark.guests(full=["v2", "v1"])
@pytest.mark.parametrize("driver", ["systemd", "cgroupfs"])
def test_one_entry_is_picked_by_its_command(colod, cron, driver):
    rule = CRON_RECIPE.replace('user = "etl"', "cmdline = 'bs=200M'")
    colod.start(f'{BASE}[daemon]\ndriver = "{driver}"\n{rule}')
    cron.start(
        ("ours", "@reboot", "etl", "(sleep 1000 &); dd if=/dev/zero bs=200M count=1 | sleep 1000"),
        ("theirs", "@reboot", "etl", "sleep 1000"),
    )
    ours = cron.job("ours", "dd", "sleep", "sleep")
    job, name = one_job(colod, "nightly", ours), "anon" if kernel.V2 else "rss"
    until(lambda: memory.stat(job, name) + memory.stat(UNIT, name) > 200 * MIB)
    print(f"of 200 MiB taken at full speed, {memory.stat(job, name) / MIB:.0f} MiB are charged to the job")
    assert {kernel.cgroup_of(pid) for pid in (*cron.job("theirs", "sleep"), *cron.own())} == {UNIT}


@pytest.mark.guests(full=["v2", "v1"])
def test_a_job_in_a_pam_session_moves_without_systemd_too(colod, cron):
    pam = Path("/etc/pam.d/cron")
    before, gate = pam.read_text(), colod.folder / "gate"
    pam.write_text(f"{before}\nsession optional pam_systemd.so\n")
    try:
        os.mkfifo(gate)
        shutil.copy("/bin/sh", shell := colod.folder / "batch")
        colod.start(BASE + CRON_RECIPE.replace('user = "etl"', f'user = "etl", exe = "{shell}"'))
        cron.start(("ours", "@reboot", "etl", f"cat {gate}; exec {shell} -c '{GROWS}'"))
        (session,) = {kernel.cgroup_of(pid) for pid in cron.job("ours", "cat", timeout=90)}
        assert re.fullmatch(r"/user\.slice/user-\d+\.slice/session-\w+\.scope", session)
        with bus_stopped():  # only now, since PAM needs it
            gate.write_text("")
            ours = cron.job("ours", "sleep", "python")
            is_charged(ours, one_job(colod, "nightly", ours))
        assert {kernel.cgroup_of(pid) for pid in cron.own()} == {UNIT, session}
    finally:
        pam.write_text(before)
        cron.end_jobs()
        systemctl("stop", "user-*.slice")


# Shell built-ins only, so that a run is over in a moment. It notes its own limits, as its first act.
NOTE_LIMITS = """
for file in $FILES; do
    folder=/sys/fs/cgroup; key=
    [ -e $folder/cgroup.controllers ] || { key=${file%%.*}; folder=$folder/$key; }
    while IFS=: read -r _ keys path; do
        case ,$keys, in *,$key,*) read -r value rest <$folder$path/$file; line="$line $value";; esac
    done </proc/self/cgroup
done
echo $line >>$1
[ ! -e $1.stay ] || exec sleep 1000
"""
SOON = "[Timer]\nOnActiveSec=1ms\nOnUnitInactiveSec=300ms\nAccuracySec=1ms\n"
THRESHOLD = '[cpu]\nmode = "threshold"\nthreshold_percent = 40\n'
PROPERTIES = ("CPUWeight", "CPUQuotaPerSecUSec", "MemoryMax", "TasksMax", "IOWeight")


def properties(unit):
    return dict(line.split("=") for line in systemctl("show", "-p", ",".join(PROPERTIES), unit).split("\n"))


def define_backup(colod, units):
    """Returns the file in which each run notes its limits."""
    script, runs = colod.folder / "note", colod.folder / "runs"
    v2, v1 = "cpu.idle cpu.max memory.max", "cpu.shares cpu.cfs_quota_us memory.limit_in_bytes"
    script.write_text(f"FILES='{v2 if kernel.V2 else v1} pids.max'{NOTE_LIMITS}")
    runs.touch()
    units.define(
        "backup.service",
        f"/bin/sh {script} {runs}",
        "Type=oneshot",
        "TimeoutStopSec=1",
        "TasksMax=20",
        "[Unit]",
        "StartLimitBurst=0",
    )
    units.install("backup.timer", SOON)
    return runs


def define_report(units):
    units.define("report@.service", "/bin/sleep 1000")
    units.install("report@.timer", "[Timer]\nOnActiveSec=1h\n")


@pytest.mark.guests("v2", full=["v1", "hybrid", "v2-6.12"])
def test_a_timers_unit_is_limited_from_its_first_instruction_on_every_run(colod, units):
    runs, path = define_backup(colod, units), "/system.slice/backup.service"
    define_report(units)
    before = properties("backup.service")
    colod.start(BASE + THRESHOLD + TIMER_RECIPE)
    assert "backup.timer is not started, so it will not run backup.service" in colod.group("backup")["notes"]

    colod.process.send_signal(signal.SIGSTOP)  # what holds now was in force before the run
    systemctl("start", "backup.timer")
    until(lambda: len(runs.read_text().splitlines()) >= 2)
    colod.process.send_signal(signal.SIGCONT)
    until(lambda: len(runs.read_text().splitlines()) >= 5)
    # The unit's own limit on tasks is the tighter one. Only the quota moves.
    noted = [line.split() for line in runs.read_text().splitlines()]
    assert noted[0] == noted[1] == ["1" if kernel.V2 else "10", "80000", str(256 * MIB), "20"], noted
    assert all(0 < float(quota) <= 80000 and int(size) <= 256 * MIB for _, quota, size, _ in noted), noted

    systemctl("start", "report@db.timer")
    until(lambda: properties("report@db.service")["MemoryMax"] == str(256 * MIB))
    waiting = {"timer": "report@db.timer", "unit": "report@db.service", "started": True, "running": False}
    colod.post("reload")  # a whole pass, now that the service has an empty cgroup
    assert waiting in colod.group("backup")["timers"]
    assert not any("matches" in note for note in colod.group("backup")["notes"])
    until(lambda: "waits for report@db.timer each run starts with CPUQuota=80%" in why(colod, "report@db"))

    Path(f"{runs}.stay").touch()
    until(lambda: kernel.quota(path) < 0.8 and kernel.read(path, "cpu.idle") == "1")
    colod.post("pause")
    until(lambda: kernel.quota(path) == math.inf)
    colod.post("resume")
    until(lambda: kernel.quota(path) < 0.8 and properties("backup.service")["CPUQuotaPerSecUSec"] == "800ms")

    main = show("backup.service", "MainPID")
    systemctl("stop", "report@db.timer", "backup.timer")  # which lets systemd unload the unit that waits
    colod.kill()
    assert colod.restore().returncode == 0
    assert (kernel.effective_quota(main), kernel.memory_limit(path)) == (math.inf, math.inf)
    assert (
        not kernel.directory("cpu", path).joinpath("cpu.idle").exists()
        or kernel.read(path, "cpu.idle") == "0"
    )
    assert properties("backup.service") == before
    assert properties("report@db.service")["MemoryMax"] == "infinity"
    assert not [*CONTROL.glob("backup*"), *CONTROL.glob("report*")]


@pytest.mark.guests(full=["v2"])
def test_the_commands_know_cron_and_timers_and_a_drop_in_gives_a_timer_the_slice(colod, units, cron):
    runs = define_backup(colod, units)
    define_report(units)
    for name in ("backup.timer", "report@web.timer"):
        units.install(name, "[Timer]\nOnActiveSec=1h\n")
    systemctl("daemon-reload")
    systemctl("start", "backup.timer", "report@db.timer")
    cron.start(("ours", "@reboot", "etl", "sleep 1000 # hunter2"))
    proposal = colod.ctl("init").stdout
    assert '\n# qos = "BE"\n# units = ["report@*.service"]' in proposal and "hunter2" not in proposal
    assert '# match = [{ user = "etl" }]\n# take_from = ["cron.service"]' in proposal

    wrong = '[groups.wrong]\nqos = "BE"\npriority = "free"\nmatch = [{ user = "etl" }]\nunits = ["absent.timer"]\n'
    colod.start(BASE + CRON_RECIPE + TIMER_RECIPE + wrong)
    one_job(colod, "nightly", cron.job("ours", "sleep"))
    until(lambda: colod.group("nightly")["job_count"])
    assert "no timer that starts a service matches absent.timer" in colod.group("wrong")["notes"]
    top = colod.ctl("top", "-n", "1").stdout
    assert (
        "nightly: jobs from cron.service: 1" in top
        and "backup: timers waiting: backup.timer, report@db.timer" in top
    ), top
    explained = " ".join(colod.ctl("explain", "backup.timer").stdout.split())
    assert "backup.service is in group backup" in explained and "CPUWeight=idle" in explained
    doctor = json.dumps(json.loads(colod.ctl("doctor", "--json", "--config", str(colod.config)).stdout))
    for words in (
        "group nightly takes its matching jobs from cron.service",
        "that user's cron jobs stay in cron.service",
        "report@db.timer runs report@db.service in group backup",
        "systemctl enable --now report@web.timer",
        "no such timer starts a service",
    ):
        assert words in doctor

    advice = colod.ctl("drop-ins", "--install", "backup").stdout.rpartition("run: ")[2]
    assert f"\n{advice}" in MANUAL.read_text()
    subprocess.run(["sh", "-c", advice], check=True)
    own = colod.group("backup")["cgroup"]
    until(lambda: not list(CONTROL.glob("backup*")))
    colod.post("reload")
    assert colod.group("backup")["job_count"] == 0
    Path(f"{runs}.stay").touch()
    systemctl("start", "--no-block", "backup.service")
    until(lambda: kernel.cgroup_of(show("backup.service", "MainPID")) == f"{own}/backup.service")
    until(lambda: colod.group("backup")["timers"][0]["running"])
    assert not any("backup.service" in note for note in colod.group("backup")["notes"])

    # A property gives the waiting service a cgroup in the slice, which is no job and has to outlast colod.
    Path(f"{runs}.stay").unlink()
    systemctl("stop", "backup.service")
    systemctl("set-property", "--runtime", "backup.service", "TasksMax=21")
    assert kernel.directory("", f"{own}/backup.service").exists()
    colod.post("reload")
    assert colod.group("backup")["job_count"] == 0
    assert colod.stop() == 0
    systemctl("start", "backup.service")
    assert runs.read_text().split()[-1] == "21"
