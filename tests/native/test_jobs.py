"""Waiting for a place, retries, promotion and windows, on this machine's kernel."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import kernel
from tests.support.colod import CPU_AND_EVICTION, SLEEP, SPIN, Colod
from tests.support.waiting import holds, settles, until

GROUPS = '[groups.web]\nqos = "LS"\n[groups.etl]\nqos = "BE"\n'
OTHER = '[groups.other]\nqos = "BE"\n'
TEXT = {"stderr": subprocess.PIPE, "text": True}


@pytest.fixture
def colod():
    daemon = Colod('driver = "cgroupfs"\n', forced=CPU_AND_EVICTION)
    yield daemon
    print(daemon.close())


def run(colod, command, *flags, **options):
    """A shell's background jobs ignore SIGINT, and these tests may be one."""
    command = colod.ctl_command("run", "--group", "etl", *flags, "--", *command)
    return colod.spawn(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **TEXT, **options
    )


def rows(colod, state=None):
    return [row for row in colod.get("jobs?all=true")["jobs"] if state in (None, row["state"])]


def busy_service(colod):
    return [colod.run("web", ["taskset", "-c", str(cpu), *SPIN]) for cpu in os.sched_getaffinity(0)]


def test_jobs_wait_for_a_place_in_order_and_outlast_a_restart(colod):
    colod.start(GROUPS + "max_jobs = 1\n")
    first, order, waiting = run(colod, SLEEP), colod.folder / "order", {}
    until(lambda: rows(colod, "running"))
    for name in "abcd":
        waiting[name] = run(colod, ["sh", "-c", f"echo {name} >>{order}"], "--name", name)
        assert "waiting for a place among the 1 of group etl" in waiting[name].stderr.readline()
    assert "behind 3 other jobs" in colod.ctl("jobs").stdout.splitlines()[-1]
    waiting.pop("b").send_signal(signal.SIGINT)
    until(lambda: [row["name"] for row in rows(colod, "waiting")] == list("acd"))
    with pytest.raises(subprocess.SubprocessError):  # a program that cannot wait is refused
        colod.run("etl", SLEEP)

    colod.kill()
    colod.end(first)
    time.sleep(1)
    colod.start()
    assert [job.wait(30) for job in waiting.values()] == [0] * 3
    assert order.read_text().split() == list("acd")
    until(lambda: [row["name"] for row in rows(colod, "ended")][-3:] == list("acd"))


