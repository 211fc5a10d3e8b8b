"""The bridge between a real colod and Hadoop's own daemons."""

import os
import re
import signal
import time
import xml.etree.ElementTree as ElementTree

import pytest

from tests.support import kernel
from tests.yarn.cluster import KEPT, MINIMUM, OWN_SIZE, UID
from tests.yarn.host import MAX_MB, VCORES
from tests.yarn.jars import HADOOP

pytestmark = pytest.mark.timeout(900)


def start(cluster):
    host = cluster.host()
    cluster.start_resourcemanager()
    host.start()
    cluster.until(host.roomy)
    return host


def container(cluster, name, environment=()):
    """Starts one that sleeps. Returns its application, its PID, and the cgroups in which its command began."""
    file = cluster.folder / name
    command = f"cat /proc/self/cgroup >{file}.cgroup; cut -d' ' -f4 /proc/self/stat >{file}; exec sleep 1000"
    application = cluster.submit(command, environment)
    pid = int(cluster.until(lambda: file.read_text()))
    return application, pid, file.with_suffix(".cgroup").read_text()


@pytest.mark.parametrize("hadoop", [HADOOP, pytest.param("3.4.1", marks=pytest.mark.full)])
def test_the_node_follows_the_load_and_a_job_survives_three_evictions(cluster):
    cluster.yarn["yarn.nodemanager.resource.memory-mb"] = KEPT[0]
    host = start(cluster)
    colod = host.colod
    checked = host.run("check")
    assert checked.returncode == 0 and "Add to" not in checked.stdout, checked.stdout + checked.stderr

    host.load(0.4)
    cluster.settles(lambda: 1 < host.size()[1] <= VCORES * 0.6 and host.size()[0] == MAX_MB)
    host.load(0)
    cluster.settles(host.roomy)

    work = cluster.folder / "job"
    (work / "began").mkdir(parents=True)
    (work / "in").write_text("3\n40\n500\n")
    for folder in (work, work / "began"):
        os.chown(folder, UID, UID)
    client = cluster.java("job", cluster.conf("job"), "Squares", str(work))
    cluster.until(lambda: len(os.listdir(work / "began")) == 3)
    jobs = cluster.until(
        lambda: len(found := host.jobs()) == 4 and any(j["last"] for j in found.values()) and found
    )
    (master,) = (name for name, job in jobs.items() if job["last"])
    (application,) = cluster.rest("/apps")["apps"]["app"]
    assert master == cluster.attempt(application["id"])["containerId"]
    for name in ("nm1", host.bridge):
        assert colod.prefix not in kernel.cgroup_of(cluster.processes[name].pid, "cpu")

    host.load(0.7)
    cluster.settles(lambda: host.size() == KEPT and colod.get("load")["verdict"] == "hot")
    assert (
        host.jobs().keys() == jobs.keys() and cluster.node()["numContainers"] == 4
    )  # shrinking ends nothing
    (work / "spin").touch()
    colod.reload(host.colod_config('on_starvation = "evict"', threshold=50))
    cluster.until(lambda: len(colod.events("evict.end")) >= 3)
    colod.reload(host.colod_config())
    ends = [event["data"] for event in colod.events("evict.end")]
    assert all(end["by_manager"] and end["trigger"] == "cpu_starvation" for end in ends)
    assert {end["job"] for end in ends} == {job["job"] for job in jobs.values() if not job["last"]}
    assert list(host.jobs()) == [master]
    preempted = cluster.rest(f"/apps/{application['id']}")["app"]
    assert (preempted["numNonAMContainerPreempted"], preempted["numAMContainerPreempted"]) == (3, 0)

    (work / "finish").touch()
    host.load(0)
    assert client.wait(300) == 0, cluster.log("job")[-3000:]
    assert (work / "out" / "part-r-00000").read_text() == f"sum\t{3**2 + 40**2 + 500**2}\n"
    assert re.search(r"Killed map tasks=3\b", cluster.log("job"))
    assert len(os.listdir(work / "began")) == 6


