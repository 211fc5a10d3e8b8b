"""Raises the marks of the fast loops, so that they do not cut BE for waits that no client could notice."""

from colod.config import Config
from colod.config.cpu import Cpu
from colod.control.latency.state import LatencyState
from colod.core.holds import DiskRoom
from colod.core.readings.latency import LatencySource
from colod.model.layout import HostState

_LONGEST_SECONDS = 0.02


def _waits(state: LatencyState) -> dict[str, float]:
    """What each service that is well within its budget can bear. A request may wait more than once."""
    return {
        name: min(_LONGEST_SECONDS, round(found.room / 2, 3))
        for name, each in state.services.items()
        if (found := each.estimate) and each.triable and each.source is not LatencySource.CPI
        if found.load < 0.5 and not found.slow_alone
    }


def for_cpus(state: LatencyState, config: Config) -> dict[str, float]:
    usual = Cpu().runq_target
    return {
        name: wait
        for name, wait in _waits(state).items()
        if wait > usual and config.groups[name].runq_target is None and config.cpu.runq_target == usual
    }


def for_disks(state: LatencyState, host: HostState) -> DiskRoom:
    """A disk's loop cannot tell the services apart, so the one with the least room counts."""
    waits = _waits(state)
    names = (
        [group.name for group in host.layout.service_groups() if group.jobs] if any(waits.values()) else []
    )
    wait = min((waits.get(name, 0.0) for name in names), default=0.0)
    if not wait:
        return DiskRoom()
    return DiskRoom(wait, round(min(waits[name] * state.services[name].lasting_rate for name in names), 2))
