"""Measures the CPU use of the LSR groups, often enough to give them their cores back between ticks."""

from colod.control.cores.lending import lenders
from colod.host.cgroups.mounts import Cgroups
from colod.host.reader import Reader, Request


class LendersReader(Reader[dict[str, float]]):
    """Use is spread over a whole tick, so a group counts as busy as soon as it has used a tick's allowance."""

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._totals: dict[str, float] = {}
        self._since = 0.0

    def read(self, request: Request) -> dict[str, float]:
        host, tick, totals = request.host, request.host.config.daemon.tick, {}
        for name in lenders(host):
            own = host.layout.groups[name].own
            if own and (seconds := self._cgroups.cpu_seconds(own.path)) is not None:
                totals[name] = seconds
        before, passed = self._totals, request.now - self._since
        if passed >= 0.9 * tick:
            self._totals, self._since = totals, request.now
        grown = ((name, totals[name] - before[name]) for name in totals.keys() & before.keys())
        return {name: seconds / max(passed, tick) for name, seconds in grown if seconds >= 0}

    def close(self) -> None:
        self._totals, self._since = {}, 0.0
