"""Loads the packet classifier, and keeps its maps. The layouts are those of bpf/classifier.h."""

import struct
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from colod.control.net.desired import Yielding
from colod.control.net.kinds import Kind
from colod.core.readings.links import Link, Way
from colod.host.probes.libbpf import BpfObject
from colod.host.probes.maps import Map, Table, possible_cpus

# On v1, a kind's net_cls class is this plus its number.
CLASS_BASE = 0xC010_0000
LEASE_SECONDS = 10

_LINK = struct.Struct("=QIB???8s")
_USAGE = struct.Struct("=4Q8x")
_WIRE, _WIRE_ESTIMATES = struct.Struct("=5Q"), struct.Struct("=96x")
_WORD = struct.Struct("=I")
_NO_MARK = 0xFF
_LEAST_COPIED_NS = 5000  # bounds the cost of copies on any link
_NEVER_NS = 1 << 63


class Classifier:
    """One set of programs serves all links. Every failure is an OSError."""

    def __init__(self, v2: bool) -> None:
        with BpfObject(Path(__file__).with_name("bpf") / f"v{2 if v2 else 1}.bpf.o") as loaded:
            self.programs = {name: loaded.program_fd(name) for name in ("egress", "ingress", "veth", "lane")}
            self._links = Map(loaded.map_fd("links"), _LINK.size)
            self._usage = Map(loaded.map_fd("usage"), _USAGE.size * len(possible_cpus()))
            self._wires = Map(loaded.map_fd("wires"), _WIRE.size + _WIRE_ESTIMATES.size)
            self._guarded: dict[int, tuple[int, int, Yielding]] = {}  # by link
            self.cgroups = Table(loaded.map_fd("cgroups")) if v2 else None
            self.adopted = Table(loaded.map_fd("adopted")) if v2 else None

    def add(self, link: Link) -> None:
        self._usage.set(_WORD.pack(link.index))

    def direct(
        self, link: Link, queue: int, shaped: Collection[Way], learns: bool, marks: Mapping[Kind, int]
    ) -> None:
        """Says what happens to a link's packets for the next LEASE_SECONDS. `queue` is its egress ifb, or 0."""
        value = _LINK.pack(
            time.monotonic_ns() + LEASE_SECONDS * 10**9,
            queue,
            link.header or 0,
            Way.EGRESS in shaped,
            Way.INGRESS in shaped,
            learns,
            bytes([_NO_MARK, *(marks.get(kind, _NO_MARK) for kind in Kind)]),
        )
        self._links.set(_WORD.pack(link.index), value)

    def guard(self, link: Link, queue: int, rate: int, yielding: Yielding) -> None:
        """Has the ifb `queue` wait while a link of this rate would be behind."""
        if (before := self._guarded.get(link.index)) == (queue, rate, yielding):
            return
        key, estimates = _WORD.pack(queue), _WIRE_ESTIMATES.pack()
        if before and before[0] == queue:
            estimates = self._wires.get(key)[_WIRE.size :]
        else:
            self.unguard(link)
        # With so many copies of each packet, BE still has its floor.
        delay, copies = round(yielding.delay * 1e9), yielding.peak // yielding.floor - 1
        # The kernel refuses a filter's copy of a packet without an Ethernet header.
        least = _LEAST_COPIED_NS if link.header else _NEVER_NS
        wire = _WIRE.pack(8 * 10**15 // rate, 8 * 10**15 // yielding.peak, delay, copies, least)
        self._wires.set(key, wire + estimates)
        self._guarded[link.index] = queue, rate, yielding

    def unguard(self, link: Link) -> None:
        if guarded := self._guarded.pop(link.index, None):
            with suppress(OSError):
                self._wires.discard(_WORD.pack(guarded[0]))

    def remove(self, link: Link) -> None:
        self.unguard(link)
        for table in (self._links, self._usage):
            with suppress(OSError):
                table.discard(_WORD.pack(link.index))

    def usage(self, link: Link) -> dict[Way, tuple[int, int]]:
        """The bytes so far of BE, and of all others."""
        by_cpu = _USAGE.iter_unpack(self._usage.get(_WORD.pack(link.index)))
        be_out, others_out, be_in, others_in = map(sum, zip(*by_cpu, strict=True))
        return {Way.EGRESS: (be_out, others_out), Way.INGRESS: (be_in, others_in)}
