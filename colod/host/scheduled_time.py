"""A second count of the host's busy time, for kernels that only sample idleness at each timer tick.

A quota starts a task between two ticks and stops it at one, so such a kernel counts up to a tick too much
on each CPU in each period. The scheduler's own count has no such error, but leaves out interrupts.
"""

from colod.host.cgroups.mounts import Cgroups, cpu_seconds_in
from colod.host.kernel.cpus import Times
from colod.host.kernel.files import keyed
from colod.host.kernel.held import Held


class ScheduledTime:
    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._held = Held()
        self._last: dict[str, float] = {}

    def most_busy(self, times: Times, needed: bool) -> float | None:
        """The most CPU seconds that all work can have taken since the last call, if that is known."""
        before, now = self._last, self._count(times) if needed else {}
        self._last = now
        if not now or now.keys() != before.keys() or any(now[key] < before[key] for key in now):
            return None
        return sum(now.values()) - sum(before.values())

    def _count(self, times: Times) -> dict[str, float]:
        cgroups = self._cgroups
        if (tree := cgroups.tree("cpuacct")) and tree.root == "/":
            seconds = cpu_seconds_in(self._held.read(f"{tree.mount}/cpuacct.usage"))
            return {"tasks": seconds, "": times.interrupted} if seconds else {}
        # v2's root is sampled too. Under systemd, all but the kernel's threads are in the cgroups below it.
        if not (cgroups.systemd and (tree := cgroups.unified) and tree.root == "/"):
            return {}
        stats = [f"{tree.mount}/{name}/cpu.stat" for name in tree.children("/")]
        self._held.keep_only(stats)
        user = {stat: keyed(self._held.text(stat)).get("user_usec", 0) / 1e6 for stat in stats}
        return user | {"": times.system + times.interrupted}