def test_a_job_at_the_front_sleeps_until_it_may_start(colod):
    def wakes():
        return int(re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", status.read_text())[1])

    colod.start(GROUPS + "max_jobs = 1\n")
    first = run(colod, SLEEP)
    until(lambda: rows(colod, "running"))
    cancelled = run(colod, ["true"])
    assert "waiting" in cancelled.stderr.readline()
    second = run(colod, ["true"])
    assert "behind 1 other job" in second.stderr.readline()
    status = Path(f"/proc/{second.pid}/status")
    before = wakes()
    holds(lambda: wakes() - before < 6, seconds=2)
    cancelled.send_signal(signal.SIGINT)
    colod.end(first)
    assert second.wait(2) == 0  # colod would reply after five seconds in any case


def test_a_job_does_not_wait_for_its_own_place(colod):
    colod.start(GROUPS + "max_jobs = 1\n")
    inner = colod.ctl_command("run", "--group", "etl", "--", "true")
    assert run(colod, ["sh", "-c", '"$@"; exit 3', "sh", *inner]).wait(30) == 3


@pytest.mark.parametrize(
    ("config", "flags"),
    [("retry = 2\n", ()), pytest.param("retry = 9\n", ("--retry", "2"), marks=pytest.mark.full)],
)
def test_an_evicted_job_runs_again_with_its_input_as_often_as_was_asked(colod, config, flags):
    colod.start(GROUPS + config)
    source, copy = colod.folder / "in", colod.folder / "out"
    source.write_text("x")
    script = f"trap 'exit 0' TERM; cat >>{copy}; sleep 1000 & wait"
    with source.open() as stream:
        parent = run(colod, ["sh", "-c", script], "--name", "again", *flags, stdin=stream)
    for attempt in (1, 2, 3):
        until(lambda n=attempt: copy.read_text() == "x" * n and rows(colod, "running")[0]["attempt"] == n)
        assert colod.prefix not in kernel.cgroup_of(parent.pid)
        assert colod.ctl("evict", "again").returncode == 0
        until(lambda n=attempt: len(rows(colod, "evicted")) == n)
    said = parent.communicate(timeout=30)[1]
    assert said.count("was evicted") == 3 and "(2 of 2)" in said and copy.read_text() == "xxx"


@pytest.mark.full
def test_a_job_that_ends_in_any_other_way_runs_once(colod):
    colod.start(GROUPS + "retry = 2\n")
    assert run(colod, ["sh", "-c", "exit 5"]).wait(30) == 5
    assert run(colod, ["/no/such/program"]).wait(30) == 127
    for end, status in (
        (lambda job: job.terminate(), -signal.SIGTERM),
        (lambda job: job.kill(), -signal.SIGKILL),
        (lambda _: colod.ctl("evict", "--no-retry", "once"), -signal.SIGTERM),
    ):
        until(lambda: not rows(colod, "running"))
        job = run(colod, SLEEP, "--name", "once")
        until(lambda: rows(colod, "running"))
        end(job)
        assert job.wait(30) == status
    settles(lambda: not rows(colod, "running"), seconds=1.5)
    assert {row["attempt"] for row in rows(colod)} == {1}
    plain = run(colod, SLEEP, "--retry", "0")
    until(lambda: colod.prefix in kernel.cgroup_of(plain.pid))


@pytest.mark.full
def test_a_promoted_job_gains_and_the_others_do_not(colod):
    colod.start(GROUPS + OTHER)
    job, sibling, cousin = colod.run("etl", SPIN), colod.run("etl", SPIN), colod.run("other", SPIN)
    busy_service(colod)

    def uses():
        promoted, *rest = kernel.cores_used([job.pid], [sibling.pid], [cousin.pid], seconds=1)
        return promoted, sum(rest)

    settles(lambda: sum(uses()) < 0.1)
    assert colod.ctl("promote", str(job.pid), "--for", "1h").returncode == 0
    settles(lambda: (found := uses())[0] > 0.4 and found[1] < 0.1)
    assert [row["promotion"] for row in rows(colod) if row["promotion"]] == [{"cause": "manual", "step": 3}]
    job.send_signal(signal.SIGSTOP)  # its priority is not the others' to use
    holds(lambda: uses()[1] < 0.1)
    job.send_signal(signal.SIGCONT)
    settles(lambda: uses()[0] > 0.4)

    colod.kill()
    until(lambda: sum(uses()) < 0.1)
    assert colod.restore().returncode == 0
    holds(lambda: sum(uses()) < 0.1, seconds=0)
    colod.start()
    settles(lambda: uses()[0] > 0.4)
    colod.post("promotions", job=str(job.pid), seconds=1)
    settles(lambda: sum(uses()) < 0.1)
    assert colod.feature("cpu")["state"] == "active"


@pytest.mark.full
def test_a_group_gets_its_guarantee_beside_a_busy_service_and_more_without(colod):
    colod.start(GROUPS + "guaranteed_cpu = 0.5\n" + OTHER)
    job, other = colod.run("etl", SPIN), colod.run("other", SPIN)
    service = busy_service(colod)
    settles(lambda: 0.4 < (found := kernel.cores_used([job.pid], [other.pid]))[0] < 0.65 and found[1] < 0.1)
    colod.end(*service)
    settles(lambda: min(kernel.cores_used([job.pid], [other.pid], seconds=1)) > 0.57)


@pytest.mark.full
def test_a_job_that_would_be_late_by_its_earlier_run_is_promoted_by_steps(colod):
    colod.start(GROUPS + 'deadline = "25s"\n')
    work = [sys.executable, "-S", "-c", "import time\nwhile time.process_time() < 4: pass"]
    assert colod.run("etl", work).wait(30) == 0
    until(lambda: rows(colod, "ended"))
    colod.stop()
    colod.start()
    assert not colod.events("job.")
    job = colod.run("etl", work)
    busy_service(colod)
    assert job.wait(60) == 0
    events = colod.events("job.")
    steps = [event["data"]["step"] for event in events if event["kind"] == "job.promote"]
    assert events[0]["kind"] == "job.at_risk" and steps[:2] == [1, 2] and not colod.events("job.late")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (("--deadline", "2020-01-01 06:00"), "in the past"),
        (("--deadline", "yesterday 06:00"), "in the past"),
        (("--deadline", "6"), "a time of day or a length"),
        (("--memory", "900T"), "can never fit"),
        (("--memory", "512"), "add a unit"),
        (("--memory", "50%"), "not a size"),
        (("--memory", ""), "cannot use ''"),
        (("--memory", "9" * 400 + "G"), "--memory"),
        (("--memory", "\udcff"), "--memory"),
        (("--memory=-1G",), "negative"),
        (("--retry", "1000"), "out of range"),
        (("--group", "web", "--retry", "1"), "for batch jobs"),
    ],
)
def test_what_cannot_be_is_refused_at_once(colod, flags, complaint):
    colod.start(GROUPS)
    job = run(colod, ["touch", colod.folder / "ran"], *flags)
    assert complaint in job.communicate(timeout=30)[1]
    assert job.returncode == 2 and not (colod.folder / "ran").exists()


def test_a_windows_values_are_in_force_while_it_is_open_also_after_a_restart(colod):
    start = time.strftime("%F %T", time.localtime(opens := int(time.time()) + 4))
    window = f'[[windows]]\nstart = "{start}"\nlength = "8s"\nset = {{ groups.etl.cpu_limit = 0.25 }}\n'
    colod.start(GROUPS + window)
    colod.run("etl", SLEEP)
    own = colod.group("etl")["cgroup"]

    def limit():
        return kernel.quota(own)

    assert limit() > 1 and colod.status()["window"] is None
    until(lambda: limit() == 0.25)
    assert time.time() >= opens and "windows[0]" in colod.ctl("status").stdout
    colod.kill()
    colod.start()
    assert (
        limit() == 0.25 and json.loads(colod.ctl("status", "--json").stdout)["window"]["until"] == opens + 8
    )
    until(lambda: limit() > 1)
    assert time.time() >= opens + 8
    until(lambda: colod.events("window")[-1]["kind"] == "window.close")


def test_callers_that_a_rule_has_put_in_the_group_still_wait_for_a_place(colod):
    shell = shutil.copy("/bin/dash", colod.folder / "nightly")
    colod.start(GROUPS + f'max_jobs = 1\nmatch = [{{ exe = "{shell}" }}]\n')
    command = shlex.join(colod.ctl_command("run", "--group", "etl", "--", *SLEEP))
    scripts = [
        colod.spawn([shell, "-c", f"read go; {command}; true"], stdin=subprocess.PIPE) for _ in range(3)
    ]
    until(lambda: len(rows(colod, "running")) == 3)
    for script in scripts:
        script.stdin.close()
    settles(lambda: (len(rows(colod, "running")), len(rows(colod, "waiting"))) == (4, 2))
