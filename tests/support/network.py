"""A private network: a host and a peer, each in a namespace of its own, with a wire between them.

Each namespace lives as long as the process that holds it, so nothing outlasts a test that is killed.
"""

import ctypes
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.support.colod import Colod

HOST, PEER = "192.0.2.1", "192.0.2.2"
HOST6, PEER6 = "2001:db8::1", "2001:db8::2"
MBIT = 10**6
# On a shared machine, nothing but the private network may be managed.
NET_ONLY = "".join(f"[{table}]\nenabled = false\n" for table in ("cpu", "probes", "memory", "evict", "io"))
ENVIRONMENT = os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
_CLONE_NEWNET = 0x40000000
_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001


class Namespace:
    def __init__(self):
        command = ["unshare", "--net", "sh", "-c", "echo; read _"]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline(), "cannot make a network namespace"
        self.pid = self._holder.pid
        # Unlike `ip netns exec`, this leaves /sys and its cgroup mounts alone.
        self.enter = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]
        self._thread = ThreadPoolExecutor(1, initializer=self._join)

    def _join(self):
        with open(f"/proc/{self.pid}/ns/net") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0

    def call(self, work, *arguments, **options):
        """Runs a function inside. The sockets and processes that it makes stay there."""
        return self._thread.submit(work, *arguments, **options).result()

    def socket(self, address=HOST, kind=socket.SOCK_STREAM):
        return self.call(socket.socket, socket.AF_INET6 if ":" in address else socket.AF_INET, kind)

    def output(self, *command, text=None):
        done = self.call(subprocess.run, command, input=text, capture_output=True, text=True, env=ENVIRONMENT)
        assert done.returncode == 0, f"{command} {text}: {done.stderr}"
        return done.stdout

    def ip(self, *lines):
        return self.output("ip", "-batch", "-", text="\n".join(lines) + "\n")

    def tc(self, *lines):
        return self.output("tc", "-batch", "-", text="\n".join(lines) + "\n")

    def links(self):
        return [link["ifname"] for link in json.loads(self.output("ip", "-json", "link"))]

    def state(self):
        """Every link, qdisc and filter, as iproute2 shows them."""
        links = self.links()
        filters = (f"filter show dev {link} {way}" for link in links for way in ("ingress", "egress", "root"))
        return links, self.tc("qdisc show", *filters)

    def close(self):
        self._thread.shutdown()
        self._holder.communicate()


def addressed(link, ipv4, ipv6):
    """The `ip` commands that bring a link into use."""
    return f"addr add {ipv4}/24 dev {link}", f"addr add {ipv6}/64 dev {link} nodad", f"link set {link} up"


def _tun(name):
    end = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(end, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _TUN_WITHOUT_HEADER))
    return end


class _Carrier:
    """Passes each end's packets to the other, until its input closes."""

    _SCRIPT = """import os, select, sys
a, b = map(int, sys.argv[1:])
while 0 not in (ready := select.select([0, a, b], [], [])[0]):
    for end in ready:
        try: os.write(a + b - end, os.read(end, 65536))
        except OSError: pass"""

    def __init__(self, ends):
        command = [sys.executable, "-Sc", self._SCRIPT, *map(str, ends)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=ends)
        for end in ends:
            os.close(end)

    def close(self):
        self._process.communicate()


class Network:
    """The host has no link until it is given one."""

    def __init__(self):
        self.host, self.peer = Namespace(), Namespace()
        self._all = [self.host, self.peer]

    def cable(self, name="eth0"):
        """Adds a link of this name on both sides."""
        self.host.ip(f"link add {name} type veth peer name {name} netns {self.peer.pid}")

    def configure(self, link="eth0"):
        self.peer.ip(*addressed(link, PEER, PEER6))
        self.host.ip(*addressed(link, HOST, HOST6), f"route add default via {PEER}")

    def connect(self):
        """A direct link, which reports 10 Gbit/s and carries what the CPU allows."""
        self.cable()
        self.configure()
        return self

    def connect_by_tunnel(self):
        """A link without Ethernet headers: a tun device on each side, and a process that carries their packets."""
        ends = [side.call(_tun, "eth0") for side in (self.host, self.peer)]
        self._all.append(_Carrier(ends))
        self.configure()
        return self

    def connect_through(self, rate, bucket):
        """A link through a switch whose ports send at `rate`, from a FIFO of 30 ms. `bucket` is in seconds."""
        self._all.append(wire := Namespace())
        wire.ip("link add switch up type bridge")
        for port, side in (("host0", self.host), ("peer0", self.peer)):
            wire.ip(f"link add {port} up master switch type veth peer name eth0 netns {side.pid}")
            wire.tc(
                f"qdisc add dev {port} root tbf rate {rate}bit burst {max(3100, int(rate / 8 * bucket))} latency 30ms"
            )
        self.configure()
        return self

    def close(self):
        for namespace in self._all:
            namespace.close()


class NetColod(Colod):
    """A daemon inside a namespace, as are its jobs."""

    def __init__(self, namespace, base="", forced=NET_ONLY):
        super().__init__(base, forced)
        self.namespace = namespace

    def command(self, *flags):
        return [*self.namespace.enter, *super().command(*flags)]

    def spawn(self, command, **options):
        return super().spawn([*self.namespace.enter, *command], **options)

    def side(self, way="egress"):
        """The figures of one direction of the first link, once it has a ceiling."""
        links = self.feature("net")["links"]
        return links[0][way] if links and links[0][way] and links[0][way]["ceiling"] else None
