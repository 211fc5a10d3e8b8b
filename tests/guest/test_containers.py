"""Debian's Docker and Podman. Each is started once, and again only for its other cgroup manager."""

import os
import re
import signal
import subprocess
from contextlib import closing, contextmanager

import pytest

from tests.support import kernel, memory
from tests.support.engines import Engine, usual_manager
from tests.support.memory import MIB
from tests.support.net_cases import is_free, net, obeys
from tests.support.network import HOST, HOST6, MBIT, PEER, PEER6, Namespace, addressed
from tests.support.traffic import Traffic
from tests.support.units import show, systemctl
from tests.support.waiting import settles, until

pytestmark = pytest.mark.timeout(600)

BATCH, ALWAYS = {"tier": "batch"}, {"Name": "always"}
GROUPS = """
[groups.web]
qos = "LS"
containers = [{ name = "web" }]
[groups.night-etl]
qos = "BE"
containers = [{ label = "tier=batch" }, { name = "etl-*", image = "busybox" }]
"""
SPIN = "yes >/dev/null"
RATE = 4 * MBIT


def engines(*names):
    """`+` marks the cgroup manager that is not the engine's default."""
    return pytest.mark.parametrize("engine", names, indirect=True)


@pytest.fixture(scope="module")
def started():
    running = {}
    yield running
    for each in running.values():
        each.close()


@pytest.fixture
def engine(request, started, colod):
    """Depends on `colod` so that the containers end before its cgroups are removed."""
    kind = request.param.removesuffix("+")
    (other,) = {"systemd", "cgroupfs"} - {usual_manager(kind)}
    manager = usual_manager(kind) if request.param == kind else other
    if kind in started and started[kind].manager != manager:
        started.pop(kind).close()
    if kind not in started:
        started[kind] = Engine(kind, manager)
    yield started[kind]
    print(colod.answers())
    started[kind].remove_containers()


def taken(colod, group, *containers):
    until(
        lambda: {job["name"] for job in colod.group(group)["jobs"]} == {each.job for each in containers}, 90
    )


def own_limits(guest):
    disk = [{"Path": os.path.realpath(guest.spare_drive), "Rate": 5 * MIB}]
    return {"Memory": 200 * MIB, "NanoCpus": 1_500_000_000, "CpuShares": 512, "BlkioDeviceReadBps": disk}


def ended(colod, container):
    """The event, once the engine too has the container as stopped for good."""
    (end,) = until(lambda: [e for e in colod.events("evict.end") if e["data"]["job"] == container.job], 120)
    until(lambda: container.state["Status"] == "exited", 120, every=0.5)
    assert end["data"]["ended"]
    return end["data"]


@pytest.mark.guests("debian13", full=["v2", "v1"])
@engines("docker", pytest.param("podman", marks=pytest.mark.full))
def test_a_service_keeps_its_cpu_and_memory_and_all_get_their_limits_back(colod, engine, guest):
    web = engine.run("web", Memory=900 * MIB)
    limited = engine.run("etl-1", **own_limits(guest))
    before, places = (web.limits(), limited.limits()), (web.places(), limited.places())
    assert f"{5 * MIB}" in str(before[1])
    colod.start(GROUPS + "[evict]\nhigh_percent = 75\nlow_percent = 68\n")
    hog = engine.run("hog", BATCH, RestartPolicy=ALWAYS)
    taken(colod, "web", web)
    taken(colod, "night-etl", limited, hog)
    until(lambda: kernel.read(hog.path, "cpu.idle") == "1" and memory.oom_score(hog.pid) == 900)
    assert web.places() >= places[0] and limited.places() == places[1]
    assert kernel.effective_quota(limited.pid) <= 1.5
    assert kernel.memory_limit(kernel.cgroup_of(limited.pid, "memory")) == 200 * MIB

    # Unmanaged, the three would share the CPUs about equally.
    for container in (web, limited, hog):
        container.do(SPIN, SPIN)
    until(lambda: all(len(each.pids()) == 3 for each in (web, limited, hog)))

    def service_wins():
        service, batch = kernel.cores_used(web.pids(), limited.pids() + hog.pids(), seconds=1)
        print(f"the service uses {service:.2f} cores, and batch work {batch:.2f}")
        return service > 4 * batch + 1

    settles(service_wins)
    for container in (web, limited, hog):
        container.do("killall yes")
    until(lambda: all(len(each.pids()) == 1 for each in (web, limited, hog)))

    hog.hold(held := memory.percent(16))
    until(lambda: memory.used(hog.path) >= held)
    assert not colod.events("evict.start")
    kills = memory.oom_kills()
    web.hold(memory.beyond(20))
    end = ended(colod, hog)
    assert (end["trigger"], end["stopped_by_engine"]) == ("watermark", True)
    assert kernel.alive(web.pid) and len(web.pids()) >= 3 and memory.oom_kills() == kills
    web.do("killall dd sleep")
    for name in ("cpu", "containers"):
        assert colod.feature(name)["state"] == "active", colod.feature(name)

    assert colod.stop() == 0
    assert web.limits() == before[0]
    assert limited.limits() == before[1]
    assert web.places() >= places[0] and limited.places() == places[1]
    assert [each.state["Status"] for each in (web, limited, hog)] == ["running", "running", "exited"]


