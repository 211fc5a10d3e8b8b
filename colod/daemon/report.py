"""Builds the replies that describe the daemon: status and groups."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from colod import __version__
from colod.apply.backend import Backends
from colod.apply.context import Context
from colod.core.controller import Controller
from colod.core.engine import View
from colod.core.harm import Harm
from colod.cpulist import format_cpus
from colod.daemon.loop import Loop
from colod.daemon.pause import Pause
from colod.daemon.reconciler_thread import ReconcilerThread
from colod.groups.containers.engines import Containers
from colod.host.cgroups import realtime
from colod.model.layout import GroupLayout, HostState, Job
from colod.model.status import FeatureStatus, Problem
from colod.record.explain.scheduled import scheduled
from colod.record.jobs.store import Store
from colod.record.recent import Recent
from colod.text import printable

# These come first in a reply.
_FIRST = ("latency", "cpu", "memory", "io", "net", "probes", "evict")
_MOST_HARM_SHOWN = 20
_MAX_JOBS_SHOWN = 100


class Reporter:
    def __init__(
        self,
        context: Context,
        driver: str,
        reconciling: ReconcilerThread,
        loop: Loop,
        backends: Backends,
        others: Mapping[str, Callable[[HostState], FeatureStatus]],
        containers: Containers,
        recent: Recent,
        pause: Pause,
        jobs: Store,
    ) -> None:
        """`others` are the features that have no controller."""
        self._context = context
        self._driver = driver
        self._reconciling, self._reconciler = reconciling, reconciling.reconciler
        self._loop = loop
        self._backends = backends
        self._others = others
        self._containers = containers
        self._recent = recent
        self._pause = pause
        self._jobs = jobs
        self._started = time.monotonic()
        self.reload_error: str | None = None

    def status(self) -> dict[str, Any]:
        host, paused = self._reconciler.host, self._pause.state if self._pause.active else None
        view, span = self._loop.view, self._reconciling.windows.span
        states = {
            name: view.status(name, self._obstacles(each.controller, host))
            for name, each in view.outcomes.items()
        }
        states |= {name: status(host) for name, status in self._others.items()}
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
            "window": {"index": span.window, "since": span.start, "until": span.end} if span else None,
            "features": {
                name: {"state": s.state, "reason": printable(s.reason), "remedy": s.remedy, **s.figures}
                for name, s in features.items()
            },
            "harm": [_harm(harm) for harm in self._recent.harm(time.monotonic())[:_MOST_HARM_SHOWN]],
            "groups": self.groups(),
            "drift_repairs": self._context.actuator.values.repairs(),
            "problems": [printable(problem) for problem in self._problems()],
        }

    def _problems(self) -> list[str]:
        thread, problems = self._reconciling, list(self._reconciler.problems)
        if self.reload_error:
            problems.append(
                f"the last reload was refused, so an older config is in force: {self.reload_error}"
            )
        if thread.failure:
            problems.append(f"colod cannot keep its groups up to date: {thread.failure}")
        if thread.feed_problem:
            problems.append(f"{thread.feed_problem}, so match rules run only every few seconds")
        if stuck := thread.matcher.stuck:
            problems.append(f"reading the command line hangs for process {', '.join(map(str, stuck))}")
        problems += [problem.cause for problem in self._loop.view.snapshot.failed.values()]
        return problems + list(filter(None, [self._context.events.problem, self._jobs.problem]))

    def _obstacles(self, controller: Controller[Any], host: HostState) -> list[Problem]:
        """What keeps a feature's decisions from reaching the kernel."""
        asked = controller.cgroup_controllers(host)
        needed = frozenset().union(asked.be if host.layout.be else (), asked.ls if host.layout.ls else ())
        counted = {"cpuacct"} if host.machine.cgroups != "v1" else set()  # v2 counts CPU time without it
        if missing := sorted(needed - host.machine.controllers.keys() - counted):
            if self._context.cgroups.spares_real_time and set(missing) <= {"cpu", "cpuacct"}:
                return [Problem(realtime.CAUSE, realtime.REMEDY)]
            remedy = "mount it, or remove it from cgroup_disable= on the kernel's command line"
            return [Problem(f"the {' and '.join(missing)} cgroup controller is not available", remedy)]
        causes = self._reconciler.problems + self._context.actuator.problems(needed) if needed else []
        return [*map(Problem, causes), *self._backends.problems(controller.name)]

    def groups(self) -> list[dict[str, Any]]:
        host, view = self._reconciler.host, self._loop.view
        return [self._group(group, host, view) for group in host.layout.groups.values()]

    def _group(self, group: GroupLayout, host: HostState, view: View) -> dict[str, Any]:
        config, notes = host.config.groups[group.name], list(group.notes)
        notes += [f"there is no user {user}" for user in config.users if user not in self._reconciling.uids]
        notes += filter(None, [self._reconciling.matcher.problems.get(group.name)])
        paths = [cgroup.path for cgroup in group.cgroups]
        uses = [use for use in self._recent.cpu() if paths and all(path in use.used for path in paths)]
        seconds = sum(use.interval for use in uses)
        cores = sum(use.used_by(group.cgroups) * use.interval for use in uses) / seconds if uses else None
        reply = {
            "name": group.name,
            "qos": group.qos,
            "priority": group.priority,
            "cpu_used": None if cores is None else round(cores, 3),
            "runq_p99_us": None,
            "cgroup": group.own.path if group.own else None,
            "slice": group.own.unit if group.own else None,
            "job_count": len(group.jobs),
            "jobs": [_job(job) for job in group.jobs[:_MAX_JOBS_SHOWN]],
            "notes": [printable(note) for note in notes],
            **scheduled(group, config, self._context.journal),
        }
        return reply | view.group_figures(group.name) | self._containers.group_figures(group.name)


def _harm(harm: Harm) -> dict[str, Any]:
    job = (
        {"job": printable(harm.job.name), "group": harm.job.group}
        if harm.job
        else {"job": None, "group": None}
    )
    return {"service": harm.service, "resource": harm.resource, "size": round(harm.size, 2), **job}


def _job(job: Job) -> dict[str, Any]:
    entry = {"name": printable(job.name), "kind": job.kind, "cgroup": printable(job.cgroup.path)}
    entry |= {"label": printable(job.label)} if job.label else {}
    return entry | ({"container_id": job.container.id} if job.container else {})
