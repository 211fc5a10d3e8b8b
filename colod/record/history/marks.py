"""Tells when harm to a service is a new incident."""

from collections.abc import Iterable
from typing import NamedTuple

from colod.config import Config
from colod.core.harm import Harm, Resource
from colod.core.readings.probes import GroupReading

_KINDS = {Resource.CPU: "runq", Resource.MEMORY: "memory", Resource.DISK: "io"}


class Breach(NamedTuple):
    service: str
    kind: str
    value: float
    mark: float
    reading: GroupReading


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

    def breaches(
        self, config: Config, service: str, reading: GroupReading, harm: Iterable[Harm]
    ) -> list[Breach]:
        """Call it with each reading, so that it also sees a spell end."""
        over = [
            Breach(service, _KINDS[h.resource], h.value, h.mark, reading)
            for h in harm
            if h.evidence is reading
        ]
        told = self._told.pop(service, set())
        if not over:
            return []
        self._last = {
            key: at for key, at in self._last.items() if reading.at - at < config.history.incident_rest
        }
        new = [c for c in over if c.kind not in told and (service, c.kind) not in self._last]
        self._last |= {(service, breach.kind): reading.at for breach in new}
        self._told[service] = {c.kind for c in over if c.kind in told or c in new}
        return new
