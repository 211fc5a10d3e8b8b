"""The node's containers, and the order in which YARN would preempt them."""

from collections.abc import Collection

from colod.yarn.hadoop import Container, ResourceManager, attempt_of
from colod.yarn.sizing import Size


class Containers:
    def __init__(self, manager: ResourceManager) -> None:
        self.running: dict[str, Size] = {}
        self.known: set[str] = set()  # also those that are starting or being ended
        self.ending: set[str] = set()
        self._manager = manager
        self._masters: dict[str, frozenset[str] | None] = {}  # by attempt
        self._started: dict[str, int] = {}

    def take(self, listed: Collection[Container]) -> None:
        self.running = {each.id: each.size for each in listed if each.state == "RUNNING"}
        self.known = {each.id for each in listed if each.state != "DONE"}
        self.ending = {each.id for each in listed if each.state == "KILLING"}

    def learn(self) -> None:
        """Asks the ResourceManager about each new container."""
        if self.running.keys() - self._started.keys():
            attempts = {attempt_of(container) for container in self.running}
            self._masters = {
                each: self._masters.get(each) or self._manager.masters(each) for each in attempts
            }
        self._started = {
            each: self._started[each] if each in self._started else self._manager.started(each) or 0
            for each in self.running
        }

    def is_spared(self, container: str | None) -> bool:
        """Whether it is an ApplicationMaster, or may be one."""
        if container not in self.running or container is None:
            return False
        masters = self._masters.get(attempt_of(container))
        return masters is None or container in masters

    def in_order(self) -> list[str]:
        """Tasks come first, and the newest of each kind."""
        return sorted(self.running, key=self._rank)

    def ahead_of(self, container: str) -> list[str]:
        """Those that YARN would take first, or might."""
        return [
            each for each in self.running if each != container and self._rank(each) <= self._rank(container)
        ]

    def age(self, container: str, now_ms: float) -> float:
        return max(0.0, now_ms - self._started.get(container, 0))

    def _rank(self, container: str) -> tuple[bool, int]:
        return self.is_spared(container), -self._started.get(container, 0)