@contextmanager
def uplink():
    """A peer behind a link of the guest's own namespace, which is the one that the engines use."""
    with closing(Namespace()) as peer:
        lines = [f"link add eth0 type veth peer name eth0 netns {peer.pid}", *addressed("eth0", HOST, HOST6)]
        subprocess.run(["ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)
        peer.ip(*addressed("eth0", PEER, PEER6))
        # Docker's policy would drop what Podman's nftables rules let through.
        subprocess.run(["iptables", "-P", "FORWARD", "ACCEPT"], check=True)
        traffic = Traffic(type("Network", (), {"peer": peer}))
        try:
            yield traffic
        finally:
            traffic.stop()
            subprocess.run(["ip", "link", "del", "eth0"], check=True)


def stream(traffic, container, way):
    with traffic.listen() as listener:
        client = f"nc {PEER} {listener.getsockname()[1]}"
        container.do(f"{client} </dev/zero" if way == "egress" else f"sleep 200 | {client} >/dev/null")
        return traffic.keep(listener.accept()[0], sends=way == "ingress")


@pytest.mark.guests(full=["v2", "v1", "debian13"])
@engines("docker", "podman")
def test_traffic_is_shaped_on_a_bridge_and_on_the_hosts_network(colod, engine, guest):
    with uplink() as traffic:
        bridged = engine.run("etl-bridged", NetworkMode="bridge")
        before, places = bridged.limits(), bridged.places()
        colod.start(net(RATE) + GROUPS)
        on_host = engine.run("etl-host", NetworkMode="host")
        taken(colod, "night-etl", bridged, on_host)
        if guest.kernel == "6.1":  # later ones need no qdisc
            until(lambda: "clsact" in re.findall(r"qdisc (\w+) \S+ dev veth", tc()))
        for container, way in ((bridged, "egress"), (bridged, "ingress"), (on_host, "egress")):
            obeys(RATE, stream(traffic, container, way))
            traffic.stop()
        assert colod.feature("net")["problems"] == [] and bridged.places() >= places

        colod.reload(net(RATE) + GROUPS.replace('"web" }', '"etl-bridged" }'))
        taken(colod, "web", bridged)
        is_free(RATE, stream(traffic, bridged, "egress"))
        traffic.stop()
        colod.kill()
        assert colod.restore("--all").returncode == 0
        assert "clsact" not in tc() and bridged.limits() == before and bridged.places() >= places


def tc():
    return subprocess.run(["tc", "qdisc"], capture_output=True, text=True, check=True).stdout


@pytest.mark.guests(full=["v1"])
@engines("docker")
def test_an_update_a_freeze_and_an_engine_that_hangs_or_restarts(colod, engine):
    slow = "[cpu]\nmode = 'threshold'\nthreshold_percent = 20\n[containers]\ntimeout = 4\n"
    starving = "[evict]\ngrace = 1\nstarvation_window = 2\nstarvation_percent = 90\n"
    colod.start(slow + starving + GROUPS)
    job = engine.run("etl-1", RestartPolicy=ALWAYS)
    taken(colod, "night-etl", job)
    until(lambda: kernel.read(job.path, "cpu.idle") == "1")
    job.call("POST", "update", {"NanoCpus": 100_000_000, "Memory": 50 * MIB, "MemorySwap": 100 * MIB})
    until(lambda: kernel.read(job.path, "cpu.idle") == "1")
    assert kernel.quota(job.path) <= 0.1 and kernel.memory_limit(job.path) == 50 * MIB
    assert colod.stop() == 0
    assert kernel.quota(job.path) == 0.1 and kernel.memory_limit(job.path) == 50 * MIB

    colod.start(slow + starving + GROUPS + 'on_starvation = "freeze"\n')
    frozen = engine.run("etl-2")
    frozen.do(SPIN, SPIN)
    until(lambda: colod.feature("evict")["frozen"] == [frozen.job], 90)
    frozen.call("POST", "stop?t=100")
    assert frozen.state["ExitCode"] == 0

    dockerd = int(show("docker.service", "MainPID"))
    os.kill(dockerd, signal.SIGSTOP)
    try:
        colod.post("evictions", job="etl-1")
        until(lambda: colod.events("evict.end") and not kernel.alive(job.pid))
        assert "may be restarted" in until(lambda: colod.events("evict.engine"))[0]["message"]
    finally:
        os.kill(dockerd, signal.SIGCONT)
    until(lambda: job.state["Status"] == "exited", 120, every=0.5)

    systemctl("stop", *engine.units)
    until(lambda: colod.feature("containers")["state"] == "degraded")
    systemctl("start", *engine.units)  # which restarts it, as its policy says
    until(lambda: colod.feature("containers")["state"] == "active", 90)
    taken(colod, "night-etl", job)


@pytest.mark.guests(full=["v2", "v1"])
@engines("docker", "podman", "docker+", "podman+")
def test_the_parent_that_status_prints_works_whatever_colod_does(colod, engine, guest):
    everything = '[groups.all]\nqos = "BE"\nmatch = [{ exe = "/bin/busybox" }]\ntake_from = ["*"]\n'
    colod.start("[cpu]\nmin_percent = 60\n" + GROUPS + everything)
    outside = engine.run("etl-outside", PidMode="host")
    places = outside.places()
    taken(colod, "night-etl", outside)
    (note,) = (note for note in colod.group("night-etl")["notes"] if outside.job in note)
    parent = re.search(r"--cgroup-parent='(.*?)' \(in Compose, cgroup_parent: '\1'\)", note)[1]
    assert parent.startswith("/") == (engine.manager == "cgroupfs")

    limits = own_limits(guest) | ({} if kernel.V2 else {"NanoCpus": 0})
    inside = engine.run("unselected", CgroupParent=parent, RestartPolicy=ALWAYS, **limits)
    before, home = inside.places(), colod.group("night-etl")["cgroup"]
    assert os.path.dirname(inside.path) == home
    taken(colod, "night-etl", outside, inside)
    assert outside.places() >= places and colod.group("all")["job_count"] == 0
    outside.call("POST", "stop?t=100")
    assert outside.state["ExitCode"] == 0
    taken(colod, "night-etl", inside)

    def intact():
        assert inside.places() >= before
        assert kernel.memory_limit(kernel.cgroup_of(inside.pid, "memory")) == 200 * MIB
        assert f"{5 * MIB}" in str(inside.limits())
        own = kernel.cgroup_of(inside.pid, "cpu")
        assert kernel.quota(own) == 1.5 if kernel.V2 else kernel.read(own, "cpu.shares") == "512"
        return True

    systemctl("daemon-reload")
    colod.run("night-etl", ["true"]).wait()
    until(intact)
    assert colod.stop() == 0 and intact()
    assert kernel.read(os.path.dirname(home), "cpu.idle") == "1"
    assert subprocess.run(**colod._launch("--restore", "--all")).returncode == 0
    assert intact() and kernel.read(os.path.dirname(home), "cpu.idle") == "0"
    colod.start()
    taken(colod, "night-etl", inside)
    until(intact)
    assert inside.call("GET", "stats?stream=false")["memory_stats"]["usage"] > 0
    assert colod.status()["problems"] == []
    for name in ("cpu", "containers"):
        assert colod.feature(name)["state"] == "active", colod.feature(name)

    colod.post("evictions", job="unselected")
    end = ended(colod, inside)
    assert (end["stopped_by_engine"], end["sigkill_count"], inside.state["ExitCode"]) == (True, 0, 0)
    taken(colod, "night-etl")
    # Podman's conmon outlives its container, and would keep the slice.
    until(lambda: not any(file.read_text() for file in kernel.directory("", home).rglob("cgroup.procs")), 90)
    assert colod.stop() == 0
    until(lambda: not systemctl("list-units", "--plain", "--no-legend", f"{colod.prefix}*"))


@pytest.mark.guests(full=["v2"])
@engines("docker", "podman")
def test_an_evicted_container_is_started_again_if_its_group_asks_for_that(colod, engine):
    colod.start(GROUPS + 'retry = 1\nevict_grace = "1s"\n')
    container = engine.run("again", BATCH)
    for attempt in (1, 2):
        until(
            lambda n=attempt: (
                [(j["attempt"], j["state"]) for j in colod.get("jobs")["jobs"]] == [(n, "running")]
            ),
            90,
        )
        assert container.state["Running"]
        colod.post("evictions", job="again")
    until(lambda: len(colod.events("evict.end")) == 2)
    settles(lambda: not container.state["Running"], seconds=8)
