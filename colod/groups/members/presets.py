"""The limits that a BE timer's unit carries as properties between runs. No I/O.

systemd writes a unit's properties to its new cgroup before it starts the first process. So these bind from the
first instruction, also on a run that ends before colod has seen it.
"""

from collections.abc import Callable

import msgspec

from colod.config.cpu import Mode
from colod.model.codecs import Quota
from colod.model.layout import GroupLayout, HostState, Job, JobKind
from colod.model.settings import (
    CPU_IDLE,
    CPU_MAX,
    CPU_WEIGHT,
    IO_BFQ_WEIGHT,
    IO_WEIGHT,
    MEMORY_MAX,
    PIDS_MAX,
    Want,
)
from colod.model.standing import Standing

# Not the cpuset: systemd leaves that in the kernel when its property is unset.
_PRESET = (CPU_IDLE, CPU_WEIGHT, CPU_MAX, PIDS_MAX, MEMORY_MAX, IO_WEIGHT, IO_BFQ_WEIGHT)


def presets(host: HostState, ask: Callable[[HostState], Standing]) -> Standing:
    """What `ask` would want of the dormant units if they ran. So no property changes when a run starts or ends."""
    dormant = {cgroup for group in host.layout.be_groups() for cgroup in group.dormant}
    if not dormant:
        return Standing()
    groups = host.layout.groups | {group.name: _awake(group) for group in host.layout.be_groups()}
    asked = ask(msgspec.structs.replace(host, layout=msgspec.structs.replace(host.layout, groups=groups)))
    return Standing(
        accounting=tuple(entry for entry in asked.accounting if entry[0] in dormant),
        presets=tuple(want for want in asked.wants if want.cgroup in dormant and _is_preset(host, want)),
    )


def _is_preset(host: HostState, want: Want) -> bool:
    return want.setting in _PRESET and want.setting.controller in host.machine.controllers


def _awake(group: GroupLayout) -> GroupLayout:
    jobs = (Job(cgroup.unit or "", group.name, JobKind.UNIT, cgroup) for cgroup in group.dormant)
    return msgspec.structs.replace(
        group, in_place=(*group.in_place, *group.dormant), jobs=(*group.jobs, *jobs)
    )


def highest_ceiling(host: HostState) -> Standing:
    """The CPU quota that the ceiling never exceeds under a fixed threshold.

    It stays during a run, when the moving ceiling goes below it. Feedback has no such bound.
    """
    config = host.config.cpu
    fixed = config.mode is Mode.THRESHOLD and config.threshold_percent < 100
    if not (config.acts and fixed and "cpu" in host.machine.controllers):
        return Standing()
    # systemd stores whole percents.
    quota = Quota.of(max(1, round(len(host.machine.cpus) * config.threshold_percent)) / 100)
    return Standing(
        presets=tuple(
            Want(cgroup, CPU_MAX, quota, "the highest that the CPU ceiling can be")
            for group in host.layout.be_groups()
            if group.timers
            for cgroup in (*group.in_place, *group.dormant)
            if any(timer.unit == cgroup.unit for timer in group.timers)
        )
    )
