"""BE's measured CPU use, on this machine's kernel."""

import math
import os

import pytest

from tests.support import kernel
from tests.support.colod import SLEEP, SPIN, steady
from tests.support.waiting import settles, until

CPUS = os.cpu_count()
CPU = '[cpu]\nmode = "threshold"\nrecover_percent = 30\n'
GROUPS = '[groups.web]\nqos = "LS"\n[groups.etl]\nqos = "BE"\n'


def spin(colod, group, count=CPUS):
    return [colod.run(group, SPIN).pid for _ in range(count)]


def test_be_follows_the_formula_as_service_load_rises_and_falls(colod):
    batch, seen = spin(colod.start(CPU + GROUPS), "etl"), []

    def follows(share):
        others, used = kernel.others_and(batch, seconds=1)
        assert others < share * CPUS + 0.25, "something else is busy"
        assert used == pytest.approx(max(0.05 * CPUS, 0.65 * CPUS - others), abs=0.1)
        return used

    for share in (0.15, 0.4, 0.9, 0.15):
        services = [colod.run("web", steady(share)) for _ in range(CPUS)]
        seen.append(settles(lambda share=share: follows(share)))
        colod.end(*services)
    assert seen[0] > seen[1] > seen[2] < seen[3]
    cut = colod.events("cpu.cut")[-1]["data"]
    assert cut["ceiling"] == pytest.approx(max(0.05 * CPUS, 0.65 * CPUS - cut["others_used"]), abs=0.05)
    assert len(colod.log.read_text().splitlines()) < 8


def test_mid_batch_and_free_share_the_ceiling_in_that_order(colod):
    names = ("mid", "batch", "free")
    colod.start(CPU + "".join(f'[groups.{name}]\nqos = "BE"\npriority = "{name}"\n' for name in names))
    free = spin(colod, "free", 2 * CPUS)
    settles(lambda: kernel.cores_used(free, seconds=0.5)[0] > 0.4 * CPUS, seconds=1)
    batch = spin(colod, "batch")
    settles(lambda: (used := kernel.cores_used(batch, free, seconds=0.5))[0] > 10 * used[1] > 0, seconds=1)
    mid = spin(colod, "mid")
    settles(
        lambda: (used := kernel.cores_used(mid, batch + free, seconds=0.5))[0] > 10 * used[1] > 0, seconds=1
    )


@pytest.mark.full
def test_one_service_wins_against_fifty_groups(colod):
    colod.start(CPU + GROUPS + "".join(f'[groups.g{n}]\nqos = "BE"\n' for n in range(50)))
    batch = [colod.run(f"g{n}", SPIN).pid for n in range(50)]
    service = spin(colod, "web")
    settles(lambda: (used := kernel.cores_used(service, batch, seconds=0.7))[0] > 10 * used[1], seconds=1)


def test_a_groups_own_limit_binds_under_the_ceiling_and_outlives_the_daemon(colod):
    batch = spin(colod.start(CPU + GROUPS + 'cpu_limit = "250m"\n'), "etl")
    settles(lambda: kernel.cores_used(batch, seconds=1)[0] == pytest.approx(0.25, abs=0.03), seconds=1)
    services = [colod.run("web", SPIN) for _ in range(CPUS)]
    settles(lambda: kernel.effective_quota(batch[0]) == pytest.approx(min(0.25, 0.05 * CPUS)), seconds=1)
    assert colod.feature("cpu")["state"] == "active"
    colod.kill()
    colod.end(*services)
    assert colod.restore().returncode == 0
    assert kernel.effective_quota(batch[0]) == 0.25


def test_the_cpuset_policy_suppresses_a_small_host_and_lets_go(colod):
    policy = CPU + 'policy = "cpuset"\nthreshold_percent = 60\n'
    batch = spin(colod.start(policy + GROUPS), "etl")
    settles(lambda: len(os.sched_getaffinity(batch[0])) <= max(1, int(0.6 * CPUS + 0.1)), seconds=1)
    spin(colod, "web")
    settles(lambda: kernel.effective_quota(batch[0]) < 1 or CPUS >= 20, seconds=1)
    colod.reload(CPU + GROUPS)
    settles(lambda: os.sched_getaffinity(batch[0]) == os.sched_getaffinity(0), seconds=1)
    colod.reload(policy + GROUPS)
    settles(lambda: len(os.sched_getaffinity(batch[0])) < CPUS, seconds=1)
    colod.stop()
    assert os.sched_getaffinity(batch[0]) == os.sched_getaffinity(0)
    assert kernel.effective_quota(batch[0]) == math.inf


def test_node_cpus_confines_be_and_counts_only_those(colod):
    batch = spin(colod.start("[node]\ncpus = [1]\n" + CPU + GROUPS), "etl")
    colod.spawn(["taskset", "-c", "0", *SPIN])
    assert os.sched_getaffinity(batch[0]) == {1}
    settles(lambda: kernel.cores_used(batch, seconds=0.7)[0] == pytest.approx(0.65, abs=0.15), seconds=1)
    assert colod.get("capacity")["cpu"]["total"] == 1


def test_without_cpu_idle_each_thread_is_idle_and_gets_its_own_policy_back(colod):
    tasks = CPU + 'idle = "tasks"\n'
    colod.start(tasks + GROUPS)
    normal, batch = colod.run("etl", SLEEP), colod.run("etl", ["chrt", "--batch", "0", *SLEEP])
    assert os.sched_getscheduler(normal.pid) == os.SCHED_IDLE
    until(
        lambda: (
            "sleep" in os.readlink(f"/proc/{batch.pid}/exe")
            and os.sched_getscheduler(batch.pid) == os.SCHED_IDLE
        )
    )
    assert kernel.read(colod.top("etl"), "cpu.weight" if kernel.V2 else "cpu.shares") in ("1", "10")
    assert colod.feature("cpu")["idle_class"] == "SCHED_IDLE"
    colod.reload(CPU + GROUPS)
    assert [os.sched_getscheduler(job.pid) for job in (normal, batch)] == [os.SCHED_OTHER, os.SCHED_BATCH]
    assert kernel.read(colod.top("etl"), "cpu.idle") == "1"
    colod.reload(tasks + GROUPS)
    assert colod.feature("cpu")["state"] == "active"
    colod.reload(tasks)
    assert os.sched_getscheduler(normal.pid) == os.SCHED_OTHER


def test_a_dry_run_shows_its_decisions_and_changes_nothing(colod):
    (colod.folder / "run").mkdir()  # it answers on the socket only if it need make no folder for it
    colod.start(CPU + GROUPS, "--dry-run")
    until(lambda: "would cut BE's ceiling" in colod.log.read_text())
    assert "would set cpu.idle to 1" in colod.log.read_text()
    assert kernel.leftovers(colod.prefix) == []
    assert not (colod.folder / "state").exists()
    assert colod.feature("cpu")["state"] == "observing"
    assert "dry run" in colod.ctl("run", "--group", "etl", "--", "true").stderr
    assert colod.stop() == 0
