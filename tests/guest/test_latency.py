"""The slowdown budget under systemd, and on each layout of cgroups."""

import math
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support import answering, disk, kernel
from tests.support.colod import SPIN
from tests.support.engines import Engine, usual_manager
from tests.support.latency_cases import LatencyCases, Scene, config, from_its_page, holds_only_the_cause
from tests.support.units import systemctl
from tests.support.waiting import settles, until


@pytest.fixture(autouse=True)
def loopback():
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


@pytest.mark.guests(full=["v2", "hybrid", "v2-6.12", "debian13", "debian13-7"])
class TestBudget(LatencyCases):
    pass


@pytest.mark.guests(full=["v1"])
@pytest.mark.timeout(300)
def test_v1_says_that_it_cannot_time_requests_and_goes_by_a_histogram(colod):
    port = answering.free_port()
    scene = Scene(colod.start(config()), port=port)
    until(lambda: "only where cgroup v2 is mounted" in colod.feature("latency")["reason"])
    assert (colod.feature("latency")["state"], colod.group("web")["latency_source"]) == ("active", None)
    colod.reload(config(from_its_page(port)))
    holds_only_the_cause(colod, scene)


@pytest.mark.guests("v2", full=["hybrid", "v2-6.12"])
def test_units_are_timed_wherever_their_socket_was_opened_and_keep_their_filters(colod, units):
    ports = {name: answering.free_port() for name in ("plain", "activated")}
    units.start("plain.service", shlex.join(answering.command("serve", ports["plain"], "/run/clock")))
    units.define("activated.service", shlex.join(answering.command("serve", 0, "/run/clock")))
    units.install("activated.socket", f"[Socket]\nListenStream=127.0.0.1:{ports['activated']}\n")
    systemctl("start", "activated.socket")
    colod.start("".join(f'[groups.{name}]\nqos = "LS"\nunits = ["{name}"]\n' for name in ports))
    for (name, port), millis in zip(ports.items(), (30, 60), strict=True):
        client = colod.spawn(answering.command("client", port, f"wait {millis}"))
        until(lambda name=name: (colod.group(name)["requests_per_second"] or 0) > 3, timeout=60, every=0.5)
        assert colod.group(name)["latency_p50_us"] == pytest.approx(millis * 1000, rel=0.35)
        colod.end(client)

    with answering.connect(ports["plain"]) as connection:
        answering.ask(connection, "wait 1")
        systemctl("set-property", "--runtime", "plain", "IPAddressDeny=any")
        connection.settimeout(2)
        with pytest.raises(TimeoutError):
            answering.ask(connection, "wait 1")
    assert colod.stop() == 0
    assert (
        "colod_" not in subprocess.run(["bpftool", "cgroup", "tree"], capture_output=True, text=True).stdout
    )


@pytest.mark.guests(full=["v2"])
@pytest.mark.timeout(400)
def test_a_container_is_timed_behind_its_bridge_and_a_batch_container_is_no_client(colod):
    engine = Engine("docker", usual_manager("docker"))
    try:
        server, batch = (engine.run(name, NetworkMode="bridge") for name in ("web", "etl"))
        groups = (("web", "LS"), ("etl", "BE"))
        colod.start(
            "".join(f'[groups.{n}]\nqos = "{qos}"\ncontainers = [{{ name = "{n}" }}]\n' for n, qos in groups)
        )
        until(lambda: colod.group("web")["job_count"] and colod.group("etl")["job_count"])
        address = engine.call("GET", f"/containers/{server.id}/json")["NetworkSettings"]["IPAddress"]
        server.do("nc -ll -p 80 -e sh -c 'while read -r line; do sleep 0.$line; echo; done'")
        batch.do(f"sleep 3; while sleep 0.05; do echo 001; done | nc {address} 80 >/replies")
        with answering.connect(80, address) as connection:
            for _ in range(80):
                answering.ask(connection, "150")
        group = colod.group("web")
        assert group["latency_p50_us"] > 140_000 and 2 < group["requests_per_second"] < 7
        assert Path(f"/proc/{min(batch.pids())}/root/replies").stat().st_size > 20
    finally:
        engine.remove_containers()
        engine.close()


@pytest.mark.guests(full=["v2"])
@pytest.mark.timeout(400)
def test_a_unit_in_the_batch_slice_is_held_alone(colod, units):
    scene = Scene(colod.start(config()))
    inside = f"Slice={colod.group('etl')['slice']}"
    units.start("spin.service", "/bin/sh -c 'while :; do :; done'", inside)
    pid = units.start("flood.service", shlex.join(answering.command("job", scene.file)), inside)
    assert until(scene.held, timeout=120, every=0.5) == [kernel.cgroup_of(pid)]
    assert kernel.cores_used([pid], seconds=2)[0] < 0.15


@pytest.mark.guests(full=["v2", "v2-6.12"])
@pytest.mark.timeout(400)
def test_the_job_that_fills_a_disk_is_held_there_and_keeps_its_cpu(colod):
    slow = "modprobe null_blk queue_mode=2 irqmode=2 completion_nsec=4000000 hw_queue_depth=1 gb=1"
    with disk.prepared(slow, "rmmod null_blk"):
        colod.start('[io]\nceiling = false\n[groups.web]\nqos = "LS"\n[groups.etl]\nqos = "BE"\n')
        scene = Scene(colod, "read", target="/dev/nullb0")
        colod.run("etl", SPIN)
        job = colod.run("etl", disk.random_reads("/dev/nullb0", 8, "--numjobs=4", "--thread"))
        try:
            (hold,) = until(lambda: colod.feature("latency")["holds"], timeout=180, every=1)
            assert (hold["cgroup"], hold["resource"]) == (kernel.cgroup_of(job.pid), "disk")
            until(lambda: kernel.quota(hold["cgroup"]) == math.inf)
            with_colod = scene.mean()
            colod.post("pause")
            assert scene.mean() > 1.5 * with_colod
        finally:
            colod.end(job, *scene.clients, scene.server)


@pytest.mark.guests(full=["v2"])
@pytest.mark.timeout(400)
def test_a_slow_service_within_its_budget_lifts_a_ceiling_that_the_usual_mark_sets(colod):
    groups = '[groups.web]\nqos = "LS"\nmax_slowdown = "50%"\n[groups.etl]\nqos = "BE"\n'
    slow = "modprobe null_blk queue_mode=2 irqmode=2 completion_nsec=1000000 hw_queue_depth=1 gb=1"

    def reads():
        return disk.rates(lambda: disk.device_stat("/dev/nullb0"), 3)[0]

    with disk.prepared(slow, "rmmod null_blk"):
        colod.start("[latency]\nenabled = false\n" + groups)
        port = answering.free_port()
        started = [colod.run("web", answering.command("serve", port, colod.folder / "clock"))]
        started += [colod.spawn(answering.command("client", port, "read 80 /dev/nullb0")) for _ in range(4)]
        started += [colod.run("etl", disk.random_reads("/dev/nullb0", 4))]
        try:
            until(lambda: colod.events("io.cut"), timeout=60)
            control = reads()
            colod.reload(groups)
            until(lambda: colod.feature("io")["disks"][0]["allowed_ms"] > 5, timeout=120, every=1)
            settles(lambda: reads() > 1.3 * control, seconds=3, timeout=120)
        finally:
            colod.end(*started)
