"""Connects the network controllers to the daemon. All their work runs off the loop."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from colod.apply.net import netcls
from colod.apply.journal import NetClassRecord
from colod.config import Config
from colod.config.net import Net
from colod.errors import ColodError
from colod.apply.context import Context
from colod.apply.context import Feature
from colod.model.layout import HostState
from colod.model.settings import NET_CLASS, Want
from colod.core.readings.cpu import CpuUse
from colod.model.status import FeatureStatus, State
from colod.apply.net.veths import VethHooks
from colod.control.net.kinds import classified
from colod.apply.net.members import Adopter
from colod.apply.net.members import Sweeper
from colod.model.status import Problem
from colod.control.net.plan import Way
from colod.control.net.plan import rate_text
from colod.apply.net.shaper import Shaper
from colod.apply.net.shaper import problem_of
from colod.text import printable
from colod.worker import Worker

_IDLE_SECONDS = 1.0
_MEMBERS_SECONDS, _LONGEST_REST = 3.0, 10.0
# A look at the members waits this many times the cost of the last, so that it cannot fill a CPU.
_REST_WHEN_CHANGED, _REST_OTHERWISE = 20, 500
_STOP_SECONDS = 10.0
_MAX_PROBLEMS = 20
# A source of wants. Classes hold through a pause, as marks do.
_MEMBERS = "net members"


class NetFeature(Feature):
    name = "net"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._shaper = Shaper(context)
        self._shaping, self._sorting = Worker("net"), Worker("net members")
        self._members: Adopter | Sweeper | None = None
        self._veths = VethHooks(context.journal)
        self._uncovered: list[Problem] = []
        self._host: HostState | None = None
        self._needed = False
        self._sorted: HostState | None = None
        self._has_members = bool(context.journal.all(NetClassRecord))
        self._step_due = self._sorted_at = self._sort_cost = 0.0

    def switches(self, config: Config) -> Net:
        return config.net

    def tick(self, host: HostState, snapshot: CpuUse, paused: bool) -> Sequence[Want]:
        now, engaged = snapshot.time, self._shaper.engaged
        if host is not self._host:
            self._host, self._step_due = host, now
            self._needed = host.config.net.enabled and bool(classified(host))
        if engaged or (self._needed and now >= self._step_due):
            self._step_due = now + _IDLE_SECONDS
            self._shaping.submit(partial(self._shaper.step, host, paused), "step")
        if host is self._sorted:
            rest = max(_MEMBERS_SECONDS, self._sort_cost * _REST_OTHERWISE)
        else:
            rest = self._sort_cost * _REST_WHEN_CHANGED
        if (engaged or self._has_members) and now >= self._sorted_at + min(rest, _LONGEST_REST):
            self._sorted, self._sorted_at = host, now
            self._sorting.submit(partial(self._sort, host, paused), "sort")
        return ()

    def _sort(self, host: HostState, paused: bool) -> None:
        cgroups, journal, classifier = self.context.cgroups, self.context.journal, self._shaper.classifier
        cost, prefix, values = time.thread_time(), host.config.daemon.prefix, self.context.actuator.values
        try:
            # On v1, sorting moves processes, which an observer must not.
            may = self.acts(host.config) or cgroups.unified
            if may and classifier and self._needed and self._shaper.view.links:
                self._has_members = True
                if self._members is None and cgroups.unified and classifier.adopted:
                    self._members = Adopter(cgroups.unified, classifier.adopted)
                self._members = self._members or Sweeper(cgroups, journal)
                problems, acts = self._members.sync(host), self.acts(host.config)
                if isinstance(self._members, Sweeper):
                    values.want(_MEMBERS, self._members.wants)
                managed = [link["name"] for link in self._shaper.view.links]
                self._uncovered = problems + self._veths.sync(
                    prefix, self._members.elsewhere, classifier, managed, adds=acts and not paused
                )
            else:
                values.want(_MEMBERS, ())
                left = [*netcls.undo_all(cgroups, journal), *self._veths.clear(prefix)]
                self._has_members, self._uncovered = bool(left), []
                self._sorted = None
        except (ColodError, OSError) as error:
            cause, remedy = problem_of(error)
            self._uncovered = [Problem(f"cannot tell which sockets are BE's: {cause}", remedy)]
        self._sort_cost = time.thread_time() - cost

    def status(self, host: HostState) -> FeatureStatus:
        if not classified(host):
            return FeatureStatus(State.ACTIVE, "there is no BE group to hold back", figures=_figures((), []))
        view = self._shaper.view
        failures = filter(None, (self._shaping.failure, self._sorting.failure))
        refusals = self.context.actuator.values.problems_of(NET_CLASS)
        problems = [
            *(Problem(cause, "see the log, and report it as a bug") for cause in failures),
            *view.problems,
            *self._uncovered,
            *(Problem(cause, "remove the cause; colod keeps trying") for cause in refusals),
        ]
        figures = _figures(view.links, problems)
        if problems:
            more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
            return FeatureStatus(
                State.DEGRADED, problems[0].cause + more, printable(problems[0].remedy), figures
            )
        if not view.links:
            reason = "there is no link to manage: none has a default route, and net.interfaces names none"
            return FeatureStatus(
                State.ACTIVE, reason if view.surveyed else "looking for links", None, figures
            )
        reason = "; ".join(map(_summary, view.links))
        if view.unhooked:
            reason += "; it adds no clsact qdisc unless it acts, and without one it cannot measure BE"
        elif not (self.acts(host.config) or self.context.cgroups.unified):
            reason += "; on cgroup v1 it cannot tell BE's packets from others unless it acts"
        if any(link[way] and link[way]["queue"] == "fifo" for link in view.links for way in Way):
            reason += "; the kernel has no fq_codel, so BE's flows share a short FIFO"
        return FeatureStatus(State.ACTIVE, reason, figures=figures)

    def close(self) -> None:
        if self._shaper.view.surveyed or self._needed:
            self._shaping.submit(self._shaper.close, "step")
        if self._has_members:
            self._sorting.submit(self._veths.close, "sort")
        for worker in (self._shaping, self._sorting):
            worker.wait(_STOP_SECONDS)


def _figures(links: Sequence[dict[str, Any]], problems: list[Problem]) -> dict[str, Any]:
    return {"links": links, "problems": [printable(problem.cause) for problem in problems[:_MAX_PROBLEMS]]}


def _summary(link: dict[str, Any]) -> str:
    parts = [
        f"{verb} {rate_text(side['ceiling']) if side['ceiling'] else 'all'} of {rate_text(side['rate'])}"
        for way, verb in zip(Way, ("send", "receive"), strict=True)
        if (side := link[way])
    ]
    return f"on {link['name']}, " + (f"BE may {' and '.join(parts)}" if parts else "packets are only marked")
