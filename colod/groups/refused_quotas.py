"""Gives a unit in BE's slice the `CPUQuota=` that cgroup v1 refused because BE's ceiling was lower.

systemd only logs the refusal. The unit would then run with its old quota, or none, once the ceiling had risen.
"""

import time
from contextlib import suppress

from colod.apply.context import Context
from colod.host.systemd.bus import BusError
from colod.model.codecs import Quota
from colod.model.layout import Cgroup, HostState
from colod.model.settings import CPU_MAX, UINT64_MAX

_LOOK_SECONDS = 10.0


class RefusedQuotas:
    """For the reconciler's thread."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._units: list[Cgroup] = []
        self._asked: dict[Cgroup, int] = {}  # what systemd had at the last look
        self._due = 0.0

    def complete(self, host: HostState) -> None:
        if host.machine.controllers.get("cpu") != 1 or not host.config.cpu.acts:
            return
        groups = host.layout.be_groups()
        units = [j.cgroup for g in groups for j in g.jobs if j.cgroup.unit and j.cgroup not in g.in_place]
        if units == self._units and time.monotonic() < self._due:
            return
        self._units, self._due = units, time.monotonic() + _LOOK_SECONDS
        values, systemd = self._context.actuator.values, self._context.systemd
        present = set(units)
        self._asked = {cgroup: asked for cgroup, asked in self._asked.items() if cgroup in present}
        for cgroup in units:
            with suppress(BusError):  # it has ended, or the next look asks again
                asked = systemd.get(cgroup.unit or "", "CPUQuotaPerSecUSec")
                changed, self._asked[cgroup] = self._asked.get(cgroup, asked) != asked, asked
                if asked != UINT64_MAX and (own := values.original(CPU_MAX, cgroup.path)):
                    quota = Quota.of(asked / 1e6, own.period / 1e6)
                    if own.runtime is None or (changed and quota != own):
                        values.owe(cgroup, CPU_MAX, quota)
