"""What colod does to a link: it loses none of a service's packets, and trusts no speed that is made up."""

import json
import re
import sys
from pathlib import Path

import pytest

from tests.support.disk import prepared, sh
from tests.support.units import show, systemctl
from tests.support.waiting import holds, settles, until

MBIT = 10**6
FAR, BOX = "192.0.2.2", "198.51.100.2"
GROUPS = '[groups.web]\nqos = "LS"\nunits = ["talker"]\n[groups.etl]\nqos = "BE"\n'
SHAPED = '[net]\ninterfaces = [{ name = "up0", egress = "100Mbit" }]\n'
TALKER = """
import os, socket, sys, time
link, rounds = socket.socket(type=socket.SOCK_DGRAM), 0
while rounds % 100 or not os.path.exists("enough"):
    for address in sys.argv[1:]:
        link.sendto(b"", (address, 9))
    rounds += 1
    time.sleep(0.002)
print(rounds, file=open("sent", "w"), flush=True)
"""


def cable(name, namespace, address):
    near = address.removesuffix("2") + "1"
    return f"""
ip netns add {namespace}
ip link add {name} up type veth peer name eth0 netns {namespace}
ip addr add {near}/24 dev {name}
ip -n {namespace} addr add {address}/24 dev eth0
ip -n {namespace} link set eth0 up
"""


@pytest.fixture
def wires():
    """`up0` leads to another host, and `box0` into a job's own namespace."""
    script = cable("up0", "far", FAR) + cable("box0", "box", BOX)
    with prepared(script, "ip link del up0; ip link del box0; ip netns del far; ip netns del box"):
        yield


def arrived(namespace):
    """The datagrams so far, for none of which a port is open."""
    lines = sh(f"ip netns exec {namespace} cat /proc/net/snmp").split("\n")
    names, counts = (line.split() for line in lines if line.startswith("Udp:"))
    return int(counts[names.index("NoPorts")])


def is_hooked(link):
    filters = sh(f"tc filter show dev {link} ingress")
    return "bpf" in filters or (link == "box0" and bool(re.search("tcx|type 11", sh("bpftool link"))))


def hooked():
    return is_hooked("up0") and is_hooked("box0")


def switch_off_and_on(service):
    service.use("[net]\nenabled = false\n" + GROUPS)
    until(lambda: not (is_hooked("up0") or is_hooked("box0")))
    service.use(SHAPED + GROUPS)


def pause(service):
    service.post("pause")
    until(lambda: service.feature("net")["links"][0]["egress"]["ceiling"] is None)
    service.post("resume")


def restart(service):
    systemctl("restart", "colod")


def crash(service):
    pid = show("colod", "MainPID")
    systemctl("kill", "--signal=KILL", "colod")
    until(lambda: show("colod", "MainPID") != pid and service.running, timeout=120, every=1)


@pytest.mark.guests("v2", full=["v1", "v2-6.12"])
@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([switch_off_and_on, pause, restart], id="restart"),
        pytest.param([crash], id="crash"),
    ],
)
@pytest.mark.full
def test_a_service_loses_no_packet(wires, service, units, steps):
    service.use(SHAPED + GROUPS).run("etl", ["nsenter", "--net=/run/netns/box", "sleep", "1000"])
    until(hooked, timeout=90, every=0.5)
    (service.folder / "talker.py").write_text(TALKER)
    command = f"{sys.executable} -S talker.py {FAR} {BOX}"
    units.start("talker.service", command, f"WorkingDirectory={service.folder}")
    until(lambda: arrived("far"))
    for step in steps:
        step(service)
        until(hooked, timeout=90, every=0.5)
    (service.folder / "enough").touch()
    sent = int(until((service.folder / "sent").read_text))
    assert [arrived("far"), arrived("box")] == [sent, sent]


def rates(service):
    return {link["name"]: link["egress"]["rate"] for link in service.feature("net")["links"]}


def asks_for(service, link):
    net = service.feature("net")
    return net["state"] == "degraded" and f'name = "{link}", egress' in net["remedy"] and not net["links"]


STACK = """
ip link add br0 up type bridge
ip link set box0 master br0
ip link add link br0 name vlan7 up type vlan id 7
ip link add link vlan7 name mac0 up type macvlan
ip route add default dev mac0
"""
BOND = """
ip link add bond0 up type bond mode balance-xor miimon 100
ip link set up0 down
ip link set up0 master bond0
ip link set bond0 master br0
"""


@pytest.mark.guests(full=["v2", "v1"])
def test_a_stack_of_virtual_links_has_its_uplinks_rate_or_colod_asks_for_one(wires, service):
    with prepared(STACK, "ip link del br0; ip link del bond0 || true"):
        assert Path("/sys/class/net/mac0/speed").read_text() == "10000\n"
        service.use(GROUPS)
        until(lambda: asks_for(service, "br0"))
        sh("tc qdisc add dev box0 root tbf rate 5mbit burst 16k latency 50ms")  # a container's own limit
        holds(lambda: asks_for(service, "br0"))
        sh(BOND)
        until(lambda: asks_for(service, "bond0"))
        sh("tc qdisc add dev up0 root tbf rate 20mbit burst 16k latency 50ms")
        settles(lambda: rates(service) == {"bond0": 20 * MBIT}, seconds=1)
        assert service.feature("net")["state"] == "active"


@pytest.mark.guests(full=["v2"])
def test_every_path_of_a_default_route_is_held_to_the_rate_of_its_shaper(wires, service):
    sh(f"ip route add default nexthop via {FAR} nexthop via {BOX}")
    sh("tc qdisc add dev up0 root cake bandwidth 30mbit")
    sh("tc qdisc add dev box0 root tbf rate 40gbit burst 4m latency 5ms")
    service.use(GROUPS)
    settles(lambda: rates(service) == {"up0": 30 * MBIT, "box0": 40_000 * MBIT})


@pytest.mark.guests(full=["v2"])
def test_only_a_full_restore_takes_the_clsact_away(wires, service):
    def qdiscs():
        return {each["kind"] for each in json.loads(sh("tc -json qdisc show dev up0"))}

    service.use(SHAPED + GROUPS)
    until(lambda: is_hooked("up0"), timeout=90)
    systemctl("stop", "colod")
    assert "clsact" in qdiscs() and not is_hooked("up0")
    sh("colod --restore --all")
    assert "clsact" not in qdiscs()
