"""Reads what binds a process where it is, so that the same can bind it after a move."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from colod.apply.settings.values import Values
from colod.groups.drivers.base import Driver
from colod.host.cgroups.tree import Tree
from colod.host.kernel import cpus, files
from colod.host.kernel.filters import has_filters
from colod.host.systemd.bus import Systemd
from colod.model.layout import Cgroup, job_path, lineage, unit_path
from colod.model.restrictions import FILTERS, LIMITS, Restrictions
from colod.model.settings import CPUSET, CPUSET_MEMS, PIDS_MAX, Property, Setting

Origin = Mapping[str, str]  # a process's cgroup in each hierarchy

# systemd gives each unit a task limit of this share of the kernel's. That is nobody's choice for one unit.
_DEFAULT_TASKS_SHARE = 0.15
_KILL_SETTINGS = ("KillSignal", "FinalKillSignal", "SendSIGHUP", "SendSIGKILL", "TimeoutStopUSec")
_SERVICE_FACTS = ("MainPID", "ControlPID", "Type", "ExitType", "ExecStop")


class Inheritance(NamedTuple):
    """What work that leaves a cgroup takes along."""

    shared: dict[str, Restrictions]  # by the cgroup that imposes them, outermost first
    own: Restrictions  # the default limit on tasks, which each job gets for itself

    def merged(self) -> Restrictions:
        found = self.own
        for each in self.shared.values():
            found = found.union(each)
        return found


class Binding(NamedTuple):
    """What makes a scope stop with the unit that its processes came from, and in the same way."""

    properties: tuple[Property, ...] = ()
    unit: Cgroup | None = None  # that unit, if its end is the job's end
    invocation: str = ""


class Origins:
    """It blocks. `is_plain` asks only the kernel."""

    def __init__(self, driver: Driver, values: Values, systemd: Systemd) -> None:
        self._driver = driver
        self._cgroups = driver.cgroups
        self._values = values
        self._systemd = systemd if driver.name == "systemd" else None
        self._scopes_have_oom_policy: bool | None = None

    def is_plain(self, origin: Origin) -> bool:
        """Whether nothing binds a process there but the default limit on tasks."""
        return not self.limits(origin).shared and not any(self._filtered(origin))

    def limits(self, origin: Origin) -> Inheritance:
        found: dict[str, dict[Setting[Any], Any]] = {}
        for tree in filter(self._driver.leaves, self._cgroups.trees):
            for level in self._levels(self._driver.home(tree, origin)):
                found.setdefault(level, {}).update(self._limits_in(tree, level))
        own = Restrictions()
        for limits in found.values():
            if PIDS_MAX in limits and limits[PIDS_MAX] >= _default_tasks():
                own = own.union(Restrictions({PIDS_MAX: limits.pop(PIDS_MAX)}))
        return Inheritance({path: Restrictions(each) for path, each in sorted(found.items()) if each}, own)

    def inheritance(self, origin: Origin) -> Inheritance:
        """With the filters, which only systemd knows."""
        shared, own = self.limits(origin)
        for level in self._filtered(origin):
            if filters := self.filters_of(level):
                shared[level] = shared.get(level, Restrictions())._replace(filters=filters)
        return Inheritance(dict(sorted(shared.items())), own)

    def limits_of(self, path: str) -> dict[Setting[Any], Any]:
        return dict(found for tree in self._cgroups.trees for found in self._limits_in(tree, path))

    def filters_of(self, path: str) -> tuple[Property, ...]:
        if not (self._systemd and (path.endswith(".slice") or path == unit_path(path))):
            return ()
        found = self._systemd.read(_unit(path), FILTERS)
        return tuple(item for item in found.values() if item.value != FILTERS[item.name])

    def _levels(self, path: str) -> list[str]:
        """Of colod's own tree, only a unit that runs there has limits that an admin chose."""
        levels = lineage(path)
        if not self._driver.is_ours(path):
            return levels
        return levels[levels.index(job) :] if (job := job_path(path)) else []

    def _limits_in(self, tree: Tree, path: str) -> Iterator[tuple[Setting[Any], Any]]:
        for row in LIMITS:
            # v1's cpusets are no part of a unit, and colod's own there follow the reserved cores.
            if row.controller not in tree.controllers or (tree.v1 and row.controller == "cpuset"):
                continue
            with suppress(OSError):
                for name in row.files(tree.v1)[:1]:
                    lines = tree.read(path, name).splitlines()
                    for setting in (row.at(line.split()[0]) for line in lines) if row.field else [row]:
                        value = self._values.original(setting, path)
                        if value is not None and _restricts(setting, value):
                            yield setting, value

    def _filtered(self, origin: Origin) -> Iterator[str]:
        if self._systemd is None:
            return
        unified, devices = self._cgroups.unified, self._cgroups.tree("devices")
        for level in self._levels(origin.get(self._cgroups.primary.key, "/")):
            with suppress(OSError):
                by_program = unified and has_filters(unified.directory(level))
                if by_program or (devices and devices.read(level, "devices.list") != "a *:* rwm"):
                    yield level

    def binding(self, origin: Origin) -> Binding:
        if self._systemd is None:
            return Binding()
        path = unit_path(origin.get(self._cgroups.primary.key, "/"))
        if path is None or not (inode := self._cgroups.primary.inode(path)):
            return Binding(self._oom_policy(None))
        unit, is_service = _unit(path), path.endswith(".service")
        found = self._systemd.read(
            unit, (*_KILL_SETTINGS, "KillMode", "OOMPolicy", *_SERVICE_FACTS * is_service)
        )
        facts = {name: item.value for name, item in found.items()}
        properties = [found[name] for name in _KILL_SETTINGS if name in found]
        policy, outlives = facts.get("OOMPolicy"), facts["KillMode"] in ("process", "none")
        # Stopping such a unit after an OOM kill would not have ended this work.
        properties += self._oom_policy(None if outlives and policy == "stop" else policy)
        if outlives:
            return Binding(tuple(properties))
        if facts["KillMode"] == "mixed" or facts.get("ExecStop"):
            # Stops go in reverse order, so the unit gets to wind its work down before any signal comes.
            properties.append(Property("Before", "as", [unit]))
        # A unit that lives only while it has processes may end because the job has left it. That is no stop.
        has_main = facts.get("MainPID") or (facts.get("ControlPID") and facts["Type"] != "forking")
        if not has_main or facts.get("ExitType") == "cgroup":
            return Binding((*properties, Property("PartOf", "as", [unit])))
        properties.append(Property("BindsTo", "as", [unit]))
        return Binding(tuple(properties), Cgroup(path, unit, inode=inode), self._systemd.invocation(unit))

    def _oom_policy(self, policy: str | None) -> tuple[Property, ...]:
        assert self._systemd
        if self._scopes_have_oom_policy is None:
            self._scopes_have_oom_policy = bool(self._systemd.read("init.scope", ["OOMPolicy"]))
        return (Property("OOMPolicy", "s", policy or "continue"),) * self._scopes_have_oom_policy


def _unit(path: str) -> str:
    return os.path.basename(path).removeprefix("_")


def _default_tasks() -> int:
    most = min(int(files.read(f"/proc/sys/kernel/{name}")) for name in ("pid_max", "threads-max"))
    return int((most - 1) * _DEFAULT_TASKS_SHARE)


def _restricts(setting: Setting[Any], value: Any) -> bool:
    if setting in (CPUSET, CPUSET_MEMS):
        return bool(value) and not value >= set(cpus.online() if setting is CPUSET else cpus.memory_nodes())
    return bool(getattr(value, "cores", value) != math.inf)
