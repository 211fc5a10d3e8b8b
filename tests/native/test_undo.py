"""Limits never outlive the daemon, and workloads always do."""

import math
import signal
import subprocess

import pytest

from tests.support import kernel
from tests.support.colod import SLEEP
from tests.support.waiting import settles, until

CPU = '[cpu]\nmode = "threshold"\nthreshold_percent = 20\n'
GROUP = '[groups.etl]\nqos = "BE"\n'


@pytest.fixture
def job(colod):
    """A BE process under a ceiling."""
    job = colod.start(CPU + GROUP).run("etl", SLEEP)
    until(lambda: kernel.effective_quota(job.pid) < math.inf)
    return job


def test_stop_lifts_the_ceiling_and_leaves_the_job_idle(colod, job):
    top = colod.top("etl")
    assert colod.stop() == 0
    assert job.poll() is None
    assert kernel.effective_quota(job.pid) == math.inf
    assert kernel.read(top, "cpu.idle") == "1"


def test_stop_removes_empty_cgroups_and_the_journal(colod, job):
    colod.end(job)
    assert colod.stop(signal.SIGINT) == 0
    assert kernel.leftovers(colod.prefix) == []
    assert [path.name for path in (colod.folder / "run").iterdir()] == ["colod.sock.lock"]


def test_restore_after_a_kill_lifts_the_ceiling_and_later_cleans_up(colod, job):
    top = colod.top("etl")
    colod.kill()
    assert kernel.effective_quota(job.pid) < math.inf
    assert colod.restore().returncode == 0
    assert kernel.effective_quota(job.pid) == math.inf
    assert kernel.read(top, "cpu.idle") == "1"
    colod.end(job)
    assert colod.restore().returncode == 0
    assert kernel.leftovers(colod.prefix) == []


def test_restore_works_although_the_config_is_broken(colod, job):
    colod.kill()
    colod.config.write_text(colod.config.read_text() + "[cpu\n")
    assert colod.restore().returncode == 0
    assert kernel.effective_quota(job.pid) == math.inf


def test_restore_leaves_a_value_that_someone_else_changed(colod, job):
    top = colod.top("etl")
    colod.kill()
    kernel.write(top, *(("cpu.max", "31000 20000") if kernel.V2 else ("cpu.cfs_quota_us", "31000")))
    assert colod.restore().returncode == 0
    assert kernel.quota(top) == 1.55


def test_a_damaged_record_costs_only_itself(colod, job):
    colod.kill()
    for record in (colod.folder / "run" / "colod.sock.journal").glob("job-*"):
        record.write_text('{"version": 1, "bo')
    done = colod.restore()
    assert done.returncode == 0
    assert "damaged" in done.stderr
    assert kernel.effective_quota(job.pid) == math.inf


def test_a_restart_after_a_kill_adopts_the_job_and_can_still_undo(colod, job):
    colod.kill()
    colod.start()
    assert colod.group("etl")["job_count"] == 1
    until(lambda: kernel.effective_quota(job.pid) < math.inf)
    colod.stop()
    assert kernel.effective_quota(job.pid) == math.inf


def test_a_restart_with_the_loop_off_undoes_the_crashed_one(colod, job):
    colod.kill()
    colod.start(CPU + "enabled = false\n" + GROUP)
    assert kernel.effective_quota(job.pid) == math.inf


@pytest.mark.parametrize("switch", ["enabled = false", "observe = true"])
def test_switching_the_loop_off_and_on(colod, job, switch):
    top = colod.top("etl")
    colod.reload(f"{CPU}{switch}\n{GROUP}")
    settles(lambda: kernel.effective_quota(job.pid) == math.inf, seconds=1)
    assert colod.feature("cpu")["state"] == ("off" if "enabled" in switch else "observing")
    if kernel.V2:
        assert kernel.read(top, "cpu.idle") == "0"
    else:
        assert kernel.cgroup_of(job.pid, "cpu") == kernel.cgroup_of("self", "cpu")
        assert not kernel.directory("cpu", top).exists()
    colod.reload(CPU + GROUP)
    settles(lambda: kernel.effective_quota(job.pid) < math.inf, seconds=1)
    assert kernel.read(top, "cpu.idle") == "1"


@pytest.mark.parametrize("remaining", ["", '[groups.other]\nqos = "BE"\n'])
def test_a_removed_group_sends_its_processes_home(colod, job, remaining):
    own = colod.group("etl")["cgroup"]
    colod.reload(CPU + remaining)
    for controller in ("", "cpu"):
        assert kernel.cgroup_of(job.pid, controller) == kernel.cgroup_of("self", controller)
        assert not kernel.directory(controller, own).exists()
    assert bool(kernel.leftovers(colod.prefix)) == bool(remaining)


def test_a_second_daemon_and_a_restore_are_refused(colod, job):
    for flags in ([], ["--restore"]):
        done = subprocess.run(colod.command(*flags), capture_output=True, text=True, timeout=30)
        assert done.returncode == 1
        assert "already running" in done.stderr
    assert colod.feature("cpu")["state"] == "active"
    assert kernel.effective_quota(job.pid) < math.inf


def test_another_writer_is_repaired_and_counted(colod, job):
    top = colod.top("etl")
    kernel.lift_quota(top)
    kernel.write(top, "cpu.idle", "0")
    ticks = colod.status()["ticks"]
    until(lambda: colod.status()["ticks"] >= ticks + 2)  # one whole tick has passed
    assert kernel.quota(top) < math.inf
    assert kernel.read(top, "cpu.idle") == "1"
    repairs = colod.status()["drift_repairs"]
    assert (repairs["cpu.max"], repairs["cpu.idle"]) == (1, 1)


def test_pause_lifts_the_ceiling_survives_a_restart_and_ends(colod, job):
    assert colod.ctl("pause").returncode == 0
    until(lambda: kernel.effective_quota(job.pid) == math.inf)
    colod.kill()
    colod.start()
    until(lambda: colod.status()["ticks"] > 3)
    assert colod.status()["paused"]
    assert kernel.effective_quota(job.pid) == math.inf
    assert kernel.read(colod.top("etl"), "cpu.idle") == "1"
    assert colod.ctl("resume").returncode == 0
    settles(lambda: kernel.effective_quota(job.pid) < math.inf, seconds=1)


def test_pause_ends_at_its_time_limit(colod, job):
    assert colod.ctl("pause", "--for", "1.5s").returncode == 0
    until(lambda: kernel.effective_quota(job.pid) == math.inf)
    until(lambda: kernel.effective_quota(job.pid) < math.inf)
    assert "time limit" in until(lambda: colod.events("resume"))[0]["message"]
