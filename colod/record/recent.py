"""Keeps the last moments at hand, for status."""

from colod.core.engine import View
from colod.core.harm import Harm, Resource
from colod.core.readings.cpu import CpuUse
from colod.core.snapshot import Source

_CPU_SECONDS = 0.95
HARM_SECONDS = 10.0


class Recent:
    """The loop records, and any thread may read."""

    def __init__(self) -> None:
        self._cpu: tuple[CpuUse, ...] = ()
        self._harm: dict[tuple[str, Resource], tuple[float, Harm]] = {}  # replaced whole

    def record(self, view: View) -> None:
        now, use = view.snapshot.time, view.snapshot.cpu
        if use and Source.CPU in view.snapshot.fresh:
            self._cpu = (*(old for old in self._cpu if old.time > now - _CPU_SECONDS), use)
        if view.harm:
            kept = {key: seen for key, seen in self._harm.items() if now - seen[0] < HARM_SECONDS}
            self._harm = kept | {(harm.service, harm.resource): (now, harm) for harm in view.harm}

    def cpu(self) -> tuple[CpuUse, ...]:
        """The readings of the last second, newest last."""
        return self._cpu

    def harm(self, now: float) -> list[Harm]:
        """The newest for each service and resource, the worst first."""
        found = (harm for at, harm in self._harm.values() if now - at < HARM_SECONDS)
        return sorted(found, key=lambda harm: -harm.size)
