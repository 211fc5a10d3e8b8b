"""Keeps one node of the cluster large enough for any request.

YARN refuses a request for more memory or vcores than its largest node has, and that can end the application. So
the node that is the largest does not go below the largest container, however hot it is. All others may.
"""

import math
import time
from collections.abc import Iterable

from colod.errors import ColodError
from colod.yarn import sizing
from colod.yarn.config import Settings
from colod.yarn.hadoop import Node, ResourceManager
from colod.yarn.sizing import MB, Size

# Enough for the default containers of Spark and MapReduce.
STOCK = Size(2048, 1)
_REMEMBER_SECONDS = 25 * 3600.0  # daily jobs come again within that
_LIST_SECONDS = 5.0


class Floor:
    def __init__(self, settings: Settings, manager: ResourceManager) -> None:
        self._settings = settings
        self._manager = manager
        self._seen: dict[Size, float] = {}  # when a container of that size last ran here
        self._larger: dict[int, str] = {}  # by resource: the node that lets this one go below
        self._listed_at = -math.inf
        self._asked: Size | None = None  # in the last turn

    def note(self, containers: Iterable[Size]) -> None:
        now = time.monotonic()
        recent = {size: at for size, at in self._seen.items() if now - at < _REMEMBER_SECONDS}
        self._seen = recent | dict.fromkeys(containers, now)

    def largest_request(self) -> Size:
        settings = self._settings
        largest = STOCK
        for size in self._seen:
            largest = largest.at_least(size)
        return largest.at_most(
            Size((settings.max_memory or largest.memory * MB) // MB, settings.max_vcores or largest.vcores)
        )

    def of(self, name: str, current: Size, wanted: Size, minimum: Size) -> Size:
        """A node first stands at the largest request for a turn, so two that shrink together do not both go below."""
        least, asked = sizing.floor(self._settings, minimum), self._asked
        largest = self.largest_request().at_least(least)
        self._asked = wanted.at_least(least)
        low = [r for r in (0, 1) if asked and max(asked[r], self._asked[r]) < largest[r]]
        relieved = self._relieved(name, current, largest, low)
        return Size(*(least[r] if r in relieved else largest[r] for r in (0, 1)))

    def lowest(self, name: str, minimum: Size) -> Size:
        """For a preemption, after which the node should have no room for the same container."""
        least = self._asked = sizing.floor(self._settings, minimum)
        self._listed_at = -math.inf
        return self.of(name, self.largest_request().at_least(least), least, minimum)

    def _relieved(self, name: str, current: Size, largest: Size, resources: list[int]) -> set[int]:
        """The resources of which another node has enough, and more than this one. Names decide a tie."""

        def outranks(node: Node, r: int) -> bool:
            enough = node.state == "RUNNING" and node.id != name and node.size[r] >= largest[r]
            return enough and (node.size[r], node.id) > (current[r], name)

        before = {r: other for r, other in self._larger.items() if r in resources}
        nodes = {other: self._read(other) for other in set(before.values())}
        self._larger = {
            r: other for r, other in before.items() if (node := nodes[other]) and outranks(node, r)
        }
        due = self._larger != before or time.monotonic() - self._listed_at >= _LIST_SECONDS
        if len(self._larger) < len(resources) and due:
            listed, self._listed_at = self._manager.running_nodes(), time.monotonic()
            for r in resources:
                if found := [(node.size[r], node.id) for node in listed if outranks(node, r)]:
                    self._larger[r] = max(found)[1]
        return set(self._larger)

    def _read(self, name: str) -> Node | None:
        try:
            return self._manager.node(name)
        except ColodError:
            return None
