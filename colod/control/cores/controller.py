"""Connects reserved cores, SMT and NUMA to the daemon."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from colod.api.messages import Route
from colod.config import Config, Qos
from colod.config.cores import Cores
from colod.host.cores import locality
from colod.control.cores import replies
from colod.control.cores import standing
from colod.host.cores import sysfs
from colod.host.cores.locality import Locality
from colod.control.cores.steering import Steering
from colod.cpulist import format_cpus
from colod.apply.context import Context
from colod.apply.context import Feature
from colod.model.status import Problem
from colod.model.layout import HostState
from colod.model.settings import Want
from colod.core.readings.cpu import CpuUse
from colod.model.standing import Controllers, Standing
from colod.model.status import FeatureStatus, State
from colod.worker import Worker

_RECALL_SECONDS = 0.05
# Every so often, this many groups have their pages and threads looked up.
_SURVEY_SECONDS, _SURVEYED = 2.0, 4


class CoresFeature(Feature):
    name = "cores"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._steering = Steering(context)
        self._host: HostState | None = None
        self._needed = self._polling = False
        self._places: dict[str, Locality] = {}  # replaced whole, by the worker
        self._turns: deque[str] = deque()
        self._survey_due = 0.0
        self._worker = Worker("locality")

    def switches(self, config: Config) -> Cores:
        return config.cores

    def controllers(self, config: Config) -> Controllers:
        known = self.context.host().cores.topology
        return standing.controllers(config, known if known.cores else sysfs.topology())

    def standing(self, host: HostState) -> Standing:
        return standing.standing(host)

    def batch_cpus(self) -> frozenset[int] | None:
        """The CPUs that BE is held to now, if it is."""
        room, host = self._steering.room, self._host
        return room.cpus or None if room and host and self.acts(host.config) else None

    def tick(self, host: HostState, snapshot: CpuUse, paused: bool) -> Sequence[Want]:
        if host is not self._host:
            self._follow(host)
        if not self._needed:
            return ()
        if host.cores.topology.has_numa and snapshot.time >= self._survey_due:
            self._survey_due = snapshot.time + _SURVEY_SECONDS
            self._worker.submit(partial(self._survey, host), "survey")
        wants = self._steering.tick(snapshot, paused, self._places)
        if not self._polling:
            self._poll_soon()
        return wants

    def _follow(self, host: HostState) -> None:
        config, topology = host.config, host.cores.topology
        self._needed = config.cores.enabled and (
            bool(host.cores.reserved) or topology.has_numa or standing.follows_load(config, topology)
        )
        if self._needed:
            self._steering.recorder.applied = self.acts(config)
            self._steering.follow(host)
        else:
            self.close()
        self._host = host

    def _poll_soon(self) -> None:
        self._polling = bool(self._steering.lending.lent) and self._steering.has_batch
        if self._polling:
            self.context.alarms.after(self, _RECALL_SECONDS, self._poll)

    def _poll(self) -> Sequence[Want] | None:
        self._polling = False
        wants = self._steering.recall(time.monotonic())
        self._poll_soon()
        return wants

    def _survey(self, host: HostState) -> None:
        groups = {name: group for name, group in host.layout.groups.items() if group.jobs}
        places = {name: place for name, place in self._places.items() if name in groups}
        if not self._turns:
            self._turns.extend(groups)
        due = {*[name for name in groups if name not in places][:_SURVEYED]}
        while self._turns and len(due) < _SURVEYED:
            due.add(self._turns.popleft())
        for name in due & groups.keys():
            places[name] = locality.survey(self.context.cgroups, host, groups[name])
        self._places = places

    def group_figures(self, name: str) -> dict[str, Any]:
        return replies.group_figures(self.context.host(), name, self._places.get(name))

    def routes(self) -> list[Route]:
        def topology(_: object) -> dict[str, Any]:
            host = self.context.host()
            return replies.topology(host, self._steering, self._places, self.acts(host.config))

        return [
            Route("GET", "/v1/topology", topology),
        ]

    def status(self, host: HostState) -> FeatureStatus:
        config, topology, steering = host.config, host.cores.topology, self._steering
        smt, numa = standing.smt_method(config, topology), standing.guards_nodes(config, topology)
        reserved, room, lent = standing.held(host, Qos.LSE, Qos.LSR), steering.room, steering.lending.lent
        figures = {
            "reserved_cpus": format_cpus(reserved) or None,
            "be_cpus": format_cpus(room.cpus) if room else None,
            "lent": sorted(lent),
            "smt": smt,
            "numa": numa,
        }
        if problems := list(self._problems(host)):
            more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
            return FeatureStatus(State.DEGRADED, problems[0].cause + more, problems[0].remedy, figures)
        parts = {
            f"CPUs {format_cpus(reserved)} are reserved": reserved,
            "work that no group claims may still use them": reserved and not config.cores.confine_system,
            f"BE borrows those of {', '.join(sorted(lent))}": lent,
            f"BE is kept off services' SMT siblings by {(smt or '').replace('_', ' ')}": smt,
            "each NUMA node keeps headroom": numa,
        }
        if not any(parts.values()):
            reason = "no group reserves CPUs, and no SMT sibling or NUMA node has to be kept from BE"
            return FeatureStatus(State.OFF, reason, figures=figures)
        return FeatureStatus(State.ACTIVE, "; ".join(filter(parts.get, parts)), figures=figures)

    def _problems(self, host: HostState) -> Iterator[Problem]:
        for group in host.layout.service_groups():
            reservation = host.cores.reserved.get(group.name)
            if reservation is None and group.qos is not Qos.LS:
                yield Problem(
                    f"the {group.qos} group {group.name} reserves no CPUs, so it runs as LS",
                    f"set groups.{group.name}.cpus",
                )
            if reservation and len(reservation.cpus) < reservation.asked:
                yield Problem(
                    f"group {group.name} has {len(reservation.cpus)} of the {reservation.asked} CPUs that it asks for, "
                    "because CPUs are offline",
                    "bring them online, or change the reservation",
                )
            for job in (job for job in group.jobs if reservation and group.own and job.cgroup in group.in_place):
                yield Problem(
                    f"{job.name} runs outside group {group.name}'s slice, and so not on its reserved cores",
                    "start it with the --cgroup-parent that the group's notes give"
                    if job.container
                    else f"run `colodctl drop-ins --install`, and restart {job.cgroup.unit}",
                )
        yield from host.cores.problems
        if failure := self._worker.failure:
            yield Problem(failure, "see the log, and report it as a bug")
        if problem := self._steering.meter.problem:
            yield Problem(
                f"{problem}, so where services are busy is only estimated",
                "allow perf_event_open, and mount perf_event on cgroup v2",
            )

    def close(self) -> None:
        self._steering.rest()
        self._steering.meter.follow(None, (), frozenset())
