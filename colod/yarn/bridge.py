"""The bridge's loop. Each turn compares what is with what should be, so a restart of anything needs no repair."""

import time
from functools import partial
from typing import NoReturn

import structlog

from colod.errors import ColodError
from colod.yarn import sizing, sweep
from colod.yarn.cluster import Cluster
from colod.yarn.config import Settings
from colod.yarn.containers import Containers
from colod.yarn.floor import Floor
from colod.yarn.link import Link, View
from colod.yarn.node import Resizer
from colod.yarn.preemption import Preemption
from colod.yarn.retry import Retry
from colod.yarn.sizing import Size

# However fast capacity changes, turns are this far apart.
_REST_SECONDS = 0.25
_LOCAL_RETRY_SECONDS = 2.0

log = structlog.get_logger()


class Bridge:
    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._settings = settings
        self._cluster = cluster
        self._link = Link(settings.socket, settings.group)
        self._containers = Containers(cluster.resourcemanager)
        self._floor = Floor(settings, cluster.resourcemanager)
        self._preemption = Preemption(
            settings, cluster.resourcemanager, self._link, self._containers, self._floor
        )
        self._colod = Retry("follow colod", _LOCAL_RETRY_SECONDS)
        self._watching = Retry("watch the NodeManager", _LOCAL_RETRY_SECONDS)
        self._sizing = Retry("size the node")
        self._sweeping = Retry("move a container into BE")
        self._ranking = Retry("tell ApplicationMasters from tasks")
        self._preempting = Retry("preempt", _LOCAL_RETRY_SECONDS)
        self._name: str | None = None
        self._resizer: Resizer | None = None
        self._swept: set[str] = set()  # the containers whose first process is known to be in BE
        self._view: View | None = None
        self._seen_at = time.monotonic()  # when colod last answered

    def run(self) -> NoReturn:
        self._link.listen()
        self._link.news.wait(_REST_SECONDS)
        while True:
            self._link.news.clear()
            self._turn()
            time.sleep(min(_REST_SECONDS, self._settings.poll))
            if not (self._view and self._view.notice):
                self._link.news.wait(self._settings.poll - _REST_SECONDS)

    def _turn(self) -> None:
        watched = self._watching.attempt(self._watch_nodemanager)
        self._view = None
        if self._link.offer or self._link.problem:
            self._colod.attempt(self._ask_colod)
        sized = self._name is not None and self._sizing.attempt(self._size)
        self._link.can_preempt = sized
        if not sized:
            self._resizer = None  # the next ResourceManager may have another scheduler
        if watched and self._view:
            self._sweeping.attempt(self._sweep)
            if self._resizer and self._ranking.attempt(self._rank) and self._view.notice:
                self._preempting.attempt(partial(self._preemption.answer, self._resizer))

    def _watch_nodemanager(self) -> None:
        self._name = self._cluster.nodemanager.node_id()
        self._containers.take(self._cluster.nodemanager.containers())
        self._floor.note(self._containers.running.values())

    def _ask_colod(self) -> None:
        if problem := self._link.problem:
            raise problem.with_traceback(None)
        self._view = view = self._link.view()
        self._cluster.require_cgroup(self._settings.group, view.cgroups)
        self._seen_at = time.monotonic()
        if view.notice and not view.notice.claimed and self._link.can_preempt:
            self._link.claim(view.notice.id)

    def _size(self) -> None:
        assert self._name
        if self._resizer is None or self._resizer.name != self._name:
            self._resizer = Resizer(self._cluster.resourcemanager, self._name, self._cluster.scheduler())
        resizer, node = self._resizer, self._resizer.read()
        wanted, why = self._wanted(node.size)
        wanted = wanted._replace(memory=min(wanted.memory, resizer.most_memory or wanted.memory))
        resizer.floor = least = self._floor.of(self._name, node.size, wanted, resizer.minimum)
        if wanted.at_least(least) != wanted.at_least(sizing.floor(self._settings, resizer.minimum)):
            why += ", but one node has to stay large enough for any request"
        wanted = wanted.at_least(least)
        if sizing.worth_sending(self._settings, node.size, resizer.nearest(node, wanted), least):
            log.info(f"{resizer.name} offers {resizer.resize(node, wanted)}: {why}")
        elif resizer.armed:
            resizer.resize(node, node.size)

    def _wanted(self, current: Size) -> tuple[Size, str]:
        """Without a group to put containers in, colod's capacity is no more use than none."""
        offer, patience = self._link.offer, self._settings.away_after
        if offer is None or self._view is None:
            if time.monotonic() - self._seen_at < patience:
                return current, "that is its floor"
            return Size(0, 0), f"colod has been away for over {patience:g} s"
        size = sizing.target(self._settings, offer, self._cluster.mb_per_vcore)
        spare = f"{offer.cpu:.2f} cores and {offer.memory // sizing.MB} MB are spare"
        why = "the host is hot" if offer.hot else spare
        for job in self._view.jobs:
            if job.held and job.name in self._containers.running:
                size, why = size.less(self._containers.running[job.name]), "a container slows a service"
        if (survivors := self._preemption.survivors) and size.at_most(survivors) != size:
            return size.at_most(survivors), "a container has just been evicted"
        return size, why

    def _sweep(self) -> None:
        assert self._view
        # A name proves nothing, since a job can register any process of its own under it.
        named, running = {job.name for job in self._view.jobs}, self._containers.running.keys()
        self._swept &= running & named
        missed, refused = running - self._swept, []
        for pid, container in sweep.container_roots(missed) if missed else ():
            try:
                self._link.register(pid, container)
                self._swept.add(container)
                if container not in named:
                    log.info(f"moved {container} into BE")
            except ColodError as error:
                refused.append(error)
        if refused:
            raise refused[0]

    def _rank(self) -> None:
        assert self._view
        self._containers.learn()
        jobs = self._view.jobs
        last = [job.job for job in jobs if self._containers.is_spared(job.name)]
        if last != [job.job for job in jobs if job.last]:
            self._link.put_last(last)
