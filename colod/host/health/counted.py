"""The health figures that eBPF counts."""

import os
import struct
from contextlib import suppress
from pathlib import Path

from colod.core.readings.health import Series
from colod.host.cgroups.mounts import Cgroups
from colod.host.probes.counters import Counters, Owners
from colod.host.probes.libbpf import BpfObject
from colod.host.probes.maps import Map
from colod.model.layout import HostState

# Each figure's tracepoint, in the order of the program's enum.
KINDS = {
    "slow_requests": "block_rq_complete",
    "tcp_retransmits": "tcp_retransmit_skb",
    "hung_tasks": "sched_process_hang",
    "soft_lockups": "console",
}
_KEY = struct.Struct("=QQ")
_ENTRIES = 1024


class Counted:
    """Raises OSError if it cannot be loaded."""

    def __init__(self, cgroups: Cgroups, slow_seconds: float) -> None:
        self._owners = Owners(cgroups)
        self._links: dict[str, int] = {}
        with BpfObject(Path(__file__).with_name("counted.bpf.o")) as bpf:
            self._maps = bpf.map_fd("counts"), bpf.map_fd("slow_ns")
            Map(self._maps[1], 8).set(bytes(4), struct.pack("=Q", round(slow_seconds * 1e9)))
            for figure, point in KINDS.items():
                with suppress(OSError):  # the kernel was built without it
                    self._links[figure] = bpf.attach(point)
        self._counters = Counters(self._maps[0], _KEY.size, _ENTRIES)

    def gains(self, host: HostState) -> dict[Series, float]:
        """The host's, and those of the groups that had any."""
        self._owners.follow(host)
        gains = {_KEY.unpack(key): gain for key, gain in self._counters.gains().items()}
        groups = self._owners.groups({cgroup for cgroup, _ in gains if cgroup})
        found = dict.fromkeys(map(Series, self._links), 0.0)
        for (cgroup, kind), gain in gains.items():
            for series in {Series(list(KINDS)[kind], name or "") for name in (None, groups.get(cgroup))}:
                found[series] = found.get(series, 0.0) + gain
        return found

    def close(self) -> None:
        for fd in (*self._links.values(), *self._maps):
            os.close(fd)
