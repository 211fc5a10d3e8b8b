"""A BE group's fixed limits on CPU, memory and tasks: a tenant's quota."""

from collections.abc import Iterator
from typing import Any

from colod.config import Config, Group
from colod.core.controller import Controller
from colod.core.snapshot import AT_REST, Needs, Snapshot, Source
from colod.model.codecs import Quota
from colod.model.layout import Cgroup, GroupLayout, HostState, Machine
from colod.model.settings import (
    CPU_MAX,
    MEMORY_AND_SWAP_MAX,
    MEMORY_MAX,
    MEMORY_SWAP_MAX,
    PIDS_MAX,
    Setting,
    Want,
)
from colod.model.standing import CgroupControllers, Standing
from colod.model.status import FeatureStatus, State
from colod.text import size_text


def _limits(config: Config, group: Group, machine: Machine) -> Iterator[tuple[str, Setting[Any], Any]]:
    """The limits in force. Those on CPU and memory follow their feature's switches."""
    if group.cpu_limit and config.cpu.acts:
        # systemd stores whole percents, and after a reload any other value would look like an admin's.
        yield "cpu_limit", CPU_MAX, Quota.of(round(group.cpu_limit.of(len(machine.cpus)), 2))
    if group.memory_limit and config.memory.acts:
        yield "memory_limit", MEMORY_MAX, (size := group.memory_limit.of(machine.memory))
        # As much again may be in swap.
        on_v1 = machine.controllers.get("memory") == 1
        swap, most = (MEMORY_AND_SWAP_MAX, 2 * size) if on_v1 else (MEMORY_SWAP_MAX, size)
        if swap.name not in machine.lacks:
            yield "memory_limit", swap, most
    if group.tasks_limit and not config.only_observes:
        yield "tasks_limit", PIDS_MAX, group.tasks_limit


def _limited(host: HostState, group: GroupLayout, setting: Setting[Any]) -> tuple[Cgroup, ...]:
    """Under a quota on v1, another scheduler could not give a job a higher one, and would fail to start it."""
    on_v1 = setting is CPU_MAX and host.machine.controllers.get("cpu") == 1
    return group.with_children if on_v1 and group.parents else group.cgroups


class LimitsController(Controller[None]):
    name = "limits"

    def cgroup_controllers(self, host: HostState) -> CgroupControllers:
        config = host.config
        limits = (
            limit for group in config.be_groups().values() for limit in _limits(config, group, Machine())
        )
        return CgroupControllers(be=frozenset(setting.controller for _, setting, _ in limits))

    def standing(self, host: HostState) -> Standing:
        return Standing(
            tuple(
                Want(cgroup, setting, value, f"groups.{group.name}.{key}")
                for group in host.layout.be_groups()
                for key, setting, value in _limits(host.config, host.config.groups[group.name], host.machine)
                for cgroup in _limited(host, group, setting)
            )
        )

    def start(self) -> None:
        return None

    def needs(self, state: None, host: HostState, snapshot: Snapshot) -> Needs:
        return {Source.DEFERRED: AT_REST}

    def status(self, state: None, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        config, count = host.config, 0
        for want, held, _ in (snapshot.deferred or ())[:1]:
            spell = str if want.setting is PIDS_MAX else size_text
            reason = (
                f"{want.reason} would set {want.setting.name} to {spell(want.value)} on {want.cgroup.path}, "
                f"which already holds {spell(held)}; the limit waits until that fits"
            )
            return FeatureStatus(State.DEGRADED, reason, "let its jobs finish, or evict one")
        for name, group in config.be_groups().items():
            in_force = [key for key, _, _ in _limits(config, group, host.machine)]
            count += bool(in_force)
            layout = host.layout.groups.get(name)
            split = layout and "cpu_limit" in in_force and _limited(host, layout, CPU_MAX) != layout.cgroups
            if (
                in_force
                and layout
                and layout.own
                and (len(layout.occupied) > 1 or (split and len(layout.jobs) > 1))
            ):
                reason = f"each of group {name}'s jobs in place gets the whole of the group's limits"
                remedy = f"give them a drop-in with [Service] Slice={layout.own.unit}, so that they share one"
                if layout.parents:
                    remedy = "set such limits in the scheduler that makes their cgroups"
                elif any(job.container for job in layout.jobs):
                    remedy = "start them in the group's cgroup, as its notes say, so that they share one"
                return FeatureStatus(State.DEGRADED, reason, remedy)
            for table in ("cpu", "memory"):
                if getattr(group, key := f"{table}_limit") and key not in in_force:
                    reason = f"groups.{name}.{key} is not applied, because [{table}] is off or observing"
                    return FeatureStatus(State.DEGRADED, reason, f"let [{table}] act, or remove the key")
        if config.only_observes and any(group.tasks_limit for group in config.be_groups().values()):
            return FeatureStatus(State.OBSERVING, "tasks_limit is not applied while every feature observes")
        if not count:
            return FeatureStatus(State.OFF, "no group has a fixed limit")
        return FeatureStatus(State.ACTIVE, f"groups with fixed limits: {count}")
