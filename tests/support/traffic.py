"""Traffic between the two sides of a private network, measured at the peer by the kernel's own counts."""

import re
import socket
import struct
import threading
import time
from contextlib import suppress

from tests.support.network import PEER
from tests.support.waiting import settles, until

_SO_MAX_PACING_RATE = 47
_BYTES = struct.Struct("=120xQQ")  # of tcp_info: acknowledged, received
_SECONDS = 240
_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9}


class Stream:
    """One end of a TCP connection, which either sends all it can or discards all it gets."""

    def __init__(self, connection, sends, pace=None):
        self._connection = connection
        if pace:
            connection.setsockopt(socket.SOL_SOCKET, _SO_MAX_PACING_RATE, pace // 8)
        threading.Thread(target=self._pump, args=(sends,), daemon=True).start()

    def _pump(self, sends):
        data, end = bytearray(1 << 16), time.monotonic() + _SECONDS
        with suppress(OSError):
            if not sends:
                self._connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1 << 14)
            while (self._connection.send if sends else self._connection.recv_into)(data):
                if time.monotonic() > end:
                    break

    def bits(self):
        return 8 * sum(
            _BYTES.unpack(self._connection.getsockopt(socket.SOL_TCP, socket.TCP_INFO, _BYTES.size))
        )

    def close(self):
        with suppress(OSError):
            self._connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self._connection.shutdown(socket.SHUT_RDWR)
        self._connection.close()


class Traffic:
    def __init__(self, network):
        self._network = network
        self._streams = []

    def keep(self, connection, sends, pace=None):
        self._streams.append(Stream(connection, sends, pace))
        return self._streams[-1]

    def listen(self, address=PEER):
        listener = self._network.peer.socket(address)
        listener.bind((address, 0))
        listener.listen()
        listener.settimeout(60)
        return listener

    def job(self, start, way="egress", address=PEER):
        """Has `start` run a command that uploads or downloads without end."""
        with self.listen(address) as listener:
            path = f"/dev/tcp/{address}/{listener.getsockname()[1]}"
            start(["bash", "-c", f"exec cat {'</dev/zero >' if way == 'egress' else '>/dev/null <'}{path}"])
            return self.keep(listener.accept()[0], sends=way == "ingress")

    def connect(self, address):
        """Downloads from a server on the host."""
        connection = self._network.peer.socket(address[0])
        connection.connect(address)
        return self.keep(connection, sends=False)

    def service(self, rate, way="egress"):
        """A paced stream of this process, which is in no group."""
        with self.listen() as listener:
            near = self._network.host.socket()
            near.connect(listener.getsockname())
            self.keep(near, way == "egress", rate)
            return self.keep(listener.accept()[0], way == "ingress", rate)

    def stop(self):
        while self._streams:
            self._streams.pop().close()


class Marks:
    """Tells the TOS byte with which a sender's datagrams arrive. The peer drops any whose checksum is wrong."""

    def __init__(self, network, start, address=PEER, port=0):
        self._receiver = network.peer.socket(address, socket.SOCK_DGRAM)
        ipv6 = socket.IPPROTO_IPV6, socket.IPV6_RECVTCLASS
        self._receiver.setsockopt(*(ipv6 if ":" in address else (socket.IPPROTO_IP, socket.IP_RECVTOS)), 1)
        self._receiver.bind((address, port))
        self._receiver.settimeout(30)
        path = f"/dev/udp/{address}/{self._receiver.getsockname()[1]}"
        start(["bash", "-c", f"for _ in {{1..600}}; do echo >{path}; sleep 0.2; done"])

    def next(self):
        return self._receiver.recvmsg(64, 64)[1][0][2][0]

    def become(self, dscp):
        until(lambda: self.next() == dscp << 2)


def rates(*streams, seconds=0.8):
    """The payload of each stream in bits a second, over the same stretch of time."""
    start, before = time.monotonic(), [stream.bits() for stream in streams]
    time.sleep(seconds)
    after, took = [stream.bits() for stream in streams], time.monotonic() - start
    return [(new - old) / took for old, new in zip(before, after, strict=True)]


def run_at(low, high, *streams):
    """Waits until the streams together run at a rate in this range, and stay there."""

    def in_range():
        rate = sum(rates(*streams, seconds=0.6))
        assert low <= rate <= high, f"the rate {rate:.0f} is not between {low:.0f} and {high:.0f}"
        return True

    settles(in_range, seconds=0, every=0)


def kernel_ceiling(namespace, device):
    """The ceiling on one of colod's devices, as tc shows it."""
    found = re.search(r"ceil (\d+)(\w?)bit", namespace.tc(f"class show dev {device} classid c010:1"))
    assert found, f"{device} has no ceiling"
    number, unit = found.groups()
    return int(number) * _UNITS[unit]
