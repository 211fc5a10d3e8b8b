"""Answers colod's notices by having the ResourceManager preempt a container."""

import math
import time
from collections.abc import Collection

import structlog

from colod.yarn.config import Settings
from colod.yarn.containers import Containers
from colod.yarn.floor import Floor
from colod.yarn.hadoop import Node, ResourceManager
from colod.yarn.link import Link, Notice
from colod.yarn.node import Resizer
from colod.yarn.sizing import Size

# No service is short of anything yet, so these are never worth an ApplicationMaster.
_CAN_WAIT = ("cpu_starvation", "slowdown", "growth")
# To move a container, others that have together run this many times as long may be lost with it.
_MOST_LOST = 2.0

log = structlog.get_logger()


class Preemption:
    def __init__(
        self, settings: Settings, manager: ResourceManager, link: Link, containers: Containers, floor: Floor
    ) -> None:
        self._settings = settings
        self._manager = manager
        self._link = link
        self._containers = containers
        self._floor = floor
        self._held: tuple[float, Size] = (-math.inf, Size(0, 0))  # until when, and to what
        self._noticed: tuple[int, set[str]] = (0, set())  # the containers that ran during a notice

    @property
    def survivors(self) -> Size | None:
        """What the containers held after the last preemption, while the node may not grow past that."""
        until, size = self._held
        return size if time.monotonic() < until else None

    def answer(self, resizer: Resizer) -> None:
        """Preempts one container, if the open notice still needs that."""
        view, containers = self._link.view(), self._containers
        if (notice := view.notice) is None:
            return
        jobs = {job.name: job.job for job in view.jobs if job.name}
        running = jobs.keys() & containers.running
        first = self._noticed[0] != notice.id
        self._noticed = notice.id, running | (set() if first else self._noticed[1])
        # The NodeManager is ending these, and on cgroup v1 a frozen one would not die.
        for container in containers.ending & jobs.keys():
            self._link.act(notice.id, jobs[container], "kill")
        victim = next((name for name, job in jobs.items() if job == notice.job), None)
        if victim is None or victim not in self._noticed[1]:
            if victim not in containers.known:
                self._hand_back(notice, "it is not a container")
            return
        node = resizer.read()
        # The NodeManager hears of a preemption only at its next heartbeat.
        if victim not in running or (notice.exact and self._manager.started(victim) is None):
            return
        if not notice.exact and node.num_containers < len(self._noticed[1]):
            return
        resizer.floor = self._floor.lowest(resizer.name, resizer.minimum)
        if why := self._obstacle(notice, victim, node, resizer):
            self._hand_back(notice, why)
        else:
            self._preempt(notice, {name: jobs[name] for name in running}, resizer, node)

    def _preempt(self, notice: Notice, jobs: dict[str, str], resizer: Resizer, node: Node) -> None:
        """The container is killed at once, and never gets to run its shutdown hooks.

        Those of Spark's ApplicationMaster end the application for good in what it takes for its last attempt.
        It would also run them on finding that its attempt is gone, so it is frozen first.
        """
        order = [each for each in self._containers.in_order() if each in jobs]
        spared = list(filter(self._containers.is_spared, order))
        at_stake = spared if node.num_containers <= len(spared) or spared == order else []
        if not all(self._link.act(notice.id, jobs[each], "freeze") for each in at_stake):
            return
        self._held = time.monotonic() + self._settings.hold, node.used
        left = resizer.preempt_one(node)
        self._held = time.monotonic() + max(self._settings.hold, self._settings.poll), left.used
        if taken := next((each for each in order if self._manager.started(each) is None), None):
            self._link.act(notice.id, jobs[taken], "kill")
        resizer.resize(left, left.used.at_most(node.size).at_least(resizer.floor))
        log.info(f"had the ResourceManager preempt a container: {notice.reason}")

    def _obstacle(self, notice: Notice, victim: str, node: Node, resizer: Resizer) -> str | None:
        containers = self._containers
        ahead = containers.ahead_of(victim) if notice.exact else []
        if node.used.memory <= resizer.minimum.memory:
            return "the node cannot be made smaller than the scheduler's minimum allocation"
        if any(map(containers.is_spared, ahead)):
            return "YARN would take another application's ApplicationMaster before this one"
        if notice.trigger not in _CAN_WAIT:
            return None
        if all(map(containers.is_spared, [victim] if notice.exact else containers.running)):
            return "an ApplicationMaster is preempted only when memory is short"
        if resizer.floor_holds(node.used):
            return "the node is at its floor, so another container would take the place"
        return self._against_move(victim, ahead, node.id) if notice.trigger == "slowdown" else None

    def _against_move(self, victim: str, ahead: Collection[str], name: str) -> str | None:
        containers, now = self._containers, time.time() * 1000
        if sum(containers.age(each, now) for each in ahead) > containers.age(victim, now) * _MOST_LOST:
            return "YARN would first take newer containers, which together have run for much longer"
        size, others = containers.running[victim], self._manager.running_nodes()
        room = (node.size.less(node.used) for node in others if node.id != name and node.used_resource)
        return None if any(free.at_least(size) == free for free in room) else "no other node has room for it"

    def _hand_back(self, notice: Notice, why: str) -> None:
        log.info(f"left {notice.job} to colod: {why}")
        self._link.claim(notice.id, 0)
