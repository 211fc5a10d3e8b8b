"""Turns what the watchers know into jobs. It reads only their views, so an engine never holds up the reconciler."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from colod.apply.context import Context
from colod.config import Config
from colod.groups.containers import report
from colod.groups.containers.claims import Running, claim
from colod.groups.containers.fleet import Fleet
from colod.host.kernel import files
from colod.host.process_facts import resolve_users
from colod.model.containers import Container
from colod.model.layout import HostState, Layout
from colod.model.selection import Fit, fits, selector_users
from colod.model.status import FeatureStatus

# An engine that comes and goes is an event only this often.
_REPEAT_SECONDS = 60.0
# Whoever measures a job walks all of its cgroups, and a user can make any number.
_MOST_DESCENDANTS = 64


class Tracker:
    """`amend` is for the reconciler's thread, and the rest for any."""

    def __init__(self, context: Context, changed: Callable[[], None]) -> None:
        self._context = context
        self._fleet = Fleet(context.cgroups, changed)
        self._config: Config | None = None
        self._fits: dict[Container, list[Fit]] = {}
        self._asked: tuple[Layout, list[Running]] | None = None
        self._layout = Layout()
        self._uids: dict[str, int] = {}
        self._uids_due = 0.0
        self._said: dict[str, str | None] = {}  # the last problem that was recorded, by socket
        self._said_at: dict[str, float] = {}

    def containers(self) -> list[Container]:
        return [container for view in self._fleet.views for container in view.containers]

    def amend(self, config: Config, layout: Layout) -> Layout:
        if config is not self._config or time.monotonic() >= self._uids_due:
            # A user stays known while the directory service is away.
            self._uids |= resolve_users(selector_users(config))
            self._uids_due = time.monotonic() + config.daemon.rescan
            self._config, self._fits, self._asked = config, {}, None
        self._fleet.follow(config)
        known, tree = self._fits, self._context.cgroups.primary
        self._fits = {
            each: known[each] if each in known else fits(config, each, self._uids)
            for each in self.containers()
        }
        # A container keeps its cgroup's name through a restart, so it is taken again without its engine.
        running = [
            Running(self._bounded(container), inode, found)
            for container, found in self._fits.items()
            if (inode := tree.inode(container.path) if container.path else 0) or container.flaw
        ]
        if (layout, running) != self._asked:
            self._layout = claim(config, layout, running, self._vital())
            self._asked = layout, running
        if not self._context.dry_run:
            self._context.actuator.containers.keep(self._layout)
        self._record(config)
        return self._layout

    def _bounded(self, container: Container) -> Container:
        if container.uid and container.path:
            with suppress(OSError):
                stat = files.keyed(self._context.cgroups.primary.read(container.path, "cgroup.stat"))
                if stat["nr_descendants"] > _MOST_DESCENDANTS:
                    return replace(container, path="", flaw=f"it has over {_MOST_DESCENDANTS} cgroups")
        return container

    def _vital(self) -> list[str]:
        cgroups = self._context.cgroups
        with suppress(OSError, KeyError):
            return [cgroups.locate(os.getpid())[cgroups.primary.key]]
        return []

    def _record(self, config: Config) -> None:
        views = [view for view in self._fleet.views if report.is_expected(config, view)]
        for view in views:
            cause, now = view.problem.cause if view.problem else None, time.monotonic()
            if cause == self._said.get(view.socket) or not (cause or view.up):
                continue
            if cause is None:
                self._context.events.record("containers.engine", f"{view.socket} answers", socket=view.socket)
            elif now >= self._said_at.get(view.socket, -_REPEAT_SECONDS) + _REPEAT_SECONDS:
                self._context.events.record("containers.engine", cause, level="warning", socket=view.socket)
                self._said_at[view.socket] = now
            else:
                continue
            self._said[view.socket] = cause

    def status(self, host: HostState) -> FeatureStatus:
        return report.status(host, self._fleet.views, self._fleet.left_out)

    def group_figures(self, name: str) -> dict[str, Any]:
        group = self._layout.groups.get(name)
        return report.group_figures(group) if group else {}

    def close(self) -> None:
        self._fleet.close()
