"""The network feature where the kernel has fq_codel, bonds, VLANs and net_cls, and under systemd."""

import re
import shlex
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support import kernel, net_cases
from tests.support.colod import program
from tests.support.net_cases import BATCH, degraded, in_batch, is_free, net, obeys
from tests.support.network import MBIT, PEER, PEER6, NetColod, Network
from tests.support.traffic import Marks, Traffic, kernel_ceiling, rates
from tests.support.units import systemctl
from tests.support.waiting import settles, until

RATE = 4 * MBIT
# Keeps a stream that is not shaped yet from taking all of an emulated CPU.
SLOW = f"root tbf rate {5 * RATE}bit burst 70k latency 50ms"


@pytest.fixture
def network():
    with closing(Network()) as made:
        yield made


@pytest.fixture
def colod(network):
    with closing(NetColod(network.host)) as daemon:
        yield daemon


@pytest.fixture
def traffic(network, colod):
    made = Traffic(network)
    yield made
    made.stop()


def as_unit(network, units, name):
    def start(command):
        line = shlex.join(command).replace("$", "$$")
        units.start(name, line, f"NetworkNamespacePath=/proc/{network.host.pid}/ns/net")

    return start


def bond(network, *members):
    for side in (network.host, network.peer):
        if "bond0" not in side.links():
            side.ip("link add bond0 up type bond mode balance-xor miimon 100")
    for member in members:
        network.cable(member)
    for side in (network.host, network.peer):
        side.ip(*(f"link set {member} master bond0" for member in members))


@pytest.mark.guests(full=["v2", "v1", "old", "debian13-7"])
def test_the_kernel_makes_way_for_a_service_before_the_daemon_can(network, colod, traffic):
    net_cases.check_making_way(network.connect(), colod, traffic)


@pytest.mark.guests(full=["v1", "v2", "v2-6.12"])
def test_jobs_and_units_are_shaped_and_marked_on_a_vlan_over_a_bond(network, colod, units, traffic):
    bond(network, "eth0", "eth1")
    for side in (network.host, network.peer):
        side.ip("link add link bond0 name vlan7 type vlan id 7")
        side.tc(*(f"qdisc add dev {member} {SLOW}" for member in ("eth0", "eth1")))
    network.configure("vlan7")
    before = network.host.state()
    groups = 'units = ["upload"]\n[groups.web]\nqos = "LS"\nunits = ["web"]\n'
    colod.start(BATCH + groups)

    # Found by its route, at the rate of the bond's members together.
    assert until(colod.side)["rate"] == 2 * 5 * RATE
    assert [link["name"] for link in colod.feature("net")["links"]] == ["bond0"]

    colod.reload(net(RATE, 'dscp = { be = "CS1", ls = "AF21" }', "bond0") + groups)
    until(lambda: (colod.side() or {}).get("rate") == RATE)
    assert colod.side()["queue"] == "fq_codel" and "FIFO" not in colod.feature("net")["reason"]
    uploads = [
        traffic.job(in_batch(colod)),
        traffic.job(as_unit(network, units, "upload.service"), address=PEER6),
    ]
    downloads = [traffic.job(in_batch(colod), "ingress", address) for address in (PEER, PEER6)]
    obeys(RATE, *uploads)
    obeys(RATE, *downloads)
    for pair in (uploads, downloads):
        settles(lambda pair=pair: min(both := rates(*pair, seconds=1.5)) > 0.8 * max(both))
    Marks(network, in_batch(colod), PEER6).become(8)
    Marks(network, as_unit(network, units, "web.service")).become(18)
    until(lambda: colod.feature("net")["problems"] == [])

    colod.kill()
    assert colod.restore("--all").returncode == 0
    assert network.host.state() == before
    assert not list(kernel.mount("net_cls").glob(f"{colod.prefix}_net*"))
    is_free(RATE, uploads[1])


