"""The network feature on this machine's kernel, inside namespaces of the test's own."""

import itertools
import signal
import socket
import statistics
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.support import answering, kernel, net_cases
from tests.support.colod import Colod
from tests.support.net_cases import BATCH, degraded, in_batch, is_free, net, obeys
from tests.support.network import ENVIRONMENT, HOST, MBIT, PEER, PEER6, NetColod, Network
from tests.support.traffic import Marks, Traffic, kernel_ceiling, rates, run_at
from tests.support.waiting import settles, until

RATE = 20 * MBIT
SO_RCVBUFFORCE = 33
# A u32 filter that no packet matches, and one that ends the chain for all.
BYSTANDER = "prio 10 protocol ip u32 match ip dst 198.51.100.1/32 flowid 1:1"
CATCH_ALL = "prio 20 protocol all u32 match u32 0 0 flowid 1:1"


@pytest.fixture
def network():
    with closing(Network()) as made:
        yield made


@pytest.fixture
def colod(network):
    with closing(NetColod(network.host, 'driver = "cgroupfs"\n')) as daemon:
        yield daemon


@pytest.fixture
def traffic(network, colod):
    made = Traffic(network)
    yield made
    made.stop()


@pytest.mark.parametrize("way", ["egress", pytest.param("ingress", marks=pytest.mark.full)])
def test_be_gets_what_services_leave(network, colod, traffic, way):
    network.connect()
    colod.start(net(RATE, "min_percent = 20"))
    device = until(lambda: colod.side(way))["device"]
    batch = [traffic.job(in_batch(colod), way, address) for address in (PEER, PEER6)]
    obeys(RATE, *batch)
    service = traffic.service(RATE // 2, way)
    run_at(0.25 * RATE, 0.45 * RATE, *batch)
    assert kernel_ceiling(network.host, device) < RATE / 2
    until(lambda: any(event["data"]["others_used"] > RATE / 10 for event in colod.events("net.cut")))
    greedy = traffic.service(5 * RATE, way)
    is_free(RATE, greedy)
    run_at(0.15 * RATE, 0.2 * RATE, *batch)
    service.close()
    greedy.close()
    obeys(RATE, *batch)


def test_the_kernel_makes_way_for_a_service_before_the_daemon_can(network, colod, traffic):
    net_cases.check_making_way(network.connect(), colod, traffic, RATE)


@pytest.mark.full
def test_it_does_so_on_an_ip_tunnel_too(network, colod, traffic):
    """There it drops packets, after which TCP pauses."""
    net_cases.check_making_way(network.connect_by_tunnel(), colod, traffic, RATE, least=0.02)


def test_be_gets_what_services_leave_of_an_ip_tunnel(network, colod, traffic):
    network.connect_by_tunnel()
    colod.start(net(RATE))
    until(colod.side)
    batch = traffic.job(in_batch(colod))
    traffic.service(RATE // 2)
    run_at(0.25 * RATE, 0.45 * RATE, batch)


def test_be_catches_up_between_a_services_bursts(network, colod, traffic):
    """Each takes the link for 10 ms of 25."""
    network.connect()
    colod.start(net(RATE))
    until(colod.side)
    batch = traffic.job(in_batch(colod))
    script = f"""import socket, time
out = socket.socket(type=socket.SOCK_DGRAM)
while not time.sleep(0.025 - time.monotonic() % 0.025):
    for _ in range({RATE // 100 // 8 // 1466}): out.sendto(bytes(1400), ("{PEER}", 9))"""
    colod.spawn([sys.executable, "-Sc", script])
    run_at(0.38 * RATE, 0.55 * RATE, batch)


@pytest.mark.parametrize("connect", [Network.connect, Network.connect_by_tunnel])
def test_be_keeps_a_high_floor_while_it_makes_way(network, colod, traffic, connect):
    connect(network)
    colod.start(net(RATE, "min_percent = 20\nmax_percent = 40"))
    until(colod.side)
    batch = traffic.job(in_batch(colod))
    run_at(0.3 * RATE, 0.4 * RATE, batch)
    colod.process.send_signal(signal.SIGSTOP)
    traffic.service(2 * RATE)
    (got,) = rates(batch, seconds=2)
    colod.process.send_signal(signal.SIGCONT)
    assert 0.16 * RATE < got < 0.3 * RATE


def test_a_flood_of_short_packets_is_dropped_while_the_link_is_behind(network, colod, traffic):
    """Each takes 4 us of the link, so none is copied."""
    network.connect()
    colod.start(net(10 * RATE, "min_percent = 1"))
    until(colod.side)
    script = f"""import socket
out = socket.socket(type=socket.SOCK_DGRAM)
while True: out.sendto(bytes(58), ("{PEER}", 9))"""
    with network.peer.socket(kind=socket.SOCK_DGRAM) as receiver:
        receiver.bind((PEER, 9))

        def arriving():
            def count():
                return int(network.peer.output("awk", "$2 ~ /:0009$/ { print $NF }", "/proc/net/udp"))

            before = count()
            time.sleep(1)
            return count() - before

        colod.run("batch", [sys.executable, "-Sc", script])
        free = until(lambda: (count := arriving()) > 10_000 and count)
        colod.process.send_signal(signal.SIGSTOP)
        traffic.service(20 * RATE)
        time.sleep(0.3)
        behind = arriving()
        colod.process.send_signal(signal.SIGCONT)
    assert behind < free / 5


@pytest.mark.full
def test_pause_observe_reload_and_off(network, colod, traffic):
    before = network.connect().host.state()
    colod.start(net(RATE, 'max_percent = 50\ndscp = { be = "CS1" }'))
    stream = traffic.job(in_batch(colod))
    marks = [Marks(network, in_batch(colod), address) for address in (PEER, PEER6)]
    run_at(0.35 * RATE, 0.5 * RATE, stream)
    for each in marks:
        each.become(8)
    assert Marks(network, colod.spawn).next() == 0
    status = colod.feature("net")
    assert ("FIFO" in status["reason"]) == ("bfifo" in network.host.tc("qdisc show"))

    colod.post("pause")
    is_free(RATE, stream)
    colod.post("resume")
    monitor = colod.spawn(["tc", "monitor"], stdout=subprocess.PIPE, text=True, env=ENVIRONMENT)
    colod.reload(net(RATE))
    obeys(RATE, stream)
    marks[0].become(0)

    colod.reload(net(RATE // 2, "observe = true"))
    is_free(RATE, stream)
    assert colod.feature("net")["state"] == "observing" and network.host.links() == before[0]
    settles(lambda: colod.side()["be_used"] > 2 * RATE, seconds=1)
    assert colod.events("net.cut")[-1]["message"].startswith("would cut")
    colod.end(monitor)
    changes = monitor.communicate()[0]
    assert "deleted filter" in changes and "clsact" not in changes  # which would stop the link for a moment

    colod.reload(net(RATE, "enabled = false"))
    until(lambda: "bpf" not in network.host.state()[1])
    assert colod.stop() == colod.restore().returncode == 0
    assert "clsact" in network.host.tc("qdisc show")
    assert colod.restore("--all").returncode == 0
    assert network.host.state() == before


def test_a_mark_keeps_the_ecn_bits(network, colod):
    network.connect()
    colod.start(net(RATE, "dscp = { be = 63 }"))
    until(colod.side)
    send = (
        "import socket, sys; s = socket.socket(int(sys.argv[1]), socket.SOCK_DGRAM)\n"
        "s.setsockopt(*((0, 1) if s.family == 2 else (41, 67)), 0x12); s.sendto(b'', (sys.argv[2], 7000))"
    )
    for address, family in ((PEER, socket.AF_INET), (PEER6, socket.AF_INET6)):
        command = [sys.executable, "-Sc", send, str(int(family)), address]
        assert Marks(network, lambda _, c=command: colod.run("batch", c), address, 7000).next() == 0xFE


def test_priorities_share_the_ceiling_by_weight(network, colod, traffic):
    network.connect()
    colod.start(net(RATE) + '[groups.free]\nqos = "BE"\npriority = "free"\n')
    until(colod.side)
    free = traffic.job(lambda command: colod.run("free", command))
    obeys(RATE, free)
    batch = traffic.job(in_batch(colod))
    settles(lambda: 3 < (both := rates(batch, free))[0] / (both[1] or 1) < 5)


@pytest.mark.parametrize(
    "ending", ["stop", "kill and restore", pytest.param("kill and start disabled", marks=pytest.mark.full)]
)
def test_other_programs_qdiscs_and_filters_stay(network, colod, traffic, ending):
    host = network.connect().host
    host.tc("qdisc add dev eth0 root handle 7: tbf rate 1gbit burst 100k latency 5ms")
    if ending != "stop":
        host.tc(
            "qdisc add dev eth0 clsact",
            *(f"filter add dev eth0 {way} {BYSTANDER}" for way in ("ingress", "egress")),
        )
    before = host.state()
    colod.start(net(RATE))
    stream = traffic.job(in_batch(colod))
    obeys(RATE, stream)
    assert set(before[1].splitlines()) < set(host.state()[1].splitlines())
    if ending == "stop":
        assert colod.stop() == 0
        assert colod.restore("--all").returncode == 0
    elif ending == "kill and restore":
        colod.kill()
        elsewhere = subprocess.run(Colod.command(colod, "--restore"), capture_output=True, text=True)
        assert elsewhere.returncode == 1 and "another network namespace" in elsewhere.stderr
        assert colod.restore().returncode == 0
    else:
        colod.kill()
        colod.start(net(RATE, "enabled = false"))
        until(lambda: host.state() == before)
    assert host.state() == before
    is_free(RATE, stream)


@pytest.mark.full
def test_a_daemon_that_hangs_holds_nobody_back(network, colod, traffic):
    network.connect()
    colod.start(net(RATE))
    stream = traffic.job(in_batch(colod))
    obeys(RATE, stream)
    colod.process.send_signal(signal.SIGSTOP)
    settles(lambda: rates(stream, seconds=0.3)[0] > 2 * RATE)
    colod.process.send_signal(signal.SIGCONT)
    obeys(RATE, stream)


@pytest.mark.parametrize("has_clsact", [True, pytest.param(False, marks=pytest.mark.full)])
def test_a_crash_at_any_step_drops_nothing(network, colod, tmp_path, has_clsact):
    """But for what the kernel drops in the moment in which it adds or removes a clsact."""
    network.connect()
    if has_clsact:
        network.host.tc("qdisc add dev eth0 clsact")
    before = network.host.state()
    colod.start("[net]\nenabled = false\n" + BATCH)  # only for its cgroups
    cgroup = kernel.directory("", colod.group("batch")["cgroup"])
    send = (
        "import socket, time; s = socket.socket(2, 2); s.connect(('192.0.2.2', 7000))\n"
        "for n in range(20000): s.send(n.to_bytes(100)); time.sleep(0.005)"
    )
    seen = set()

    def missing():
        with suppress(BlockingIOError):
            while True:
                seen.add(int.from_bytes(receiver.recv(100)))
        return set(range(max(seen, default=0))) - seen

    with network.peer.socket(PEER, socket.SOCK_DGRAM) as receiver:
        receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 24)
        receiver.bind((PEER, 7000))
        receiver.setblocking(False)
        sender = colod.run("batch", [sys.executable, "-Sc", send])
        command = [sys.executable, "-m", "tests.support.net_crash", str(tmp_path / "journal"), str(cgroup)]
        root = Path(__file__).parents[2]
        rounds = colod.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=root)
        for changes in itertools.count(1):
            status = int(rounds.stdout.readline())
            assert network.host.state() == before, changes
            assert len(missing()) <= (0 if has_clsact else len(seen) / 10), changes
            if status != -signal.SIGKILL:
                break
            print(file=rounds.stdin, flush=True)
        colod.end(sender)
    assert status == 0 and changes > 30 and len(seen) > 200


@pytest.mark.full
def test_links_that_come_go_or_are_tampered_with(network, colod, traffic):
    host = network.host
    colod.start(BATCH)
    until(lambda: "no link to manage" in colod.feature("net")["reason"])
    assert colod.feature("net")["state"] == "active"

    network.connect()
    degraded(colod, "eth0 reports no speed")
    host.tc("qdisc add dev eth0 root tbf rate 10gbit burst 1m latency 5ms")
    side = until(colod.side)
    assert side["rate"] == 10**10 and kernel_ceiling(host, side["device"]) == pytest.approx(9.6e9, rel=0.01)
    host.ip("route del default")
    until(lambda: host.links() == ["lo", "eth0"])
    assert "clsact" in host.tc("qdisc show")  # taking it off and on again would stop the link twice
    host.ip("link del eth0")

    colod.reload(net(RATE))
    degraded(colod, "there is no link eth0")
    network.connect()
    device = until(colod.side)["device"]
    stream = traffic.job(in_batch(colod))
    for tamper, line in (
        (host.tc, "qdisc del dev eth0 clsact"),
        (host.ip, f"link del {device}"),
        (host.tc, f"class change dev {device} classid c010:1 htb rate 1gbit"),
    ):
        repairs = len(colod.events("net.link"))
        tamper(line)
        until(lambda repairs=repairs: len(colod.events("net.link")) == repairs + 2)
        obeys(RATE, stream)

    host.tc(f"filter add dev eth0 egress {CATCH_ALL}")
    degraded(colod, "never reaches colod's filter")
    colod.stop()
    assert host.links() == ["lo", "eth0"] and "u32" in host.tc("filter show dev eth0 egress")


def test_links_that_cannot_be_shaped_leave_the_others_working(network, colod):
    host = network.connect().host
    network.cable("old")
    host.ip("tuntap add vpn mode tun", "link set vpn up", "link add empty up type bridge")
    host.tc("qdisc add dev old ingress")
    links = '{ name = "empty" }, { name = "vpn" }, { name = "lo" }, { name = "old", egress = "1Gbit" }'
    colod.start(f'[net]\ninterfaces = [{links}, {{ name = "eth0", egress = "100Gbit" }}]\n{BATCH}')
    side = until(colod.side)
    assert side["ceiling"] == pytest.approx(96e9, rel=0.001)
    assert kernel_ceiling(host, side["device"]) == pytest.approx(side["ceiling"], rel=0.02)
    status = degraded(colod, "(and 3 more)")
    for words in ("empty ", "vpn ", "lo is not an Ethernet or IP link", "old has an ingress qdisc"):
        assert any(problem.startswith(words) for problem in status["problems"]), status
    assert "qdisc ingress" in host.tc("qdisc show dev old")


@pytest.mark.parametrize(("keys", "flags"), [("", ["--dry-run"]), ("observe = true", [])])
def test_a_dry_run_or_an_observer_changes_nothing(network, colod, keys, flags):
    before = network.connect().host.state()
    Path(colod.socket).parent.mkdir()
    colod.start(net(RATE, keys), *flags)
    until(lambda: colod.feature("net")["links"])
    assert colod.feature("net")["state"] == "observing" and network.host.state() == before


@pytest.mark.full
def test_sockets_that_predate_their_class(network, colod, traffic):
    network.connect()
    net_cases.check_older_connections(colod, traffic)
    net_cases.check_shared_socket(colod, traffic)
    colod.run("batch", ["unshare", "--net", "sleep", "200"])
    degraded(colod, "it has a network namespace of its own")


def test_a_tunnel_that_be_uses_too_is_not_shaped_on_its_way_in(network, colod, traffic):
    network.connect()
    for side, far, inner in ((network.host, PEER, "198.51.100.1"), (network.peer, HOST, "198.51.100.2")):
        tunnel = f"type vxlan id 1 remote {far} dstport 4789 srcport 4789 4790"
        side.ip(f"link add tunnel up {tunnel}", f"addr add {inner}/24 dev tunnel")
    colod.start(net(RATE))
    until(colod.side)
    Marks(network, in_batch(colod), inner).next()
    is_free(RATE, traffic.job(colod.spawn, "ingress", inner))


@pytest.mark.full
def test_a_job_in_a_namespace_of_its_own_is_shaped_and_marked_behind_a_bridge(network, colod, traffic):
    host = network.connect().host
    host.ip("link add br0 up type bridge", "addr add 198.51.100.1/24 dev br0")
    host.output("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
    network.peer.ip(f"route add 198.51.100.0/24 via {HOST}")
    colod.start(net(RATE, 'dscp = { be = "CS1" }'))
    holder = colod.run("batch", ["unshare", "--net", "sleep", "200"])
    degraded(colod, "it has a network namespace of its own")
    host.ip(f"link add veth0 up master br0 type veth peer name eth0 netns {holder.pid}")
    enter = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
    lines = "addr add 198.51.100.2/24 dev eth0\nlink set eth0 up\nroute add default via 198.51.100.1\n"
    host.output(*enter, "ip", "-batch", "-", text=lines)
    until(lambda: colod.feature("net")["state"] == "active")

    def inside(command):
        colod.run("batch", [*enter, *command])

    Marks(network, inside).become(8)
    for way in ("egress", "ingress"):
        obeys(RATE, traffic.job(inside, way))
        traffic.stop()
    # Whose a packet is goes by its socket, so a service that shares the namespace is not slowed.
    is_free(RATE, traffic.job(lambda command: colod.spawn([*enter, *command])))
    traffic.stop()
    colod.kill()
    assert colod.restore("--all").returncode == 0
    assert "clsact" not in host.tc("qdisc show")


@pytest.mark.timeout(180)
@pytest.mark.full
@pytest.mark.parametrize("way", ["egress", "ingress"])
def test_the_job_that_fills_a_distant_queue_is_held_there_and_its_neighbour_is_not(network, way):
    """The switch is slower than the link, so the link's own ceiling never binds."""
    network.connect_through(3 * RATE, 0.001).host.ip("link set lo up")
    forced = "".join(f"[{table}]\nenabled = false\n" for table in ("memory", "evict", "io", "probes"))
    with closing(NetColod(network.host, 'driver = "cgroupfs"\n', forced)) as colod:
        colod.start(net(50 * RATE) + '[groups.web]\nqos = "LS"\n')
        traffic, request = Traffic(network), f"call 1 {PEER}"
        colod.run("web", answering.command("serve", 8000, colod.folder / "clock"))
        for _ in range(4):
            colod.spawn(answering.command("client", 8000, request))
        until(lambda: colod.side(way))

        def mean():
            with network.host.call(answering.connect, 8000) as connection:
                return statistics.fmean(answering.ask(connection, request) for _ in range(60))

        def gently(command):
            loop = f"while :; do head -c {RATE // 800} /dev/zero; sleep 0.1; done"
            colod.run("batch", [*command[:2], command[2].replace("exec cat </dev/zero", loop)])

        neighbour, started = traffic.job(gently), []
        flood = traffic.job(lambda command: started.append(colod.run("batch", command)), way)
        (hold,) = until(lambda: colod.feature("latency")["holds"], timeout=120, every=0.5)
        assert (hold["cgroup"], hold["resource"]) == (kernel.cgroup_of(started[0].pid), "network")
        run_at(0.06 * RATE, 0.14 * RATE, neighbour)
        assert 0 < rates(flood, seconds=2)[0] < RATE
        with_colod = mean()
        colod.post("pause")
        run_at(2 * RATE, 3 * RATE, flood)
        assert mean() > 2 * with_colod
        traffic.stop()
