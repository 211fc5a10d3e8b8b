"""Gives a unit in BE's slice the `CPUQuota=` that cgroup v1 refused because BE's ceiling was lower.

systemd only logs the refusal. The unit would then run with no quota once the ceiling had risen.
"""

from contextlib import suppress
from functools import partial

from colod.apply.context import Context
from colod.model.codecs import Quota
from colod.model.layout import Cgroup
from colod.model.layout import HostState
from colod.model.settings import CPU_MAX, UINT64_MAX
from colod.host.systemd.bus import BusError
from colod.worker import Worker

_LOOK_SECONDS = 10.0


class RefusedQuotas:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._worker = Worker("unit quotas")
        self._units: list[Cgroup] = []
        self._host: HostState | None = None
        self._due = 0.0

    def tick(self, host: HostState, now: float) -> None:
        """Never blocks."""
        if host.machine.controllers.get("cpu") != 1:
            return
        if host is not self._host:
            groups = host.layout.be_groups()
            units = [j.cgroup for g in groups for j in g.jobs if j.cgroup.unit and j.cgroup not in g.in_place]
            self._host, self._units, self._due = host, units, self._due if units == self._units else now
        if self._units and now >= self._due:
            self._due = now + _LOOK_SECONDS
            self._worker.submit(partial(self._complete, self._units), "complete")

    def _complete(self, units: list[Cgroup]) -> None:
        values, systemd = self._context.actuator.values, self._context.systemd
        for cgroup in units:
            if (own := values.original(CPU_MAX, cgroup.path)) is None or own.runtime is not None:
                continue
            with suppress(BusError):  # it has ended, or the next look asks again
                if (asked := systemd.get(cgroup.unit or "", "CPUQuotaPerSecUSec")) != UINT64_MAX:
                    values.owe(cgroup, CPU_MAX, Quota.of(asked / 1e6, own.period / 1e6))
