"""Clusters that are not set up like the others: older, with ACLs, or with more than one master on a node."""

import os

import pytest

from tests.support import answering, kernel
from tests.support.colod import CPU_ONLY, Colod
from tests.support.latency_cases import Scene
from tests.support.yarn import write_site
from tests.yarn.cluster import KEPT, MINIMUM, USER
from tests.yarn.spark import EXECUTOR_MB, STOCK, Spark

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]


@pytest.mark.parametrize("hadoop", ["3.2.4"])
def test_a_hadoop_that_cannot_resize_is_refused_once(cluster):
    cluster.start_resourcemanager()
    host = cluster.host().start()
    assert cluster.processes.pop(host.bridge).wait(120) == 2
    assert cluster.log(host.bridge).count("is Hadoop 3.2.4, and resizing a node needs 3.3") == 1


@pytest.mark.parametrize("hadoop", ["3.3.6"])
@pytest.mark.parametrize(
    "key", ["yarn.scheduler.minimum-allocation-mb", "yarn.resource-types.memory-mb.minimum-allocation"]
)
def test_the_minimum_is_the_resourcemanagers_own_so_the_node_outlives_its_restart(cluster, key):
    cluster.yarn["yarn.nodemanager.resource.memory-mb"] = 1024
    write_site(cluster.folder / "conf-rm" / "resource-types.xml", {key: 512} if "types" in key else {})
    only_there = {} if "types" in key else {key: 512}
    cluster.start_resourcemanager(more=only_there)
    host = cluster.host(max_mb=256).start()
    cluster.settles(lambda: host.size()[0] < 1024)
    assert host.size()[0] == 512
    cluster.kill("rm")
    cluster.start_resourcemanager(more=only_there)
    cluster.settles(lambda: cluster.node()["state"] == "RUNNING" and host.size()[0] == 512)


def test_containers_that_acls_hide_are_spared(cluster):
    cluster.yarn |= {"yarn.acl.enable": "true", "yarn.admin.acl": USER}
    cluster.yarn["yarn.scheduler.capacity.root.acl_administer_queue"] = USER
    cluster.start_resourcemanager()
    host = cluster.host().start(bridge='user = "visitor"')
    cluster.until(host.roomy)
    cluster.submit("sleep 1000")
    cluster.settles(lambda: [job["last"] for job in host.jobs().values()] == [True])
    assert "ACLs hide applications" in host.run("check").stdout


def test_a_restarted_master_is_the_newest_whatever_its_id(cluster):
    cluster.yarn["yarn.resourcemanager.am.max-attempts"] = 2
    cluster.start_resourcemanager()
    host = cluster.host().start()
    cluster.until(host.roomy)

    def masters():
        jobs = host.jobs()
        return (
            len(jobs) == 2
            and all(job["last"] for job in jobs.values())
            and [jobs[n]["job"] for n in sorted(jobs)]
        )

    first = cluster.submit("sleep 1000", attempts=2)
    cluster.until(host.jobs)
    second = cluster.submit("sleep 1000")
    older, _ = cluster.until(masters)
    # YARN would take the other one first, so this one is ended by signal.
    assert "by its manager" not in host.colod.ctl("evict", older).stdout
    restarted, _ = cluster.until(lambda: (found := masters()) and older not in found and found)
    assert "ended by its manager" in host.colod.ctl("evict", restarted).stdout
    preempted = [cluster.rest(f"/apps/{name}")["app"]["numAMContainerPreempted"] for name in (first, second)]
    assert preempted == [1, 0]


def test_a_variable_is_taken_from_the_nodemanagers_options(cluster):
    cluster.yarn["yarn.nodemanager.resource.memory-mb"] = "${site.node.mb}"
    cluster.start_resourcemanager()
    host = cluster.host()
    cluster.node_conf(1)
    host.configure_bridge()
    host.colod.start(host.colod_config())
    host.start_bridge()
    cluster.until(lambda: "define site.node.mb in yarn-site.xml" in cluster.log(host.bridge))
    cluster.jvm += " -Dsite.node.mb=3000"
    host.start_nodemanager()
    cluster.until(host.roomy)
    cluster.kill(host.bridge)
    assert "offers 3000 MB" in host.run("release").stdout


def test_of_two_hot_nodes_one_stays_large_enough_for_the_largest_container(cluster):
    del cluster.yarn["yarn.nodemanager.aux-services"]
    cluster.start_resourcemanager()
    cpus = sorted(os.sched_getaffinity(0))
    hosts = [cluster.host(number, [cpu]).start() for number, cpu in enumerate(cpus[:2], 1)]
    cluster.until(lambda: all(host.roomy() for host in hosts))
    for host in hosts:
        host.load(0.7)
    cluster.settles(lambda: sorted(host.size() for host in hosts) == [MINIMUM, KEPT])
    largest, other = sorted(hosts, key=lambda host: host.size(), reverse=True)
    cluster.kill(largest.bridge)
    cluster.rest(
        f"/nodes/localhost:{9000 + largest.number}/resource",
        "POST",
        {"resource": {"memory": 128, "vCores": 1}},
    )
    cluster.settles(lambda: other.size() == KEPT)


def test_a_task_that_stays_held_moves_to_the_other_node(cluster):
    del cluster.yarn["yarn.nodemanager.aux-services"]
    cluster.yarn |= STOCK
    cluster.start_resourcemanager()
    forced = CPU_ONLY.replace("[evict]\nenabled = false\n", "")
    host = cluster.host(colod=Colod('driver = "cgroupfs"\n', forced=forced), max_mb=8192)
    host.start_nodemanager()
    host.configure_bridge()
    host.config.write_text(host.config.read_text().replace('hold = "3s"', 'hold = "1min"'))
    colod = host.colod.start(host.colod_config(load="cpu_high_percent = 100", manager=', max_hold = "5s"'))
    host.start_bridge()
    cluster.until(host.roomy)
    spark = Spark(cluster, executors=1)
    (executor,) = cluster.until(lambda: spark.working(host))

    # The service is slow exactly while this process of the executor's runs.
    scene = Scene(colod)
    harmful = colod.spawn(answering.command("job", scene.file))
    (path,) = (job["cgroup"] for job in colod.group("yarn")["jobs"] if job["name"] == executor)
    for controller in ("cpu", "cpuacct", ""):
        (kernel.directory(controller, path) / "cgroup.procs").write_text(str(harmful.pid))
    cluster.until(lambda: "no other node has room for it" in cluster.log(host.bridge))
    assert scene.held() == [path] and host.size()[0] == 8192 - EXECUTOR_MB and spark.preempted() == (0, 0)

    cluster.node_conf(2)
    cluster.start_nodemanager(2)
    cluster.until(lambda: spark.preempted() == (1, 0) and cluster.node(2)["numContainers"] == 1)
    (end,) = cluster.until(lambda: colod.events("evict.end"))
    assert end["data"].items() >= {"trigger": "slowdown", "by_manager": True, "job": executor}.items()
    spark.finish()
