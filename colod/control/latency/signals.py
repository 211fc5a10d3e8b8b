"""Which signal each service is judged by, and on which resources batch work may be held."""

from colod.config import Config
from colod.config.resctrl import ShareMode
from colod.control.latency.services import LEAST_RATE
from colod.control.resctrl import classes
from colod.core.harm import Resource
from colod.core.readings.latency import BUSY_BITS, LatencySource, Timed, Timings
from colod.core.readings.resctrl import Hardware
from colod.core.snapshot import Snapshot, Source
from colod.model.layout import HostState

READINGS = {
    LatencySource.KERNEL: Source.RESPONSES,
    LatencySource.HISTOGRAM: Source.PAGES,
    LatencySource.CPI: Source.CYCLES,
}
# A second. Below this, CPI shows the cost of waking up and little else.
_LEAST_CYCLES = 2e7


def timings(snapshot: Snapshot, source: LatencySource) -> Timings:
    return getattr(snapshot, READINGS[source]) or Timings()


def timed(snapshot: Snapshot) -> dict[str, tuple[LatencySource, Timed]]:
    """The services that have answered requests of late."""
    return {
        name: (source, each)
        for source in (LatencySource.KERNEL, LatencySource.HISTOGRAM)
        for name, each in timings(snapshot, source).services.items()
        if each.totals.requests > each.earlier.requests
    }


def timed_by_cpi(host: HostState, snapshot: Snapshot) -> list[str]:
    """The services that are at work but answer few requests, where the CPUs have counters."""
    probed = snapshot.probes
    if probed is None or probed.counters_absent or not host.config.probes.acts:
        return []
    answering = {
        name
        for name, (_, each) in timed(snapshot).items()
        if each.totals.requests - each.earlier.requests >= LEAST_RATE * (each.totals.at - each.earlier.at)
    }
    return [
        group.name
        for group in host.layout.service_groups()
        if group.name not in answering and not host.config.groups[group.name].latency_target
        for reading in probed.recent.get(group.name, ())[-1:]
        if reading.counters and reading.counters.cycles >= _LEAST_CYCLES * reading.counters.seconds
    ]


def holdable(config: Config) -> set[Resource]:
    """A resource is held only while its own feature acts, so an upgrade does not arm a host that observes."""
    moves = config.resctrl.acts and config.resctrl.mode is ShareMode.FEEDBACK
    acting = {
        Resource.CPU: config.cpu.acts,
        Resource.DISK: config.io.acts,
        Resource.NETWORK: config.net.acts,
        Resource.CACHE: moves,
        Resource.BANDWIDTH: moves,
    }
    return {resource for resource, acts in acting.items() if acts and config.latency.acts}


def shared_resources(host: HostState, snapshot: Snapshot) -> list[Resource]:
    """Those in use that can be held for all of BE together."""
    used = {Resource.NETWORK: any(each.be > BUSY_BITS for each in (snapshot.traffic or {}).values())}
    if isinstance(hardware := snapshot.resctrl, Hardware):
        floor, top = classes.band(host, hardware)
        used[Resource.CACHE] = floor.cache_percent < top.cache_percent
        used[Resource.BANDWIDTH] = floor.bandwidth_percent < top.bandwidth_percent
    return [resource for resource in used if used[resource] and resource in holdable(host.config)]
