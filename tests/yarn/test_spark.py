"""Spark with stock executors, on Hadoop's own daemons."""

import signal

import pytest

from tests.support import kernel
from tests.support.waiting import holds
from tests.yarn.cluster import FAIR, KEPT, MARK
from tests.yarn.spark import STOCK, Spark

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]


def start(cluster, settings=()):
    cluster.yarn |= STOCK | dict(settings)
    cluster.start_resourcemanager()
    return cluster.host(max_mb=8192)


@pytest.mark.parametrize("scheduler", [{}, FAIR], ids=["capacity", "fair"])
def test_a_job_that_is_submitted_to_a_hot_cluster_survives_a_spike_ten_preemptions_and_a_restart(
    cluster, scheduler
):
    most = 6144 if scheduler == FAIR else 8192
    host = start(
        cluster, scheduler | {"yarn.nodemanager.resource.memory-mb": most} if scheduler else {}
    ).start()
    colod = host.colod
    host.load(0.65)
    cluster.settles(lambda: colod.get("load")["verdict"] == "hot" and host.size()[0] <= KEPT[0])
    spark = Spark(cluster)
    cluster.until(lambda: spark.report()["state"] == "RUNNING")
    holds(lambda: not spark.working(host) and cluster.node()["numContainers"] == 1, seconds=5, every=1)
    host.load(0)
    cluster.until(lambda: len(spark.working(host)) == 2)

    host.load(0.7)
    spark.tell("spin")
    colod.reload(host.colod_config('on_starvation = "evict"', threshold=50))
    cluster.until(lambda: spark.preempted() == (2, 0) and len(host.jobs()) == 1)
    colod.reload(host.colod_config())
    spark.tell("spin", False)
    host.load(0)

    for _ in range(4):
        older, newer = cluster.until(lambda: len(working := spark.working(host)) == 2 and working)
        before = spark.preempted()[0]
        assert "ended by its manager" in colod.ctl("evict", older).stdout
        if spark.preempted()[0] == before + 1:  # both were allocated in the same millisecond
            assert "ended by its manager" in colod.ctl("evict", newer).stdout
        cluster.until(lambda gone=newer: gone not in spark.working(host))
        cluster.until(lambda before=before: spark.preempted()[0] == before + 2)
    assert spark.preempted() == (10, 0)

    working = cluster.until(lambda: len(found := spark.working(host)) == 2 and found)
    starts = cluster.log("nm1").count("Registered with ResourceManager")
    cluster.kill("nm1", signal.SIGTERM)
    cluster.start_nodemanager(1)
    cluster.until(lambda: cluster.log("nm1").count("Registered with ResourceManager") > starts)
    cluster.settles(lambda: host.size()[0] == most and spark.working(host) == working)
    spark.finish()
    assert all(end["data"]["by_manager"] for end in colod.events("evict.end"))
    # CapacityScheduler takes marks without harm, which also shows that the log would have them.
    assert (MARK in cluster.log("rm")) == (scheduler != FAIR)


def test_an_application_survives_the_preemption_of_more_masters_than_it_has_attempts(cluster):
    host = start(cluster).start()
    cluster.until(host.roomy)
    spark = Spark(cluster, executors=1, more={"driver.memory": "1g"})
    for count in (1, 2, 3):
        cluster.until(lambda: spark.working(host))
        (master,) = cluster.until(lambda: [job["job"] for job in host.jobs().values() if job["last"]])
        assert "ended by its manager" in host.colod.ctl("evict", master).stdout
        cluster.until(lambda count=count: spark.preempted()[1] == count)
    spark.finish()


def test_containers_in_yarns_own_cgroups_are_jobs_there_and_keep_their_limits(cluster):
    if kernel.V2:
        pytest.skip("this Hadoop has only cgroup v1; the guest v1-java runs it")
    host = start(cluster)
    colod, top = host.colod, f"/{host.colod.prefix}_yarn"
    cluster.yarn |= cluster.own_cgroups(top)
    cluster.yarn["yarn.nodemanager.resource.cpu-vcores"] = 4
    host.start()
    assert cluster.processes.pop(host.bridge).wait(60) == 2
    assert f'add cgroups = ["{top}/*"]' in cluster.log(host.bridge)
    assert f'add cgroups = ["{top}/*"]' in host.run("check").stdout

    named = f'cgroups = ["{top}/*"]'
    colod.reload(host.colod_config(named))
    host.start_bridge()
    cluster.until(host.roomy)
    spark = Spark(cluster, executors=1)
    (executor,) = cluster.until(lambda: spark.working(host))
    path = f"{top}/{executor}"
    pids = [int(pid) for pid in (kernel.directory("", path) / "cgroup.procs").read_text().split()]
    assert pids and all(kernel.cgroup_of(pid, "cpu") == path for pid in pids) and kernel.is_idle(top)
    own = len(host.cpus) / 4
    colod.post("pause")
    cluster.until(lambda: kernel.quota(path) == pytest.approx(own))
    colod.post("resume")

    spark.tell("spin")
    host.load(0.45)
    colod.reload(host.colod_config(named, threshold=50))
    cluster.settles(lambda: kernel.quota(path) < own * 0.6)
    host.load(0)
    colod.reload(host.colod_config(named))
    assert "ended by its manager" in colod.ctl("evict", executor).stdout
    cluster.until(lambda: spark.working(host) not in ([], [executor]))
    spark.finish()
    cluster.until(lambda: not kernel.directory("", top).exists())