@pytest.mark.guests(full=["v2", "v1"])
def test_a_managers_own_traffic_is_shaped_while_its_small_messages_pass(network, colod, units, traffic):
    network.connect()
    network.host.tc(f"qdisc add dev eth0 {SLOW}")
    colod.start(net(RATE) + 'manager = { user = "root", unit = "agent*", share_ceilings = false }')
    shuffle = traffic.job(as_unit(network, units, "agent.service"))
    is_free(RATE, shuffle)
    colod.reload(net(RATE) + 'manager = { user = "root", unit = "agent*" }')
    obeys(RATE, shuffle)
    beats = colod.folder / "beats"
    knock = f"for n in $(seq 20); do (: </dev/tcp/{PEER}/9) 2>/dev/null; echo $EPOCHREALTIME; done >{beats}"
    as_unit(network, units, "agent-beat.service")(["/bin/bash", "-c", knock])
    times = until(lambda: len(found := beats.read_text().split()) == 20 and list(map(float, found)))
    assert max(b - a for a, b in pairwise(times)) < 1  # a lost packet would be sent again only then


@pytest.mark.full
@pytest.mark.guests("v1")
def test_sockets_that_predate_their_class(network, colod, traffic):
    network.connect()
    net_cases.check_older_connections(colod, traffic)
    net_cases.check_shared_socket(colod, traffic)


@pytest.mark.full
@pytest.mark.guests("v2")
def test_a_bond_changes_speed_and_a_vlan_is_shaped_by_name(network, colod, traffic):
    host = network.host

    def add(*members):
        bond(network, *members)
        host.tc(*(f"qdisc add dev {each} root tbf rate 10gbit burst 1m latency 5ms" for each in members))

    add("eth0")
    host.ip("link add quiet up type dummy", "route add default dev quiet metric 9")
    host.ip("route add default dev bond0 metric 8")
    colod.start(BATCH)
    assert "egress = " in degraded(colod, "quiet reports no speed")["remedy"]
    assert until(colod.side)["rate"] == 10_000 * MBIT

    add(*(f"eth{number}" for number in range(1, 10)))
    until(lambda: (colod.side() or {}).get("rate") == 100_000 * MBIT)
    until(
        lambda: (
            (side := colod.side()) and kernel_ceiling(host, side["device"]) == pytest.approx(96e9, rel=0.02)
        )
    )

    for side in (host, network.peer):
        side.ip("link add link bond0 name vlan7 type vlan id 7")
    network.configure("vlan7")
    colod.reload(net(RATE, link="vlan7"))
    until(lambda: (colod.side() or {}).get("rate") == RATE)
    streams = [traffic.job(in_batch(colod), way) for way in ("egress", "ingress")]
    for stream in streams:
        obeys(RATE, stream)
    assert not any(host.tc(f"filter show dev bond0 {way}").strip() for way in ("egress", "ingress"))


@pytest.mark.guests(full=["v2", "debian13", "debian13-7", "old"])
def test_it_works_inside_the_units_sandbox(network, colod, units, traffic):
    network.connect().host.tc("qdisc add dev eth0 clsact")
    before = network.host.state()
    early = f"early-{colod.prefix}"
    stream = traffic.job(lambda command: colod.spawn(net_cases.named(command, early)))
    colod.configure(net(RATE) + f'match = [{{ cmdline = "{early}" }}]\ntake_from = ["*"]\n')
    unit = (Path(__file__).parents[2] / "systemd" / "colod.service").read_text()
    unit = re.sub(r"/usr/bin/colod\b", f"{program('colod')} --config {colod.config}", unit)
    inside = f"NetworkNamespacePath=/proc/{network.host.pid}/ns/net\nBindPaths={colod.folder}\n"
    units.install("sandboxed.service", unit.replace("[Service]\n", f"[Service]\n{inside}"))
    units.start("sandboxed.service")
    obeys(RATE, stream)
    assert colod.feature("net")["state"] == "active"
    systemctl("stop", "sandboxed.service")
    assert network.host.state() == before
