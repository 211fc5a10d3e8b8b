"""Finds the TCP and UDP sockets that processes hold, and what the kernel knows about them."""

import os
import socket
import struct
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import psutil

from colod.host.net import netlink

_PROTOCOLS = {
    b"TCP\0": (socket.AF_INET, socket.IPPROTO_TCP),
    b"UDP\0": (socket.AF_INET, socket.IPPROTO_UDP),
    b"TCPv6\0": (socket.AF_INET6, socket.IPPROTO_TCP),
    b"UDPv6\0": (socket.AF_INET6, socket.IPPROTO_UDP),
}
_SOCK_DIAG, _BY_FAMILY = 4, 20
_LISTEN, _TIME_WAIT = 10, 6
_CGROUP_ID = 21
_REQUEST = struct.Struct("=BB2xI48x")
_REPLY = struct.Struct("=xB2x2s38xQ16xI")  # state, local port, cookie, inode


class Socket(NamedTuple):
    inode: int
    cookie: int
    cgroup: int  # the one that it was opened in; 0 before Linux 5.8
    listens_on: int  # a TCP port, or 0


def held(pid: int) -> dict[int, tuple[int, int]]:
    """The family and protocol of each of a process's sockets, by inode."""
    found: dict[int, tuple[int, int]] = {}
    for path, inode in _descriptors(pid):
        with suppress(OSError, KeyError):
            found[inode] = _PROTOCOLS[os.getxattr(path, "system.sockprotoname")]
    return found


class Sharing:
    """Tells which sockets a process outside their job holds too. That takes a look at every process, once."""

    def __init__(self) -> None:
        self._holders: dict[int, int | None] = {}
        self._asked: set[int] = set()
        # systemd only keeps sockets for the units that use them.
        self._keepers = {1} if os.path.isdir("/run/systemd/system") else set()

    def shared(self, jobs: Mapping[int, Collection[int]]) -> set[int]:
        """`jobs` has, for each socket's inode, the processes of its job."""
        self._asked |= jobs.keys()
        known = {pid for inode in jobs if (pid := self._holders.get(inode))}
        still = {(pid, inode) for pid in known for _, inode in _descriptors(pid)}
        unknown = {
            inode
            for inode, inside in jobs.items()
            if inode not in self._holders
            or ((pid := self._holders[inode]) and (pid in inside or (pid, inode) not in still))
        }
        self._holders |= dict.fromkeys(unknown)
        for pid in set(psutil.pids()) - self._keepers if unknown else ():
            self._holders |= {i: pid for _, i in _descriptors(pid) if i in unknown and pid not in jobs[i]}
        return {inode for inode in jobs if self._holders[inode]}

    def forget_unasked(self) -> None:
        self._holders = {inode: self._holders[inode] for inode in self._asked}
        self._asked = set()


def is_elsewhere(pid: int) -> bool:
    """Whether a process is in another network namespace."""
    try:
        return os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net")
    except OSError:
        return False


def _descriptors(pid: int) -> Iterator[tuple[str, int]]:
    try:
        names = os.listdir(f"/proc/{pid}/fd")
    except OSError:
        return
    for name in names:
        try:
            target = os.readlink(path := f"/proc/{pid}/fd/{name}")
        except OSError:
            continue
        if target.startswith("socket:["):
            yield path, int(target[8:-1])


def first_inodes(pid: int, most: int) -> set[int]:
    """The sockets among a process's lowest descriptors, which is where its listeners are."""
    return {inode for _, inode in islice(_descriptors(pid), most)}


def listeners() -> Iterator[Socket]:
    for family in (socket.AF_INET, socket.AF_INET6):
        with suppress(FileNotFoundError):  # a kernel without IPv6
            yield from dump(family, socket.IPPROTO_TCP, ())


def dump(family: int, protocol: int, inodes: Collection[int]) -> Iterator[Socket]:
    """The sockets with these inodes, and all listeners. pyroute2's reader does not know a socket's cgroup."""
    request = _REQUEST.pack(family, protocol, 0xFFF & ~(1 << _TIME_WAIT) if inodes else 1 << _LISTEN)
    for body in netlink.dump(_SOCK_DIAG, _BY_FAMILY, request):
        state, port, cookie, inode = _REPLY.unpack_from(body)
        if inode in inodes or state == _LISTEN:
            cgroup = netlink.number(netlink.attributes(body[_REPLY.size :]).get(_CGROUP_ID, b""))
            yield Socket(inode, cookie, cgroup, int.from_bytes(port, "big") if state == _LISTEN else 0)
