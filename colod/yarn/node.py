"""Changes the node's size in the ResourceManager, and preempts by it."""

import math
import time
from collections.abc import Callable

from colod.errors import ColodError
from colod.yarn import sizing
from colod.yarn.cluster import Scheduler
from colod.yarn.hadoop import Node, ResourceManager
from colod.yarn.sizing import Size

# A deadline for preemption cannot be cleared, only moved: by this much at most, which is 24 days.
FAR_MS = 2**31 - 1
_RENEW_SECONDS = 86400.0
_CONFIRM_SECONDS, _CONFIRM_STEP = 5.0, 0.05


class Resizer:
    """FairScheduler marks containers whenever a node is given less memory than they hold.

    A mark for an application that has just ended can make the ResourceManager exit, and a marked container is
    passed over by fair-share preemption. So under that scheduler a node is closed by its vcores.
    """

    def __init__(self, manager: ResourceManager, name: str, scheduler: Scheduler) -> None:
        self.name = name
        self.minimum = scheduler.minimum
        self.floor = scheduler.minimum  # the bridge raises it
        self.most_memory = scheduler.most_memory
        self._fair = scheduler.fair
        self._counts_vcores = scheduler.counts_vcores
        self._manager = manager
        # An earlier bridge may have died with a deadline armed.
        self._disarmed_at = -math.inf

    @property
    def armed(self) -> bool:
        return time.monotonic() - self._disarmed_at > _RENEW_SECONDS

    def read(self) -> Node:
        """The scheduler lets go of a node for a moment whenever it resizes that, and then shows it as empty."""
        hint = "see the ResourceManager's log"
        return self._await(lambda _: True, f"has not given {self.name} to its scheduler", hint)

    def floor_holds(self, used: Size) -> bool:
        """Whether even the floor has room for all of that."""
        return used.memory <= self.floor.memory and (
            used.vcores <= self.floor.vcores or not self._counts_vcores
        )

    def nearest(self, node: Node, size: Size) -> Size:
        """What `resize` would make of the size."""
        size = size.at_least(self.minimum)
        return sizing.without_excess(size, node.used, self.floor) if self._fair else size

    def resize(self, node: Node, size: Size) -> Size:
        """No container ends because of this."""
        if self._fair and self.nearest(node, size).memory < node.size.memory:
            # First no new container may come, since that could hold more than the new size.
            closed = Size(node.size.memory, min(node.size.vcores, node.used.vcores)).at_least(self.floor)
            node = self._send(node.size, closed) if closed != node.size else node
        return self._send(node.size, self.nearest(node, size)).size

    def _send(self, current: Size, size: Size) -> Node:
        if size == current:  # which would be ignored, and its timeout with it
            self._manager.resize(self.name, size._replace(memory=size.memory + 1), FAR_MS)
        self._manager.resize(self.name, size, FAR_MS)
        hint = "remove the node from dynamic-resources.xml, and run only one bridge for it"
        node = self._await(lambda node: node.size == size, "has not taken the new size", hint)
        self._disarmed_at = time.monotonic()
        return node

    def preempt_one(self, node: Node) -> Node:
        """Being 1 MB short makes the scheduler take one container: the newest, and masters last."""
        floor = self.floor
        # CapacityScheduler may count vcores too, and would take more containers for those.
        short = Size(node.used.memory - 1, floor.vcores if self._fair else node.used.vcores).at_least(
            self.minimum
        )
        after = short.at_most(node.size).at_least(floor)
        if after == short:
            after = short._replace(memory=short.memory + (-1 if short.memory > floor.memory else 1))
        if node.size == short:
            self.resize(node, after)
        self._disarmed_at = -math.inf
        self._manager.resize(self.name, short, 0)
        if not self._fair:
            self._send(short, after)
        hint = "`colod-yarn check` says whether its scheduler can"
        return self._await(lambda now: now.used.memory < node.used.memory, "has not preempted", hint)

    def _await(self, done: Callable[[Node], bool], failure: str, hint: str) -> Node:
        """The ResourceManager replies before it acts."""
        deadline, step = time.monotonic() + _CONFIRM_SECONDS, _CONFIRM_STEP
        while True:
            node = self._manager.node(self.name)
            if node.state not in ("RUNNING", "UNHEALTHY"):
                raise ColodError(f"the node {self.name} is {node.state}, so its size is left to YARN")
            if (node.used_resource or node.state == "UNHEALTHY") and done(node):
                return node
            if time.monotonic() > deadline:
                raise ColodError(f"{self._manager.url} {failure}", hint)
            time.sleep(step)
            step *= 1.5
