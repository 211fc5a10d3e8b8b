"""Notices when a service's latency or stall crosses its mark. No I/O, no clock."""

from collections.abc import Iterator
from typing import NamedTuple

from colod.config import Config
from colod.core.readings.probes import GroupReading

# A service that hardly runs has a 99th percentile that is a single wait. So its waits must add up to
# this many times its target.
_WAITED_TARGETS = 10


class Breach(NamedTuple):
    service: str
    kind: str
    value: float
    mark: float
    reading: GroupReading


def _over(config: Config, service: str, reading: GroupReading) -> Iterator[Breach]:
    target = config.groups[service].runq_target or config.cpu.runq_target
    latency = reading.mean_wait_us  # all that a back end without histograms knows
    if waits := reading.waits:
        waited = waits.by_batch.seconds + waits.by_itself.seconds + waits.by_other.seconds
        latency = waits.total().percentile_us(99) if waited >= target * _WAITED_TARGETS else None
    if latency and latency > target * 1e6:
        yield Breach(service, "runq", round(latency, 1), round(target * 1e6), reading)
    reclaim = min(1.0, reading.stalls.latency.seconds / reading.seconds) if reading.stalls else 0.0
    for kind, stall, percent in (
        ("memory", max(reading.pressure.memory or 0.0, reclaim), config.memory.stall_percent),
        ("io", reading.pressure.io or 0.0, config.history.io_stall_percent),
    ):
        if stall >= percent / 100:
            yield Breach(service, kind, round(stall, 4), percent / 100, reading)


class Marks:
    """A spell above a mark is one incident, however long it lasts."""

    def __init__(self) -> None:
        self._told: dict[str, set[str]] = {}  # by service: the kinds whose present spell has its incident
        self._last: dict[tuple[str, str], float] = {}
        self._config: Config | None = None

    def follow(self, config: Config) -> None:
        """Forgets the services that a reload has removed."""
        if config is not self._config:
            self._config = config
            self._told = {service: kinds for service, kinds in self._told.items() if service in config.groups}
            self._last = {key: at for key, at in self._last.items() if key[0] in config.groups}

    def breaches(self, config: Config, service: str, reading: GroupReading) -> list[Breach]:
        over, told = list(_over(config, service, reading)), self._told.pop(service, set())
        if not over:
            return []
        self._last = {
            key: at for key, at in self._last.items() if reading.at - at < config.history.incident_rest
        }
        new = [c for c in over if c.kind not in told and (service, c.kind) not in self._last]
        self._last |= {(service, breach.kind): reading.at for breach in new}
        self._told[service] = {c.kind for c in over if c.kind in told or c in new}
        return new