@pytest.mark.full
def test_from_a_stock_cluster_through_every_restart_to_removal(cluster):
    """The steps of docs/yarn.md, in its order."""
    host = cluster.host()
    colod, conf = host.colod, cluster.node_conf(1)
    cluster.start_resourcemanager()
    cluster.start_nodemanager(1)
    colod.start(host.colod_config().partition("[groups.yarn]")[0])
    host.configure_bridge()
    cluster.until(lambda: host.size() == OWN_SIZE)

    checked = host.run("check")
    assert checked.returncode == 1, checked.stdout + checked.stderr
    advice = [line[2:] for line in checked.stdout.splitlines() if line.startswith("  ")]
    (line,) = (line for line in advice if "BASH_ENV" in line)
    name, path = (part.text for part in ElementTree.fromstring(line))
    assert path == "/etc/colod/yarn-hook.sh"
    group = "\n".join(each for each in advice if not each.startswith("<"))
    colod.reload(host.colod_config().partition("[groups.yarn]")[0] + group.replace('"evict"', '"wait"'))
    host.hook.write_text(host.run("example", "hook").stdout)
    assert cluster.node_conf(1, {name: host.hook}) == conf
    cluster.kill("nm1", signal.SIGTERM)
    cluster.start_nodemanager(1)
    cluster.until(lambda: "lets this user resize" in (time.sleep(2) or host.run("check").stdout))
    assert host.run("check").returncode == 0
    host.start_bridge()
    cluster.until(host.roomy)

    _, hooked, began_in = container(cluster, "hooked")
    assert f"/{colod.prefix}_be/group-yarn/run-container_" in began_in
    _, evasive, _ = container(cluster, "evasive", {"BASH_ENV": "/dev/null"})
    cluster.until(lambda: "/run-container_" in kernel.cgroup_of(evasive) and len(host.jobs()) == 2)
    assert cluster.log(host.bridge).count("into BE") >= 1
    jobs = set(host.jobs())

    def all_is_well():
        cluster.until(lambda: host.roomy() and cluster.node()["numContainers"] == 2)
        cluster.until(lambda: {name for name, job in host.jobs().items() if job["last"]} == jobs)
        assert kernel.alive(hooked) and kernel.alive(evasive)

    # While colod is away the node offers its floor.
    colod.kill()
    cluster.until(lambda: host.size() == KEPT)
    colod.start()
    all_is_well()

    # A deadline that a dead bridge left armed must not end anything once the node shrinks.
    cluster.kill(host.bridge)
    armed = {"resource": {"memory": MAX_MB - 1, "vCores": VCORES}, "overCommitTimeout": 0}
    cluster.rest("/nodes/localhost:9001/resource", "POST", armed)
    host.start_bridge()
    host.load(0.8)
    cluster.until(lambda: host.size() == KEPT)

    # The NodeManager registers again with the floor, which must not get it shut down.
    cluster.kill("rm")
    cluster.until(lambda: "cannot reach http://localhost:8088" in cluster.log(host.bridge))
    cluster.start_resourcemanager()
    cluster.until(lambda: cluster.node()["state"] == "RUNNING")
    host.load(0)
    all_is_well()

    starts = cluster.log("nm1").count("Registered with ResourceManager")
    cluster.kill("nm1")
    cluster.start_nodemanager(1)
    cluster.until(lambda: cluster.log("nm1").count("Registered with ResourceManager") > starts)
    all_is_well()

    evicted = colod.ctl("evict", str(evasive))
    assert "ended by its manager" in evicted.stdout, evicted.stderr
    assert kernel.alive(hooked) and "status: -102" in cluster.log("rm").replace("exit status", "status")

    cluster.until(host.roomy)
    assert cluster.kill(host.bridge, signal.SIGTERM) == 0
    assert host.size() != OWN_SIZE
    assert host.run("release").stdout == "localhost:9001 offers {} MB and {} vcores\n".format(*OWN_SIZE)
    assert host.size() == OWN_SIZE and kernel.alive(hooked)
    assert "Traceback" not in cluster.log(host.bridge)


def only_one_is_closed(hot, quiet):
    assert hot.size() == MINIMUM and quiet.roomy(), [
        (host.size(), host.colod.feature("capacity")["reason"]) for host in (hot, quiet)
    ]
    return True


@pytest.mark.full
def test_new_containers_go_to_the_quiet_host(cluster):
    cpus = sorted(os.sched_getaffinity(0))
    assert len(cpus) >= 2, "each host needs a CPU of its own"
    hosts = [cluster.host(number, [cpu]) for number, cpu in enumerate(cpus[:2], 1)]
    del cluster.yarn["yarn.nodemanager.aux-services"]  # both shuffles would want the same port
    cluster.start_resourcemanager()
    for host in hosts:
        host.start_nodemanager()
        host.configure_bridge()
        # Capacity alone would leave the loaded host room, so only its verdict can close it.
        host.colod.start(host.colod_config(load="cpu_high_percent = 45"))
        host.start_bridge()
    cluster.until(lambda: all(host.roomy() for host in hosts))
    for hot, quiet in (hosts, hosts[::-1]):
        quiet.load(0)
        hot.load(0.55)
        cluster.settles(lambda hot=hot, quiet=quiet: only_one_is_closed(hot, quiet))
        before = set(quiet.jobs())
        applications = [cluster.submit("sleep 1000") for _ in range(3)]
        attempts = cluster.until(lambda names=applications: [cluster.attempt(name) for name in names])
        assert {attempt["nodeId"] for attempt in attempts} == {f"localhost:{9000 + quiet.number}"}
        placed = {attempt["containerId"] for attempt in attempts}
        cluster.until(lambda quiet=quiet, wanted=before | placed: set(quiet.jobs()) == wanted)
    assert [len(host.jobs()) for host in hosts] == [3, 3]
