"""Loads the programs that time requests, and keeps their maps. The layouts are those of bpf/responses.bpf.c."""

import mmap
import os
import struct
import time
from collections.abc import Mapping, Set
from enum import Enum
from pathlib import Path

from colod.config.schema import MAX_GROUPS
from colod.core.readings.latency import Totals
from colod.host.kernel.syscalls import syscall
from colod.host.probes.libbpf import BpfObject
from colod.host.probes.maps import Map, Table

LEFT_OUT = ("streams", "long_polls", "multiplexed")
_BUCKETS = 96
_BOUNDS = tuple(256e-9 * (n if n < 4 else (4 + n % 4) << (n // 4 - 1)) for n in range(_BUCKETS + 1))
_HEAD = 2 + len(LEFT_OUT)
_WORDS = _HEAD + 2 * _BUCKETS
_WORD = struct.Struct("=I")
_LINK_CREATE, _INGRESS, _EGRESS = 28, 0, 1


class Role(Enum):
    """The programs that a cgroup gets."""

    SERVICES = (("colod_hear", _INGRESS), ("colod_send", _EGRESS))
    OLD_LISTENERS = (("colod_hear_old", _INGRESS), ("colod_send_old", _EGRESS))
    BATCH = (("colod_batch", _EGRESS),)


Place = tuple[Role, str, int]  # with a cgroup's directory and inode


class Programs:
    """All of it ends with the process. One thread may change it while another reads. Every failure is an OSError."""

    def __init__(self) -> None:
        path = Path(__file__).with_name("bpf") / "responses.bpf.o"
        with BpfObject(path, {"services": MAX_GROUPS}) as loaded:
            self._fds = {name: loaded.program_fd(name) for role in Role for name, _ in role.value}
            self._fds |= {
                name: loaded.map_fd(name) for name in ("services", "generation", "cgroups", "listeners")
            }
        self._words = memoryview(mmap.mmap(self._fds["services"], MAX_GROUPS * _WORDS * 8)).cast("Q")
        self._cgroups, self._listeners = Table(self._fds["cgroups"]), Table(self._fds["listeners"])
        self.run = time.monotonic()
        self._generation = 0
        self._links: dict[Place, list[int]] = {}

    def assign(
        self, cgroups: Mapping[tuple[int, ...], int], listeners: Mapping[tuple[int, ...], int]
    ) -> None:
        """Gives the slot of each service's cgroup id, and of each cgroup id and port."""
        if any([self._cgroups.replace(cgroups), self._listeners.replace(listeners)]):
            self._generation += 1
            Map(self._fds["generation"], _WORD.size).set(_WORD.pack(0), _WORD.pack(self._generation))

    def attach(self, places: Set[Place]) -> dict[Place, OSError]:
        """Replaces the set of cgroups that have programs. Returns those that refused."""
        refused = {}
        for place in self._links.keys() - places:
            self._detach(place)
        # BE's come first, so that none of its requests is taken for a client's.
        for place in sorted(places - self._links.keys(), key=lambda place: place[0] is not Role.BATCH):
            try:
                self._attach(place)
            except OSError as error:
                self._detach(place)
                if not isinstance(error, FileNotFoundError):
                    refused[place] = error
        return refused

    def _attach(self, place: Place) -> None:
        links = self._links[place] = []
        cgroup = os.open(place[1], os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name, direction in place[0].value:
                attributes = struct.pack("=4I", self._fds[name], cgroup, direction, 0)
                links.append(syscall("bpf", _LINK_CREATE, attributes, len(attributes)))
        finally:
            os.close(cgroup)

    def _detach(self, place: Place) -> None:
        for link in self._links.pop(place):
            os.close(link)

    def head(self, slot: int) -> list[int]:
        """The requests so far, and the exchanges of each kind that were left out."""
        return self._words[slot * _WORDS + 1 : slot * _WORDS + _HEAD].tolist()

    def totals(self, slot: int, now: float) -> Totals:
        words = self._words[slot * _WORDS + _HEAD : (slot + 1) * _WORDS].tolist()
        counts, sums = words[::2], [ns / 1e9 for ns in words[1::2]]
        return Totals(now, sum(counts), sum(sums), _BOUNDS, counts, sums, self.run)

    def no_totals(self, at: float) -> Totals:
        return Totals(at, 0, 0.0, _BOUNDS, [0] * _BUCKETS, [0.0] * _BUCKETS, self.run)

    def sample(self, slot: int, one_in: int) -> None:
        """Has only one request counted in so many, which must be a power of two."""
        self._words[slot * _WORDS] = one_in - 1

    def close(self) -> None:
        self.attach(frozenset())
        while self._fds:
            os.close(self._fds.popitem()[1])
