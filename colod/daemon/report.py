"""Builds the replies that describe the daemon: status, groups and capacity."""

import os
import time
from collections.abc import Sequence
from typing import Any

from colod import __version__
from colod.cpulist import format_cpus
from colod.daemon.reconciler_thread import ReconcilerThread
from colod.daemon.loop import Loop
from colod.daemon.pause import Pause
from colod.groups.reconciler import Reconciler
from colod.record.explain.scheduled import scheduled
from colod.apply.context import Context
from colod.apply.context import Feature
from colod.model.layout import GroupLayout
from colod.model.layout import Job
from colod.model.layout import HostState
from colod.core.readings.cpu import CpuUse
from colod.model.status import FeatureStatus, State
from colod.control.capacity.controller import OfferFeature
from colod.text import printable

# These come first in a reply.
_FIRST = ("cpu", "memory", "io", "net", "probes", "evict")
_MEAN_SECONDS = 1.0
_MAX_JOBS_SHOWN = 100


class Reporter:
    def __init__(
        self,
        context: Context,
        features: Sequence[Feature],
        driver: str,
        reconciler: Reconciler,
        keeper: ReconcilerThread,
        loop: Loop,
        pause: Pause,
    ) -> None:
        self._context = context
        self._features = features
        self._driver = driver
        self._reconciler = reconciler
        self._reconciling = keeper
        self._loop = loop
        self._pause = pause
        self._started = time.monotonic()
        self.reload_error: str | None = None

    def status(self) -> dict[str, Any]:
        host, paused = self._reconciler.host, self._pause.state if self._pause.active else None
        states = {feature.name: self._feature(feature, host) for feature in self._features}
        features = {name: states[name] for name in _FIRST if name in states} | states
        return {
            "version": __version__,
            "pid": os.getpid(),
            "uptime": round(time.monotonic() - self._started, 1),
            "ticks": self._loop.ticks,
            "driver": self._driver,
            "cgroups": host.machine.cgroups,
            "cpus": format_cpus(host.machine.cpus),
            "dry_run": self._context.dry_run,
            "paused": paused is not None,
            "paused_until": paused.until if paused else None,
            "features": {
                name: {"state": s.state, "reason": printable(s.reason), "remedy": s.remedy, **s.figures}
                for name, s in features.items()
            },
            "groups": self.groups(),
            "drift_repairs": self._context.actuator.values.repairs(),
            "problems": [printable(problem) for problem in self._problems()],
        }

    def _problems(self) -> list[str]:
        keeper, problems = self._reconciling, list(self._reconciler.problems)
        if self.reload_error:
            problems.append(
                f"the last reload was refused, so an older config is in force: {self.reload_error}"
            )
        if keeper.failure:
            problems.append(f"housekeeping is failing: {keeper.failure}")
        if keeper.feed_problem:
            problems.append(f"{keeper.feed_problem}, so match rules run only every few seconds")
        if stuck := keeper.matcher.stuck:
            problems.append(f"reading the command line hangs for process {', '.join(map(str, stuck))}")
        return problems + list(filter(None, [self._loop.blind, self._context.events.problem]))

    def _feature(self, feature: Feature, host: HostState) -> FeatureStatus:
        switches = feature.switches(host.config)
        if not switches.enabled:
            return FeatureStatus(State.OFF, "disabled in the config")
        status = feature.status(host)
        if status.state is State.OFF:
            return status
        if problem := self._trouble(feature, host):
            return FeatureStatus(State.DEGRADED, *problem, status.figures)
        if feature.passive:
            return status
        if status.state is State.ACTIVE and self._pause.active:
            return FeatureStatus(State.OBSERVING, "paused", "run `colodctl resume`", status.figures)
        if status.state is State.ACTIVE and not feature.acts(host.config):
            return FeatureStatus(State.OBSERVING, f"{status.reason} (not applied)", None, status.figures)
        return status

    def _trouble(self, feature: Feature, host: HostState) -> tuple[str, str] | None:
        """What keeps a feature's wishes from reaching the kernel, and the remedy."""
        if failure := self._loop.failures.get(feature.name):
            return failure, "see the log, and report it as a bug"
        if (blind := self._loop.blind) and not feature.passive:
            return blind, "remove the cause; colod keeps trying"
        asked = feature.controllers(host.config)
        needed = (asked.be if host.layout.be else frozenset()) | (
            asked.ls if host.layout.ls else frozenset()
        )
        counted = {"cpuacct"} if host.machine.cgroups != "v1" else set()  # v2 counts CPU time without it
        if missing := sorted(needed - host.machine.controllers.keys() - counted):
            remedy = "mount it, or remove it from cgroup_disable= on the kernel's command line"
            return f"the {' and '.join(missing)} cgroup controller is not available", remedy
        if needed and (problems := self._reconciler.problems + self._context.actuator.problems(needed)):
            more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
            return problems[0] + more, "remove the cause; colod keeps trying"
        return None

    def groups(self) -> list[dict[str, Any]]:
        host, recent = self._reconciler.host, self._recent()
        return [self._group(group, host, recent) for group in host.layout.groups.values()]

    def _group(self, group: GroupLayout, host: HostState, recent: list[CpuUse]) -> dict[str, Any]:
        config, notes = host.config.groups[group.name], list(group.notes)
        notes += [f"there is no user {user}" for user in config.users if user not in self._reconciling.uids]
        notes += filter(None, [self._reconciling.matcher.problems.get(group.name)])
        paths = [cgroup.path for cgroup in group.cgroups]
        sums = [
            sum(s.used[path] for path in paths) for s in recent if paths and all(p in s.used for p in paths)
        ]
        reply = {
            "name": group.name,
            "qos": group.qos,
            "priority": group.priority,
            "cpu_used": round(sum(sums) / len(sums), 3) if sums else None,
            "runq_p99_us": None,
            "cgroup": group.own.path if group.own else None,
            "slice": group.own.unit if group.own else None,
            "job_count": len(group.jobs),
            "jobs": [_job(job) for job in group.jobs[:_MAX_JOBS_SHOWN]],
            "notes": [printable(note) for note in notes],
            **scheduled(group, config, self._context.journal),
        }
        for feature in self._features:
            reply |= feature.group_figures(group.name)
        return reply

    def _recent(self) -> list[CpuUse]:
        snapshots = list(self._loop.recent)
        return [snapshot for snapshot in snapshots if snapshot.time > snapshots[-1].time - _MEAN_SECONDS]

    def capacity(self) -> dict[str, Any]:
        return next(feature for feature in self._features if isinstance(feature, OfferFeature)).capacity()


def _job(job: Job) -> dict[str, Any]:
    entry = {"name": printable(job.name), "kind": job.kind, "cgroup": printable(job.cgroup.path)}
    entry |= {"label": printable(job.label)} if job.label else {}
    return entry | ({"container_id": job.container.id} if job.container else {})
