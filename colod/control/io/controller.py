"""Holds BE to a ceiling on each disk that it shares, and to its groups' fixed limits.

Those are not standing settings either: a limit that nobody watches can stall a service.
"""

import math
from typing import Any

import msgspec
from msgspec.structs import replace

from colod.control.io import disk, notes, plan, standing, status
from colod.control.io.disk import DiskState
from colod.control.io.plan import Limits
from colod.core.controller import Ceiling, Controller, Decision, Inputs
from colod.core.laws import remembered
from colod.core.readings.disks import DiskSample, DiskSurvey, total
from colod.core.snapshot import AT_REST, EACH_TICK, Needs, Snapshot, Source
from colod.model.layout import Cgroup, HostState
from colod.model.settings import IO_MAX, Want
from colod.model.standing import CgroupControllers, Standing
from colod.model.status import FeatureStatus

# How often the disks are looked for, while BE uses one and while it does not.
_SURVEY_SECONDS, _RESTING_SURVEY_SECONDS = 2.0, 5.0


class IoState(msgspec.Struct, frozen=True):
    disks: dict[str, DiskState] = {}  # those that BE uses
    fixed: Limits = {}
    cut_told_at: dict[str, float] = {}
    seen: tuple[HostState, DiskSurvey] | None = None  # what the fixed limits were made for


class IoController(Controller[IoState]):
    name = "io"
    applies_holds = True

    def cgroup_controllers(self, host: HostState) -> CgroupControllers:
        blind = (
            not host.config.io.acts and host.machine.controllers.get("io") == 1
        )  # v1 counts only under a limit
        names = frozenset({"io"} if host.config.be_groups() and not blind else ())
        return CgroupControllers(be=names, ls=names)

    def standing(self, host: HostState) -> Standing:
        return standing.standing(host)

    def start(self) -> IoState:
        return IoState()

    def needs(self, state: IoState, host: HostState, snapshot: Snapshot) -> Needs:
        if host.layout.be is None or "io" not in host.machine.controllers:
            return {}
        if not state.disks:
            return {Source.DISK_SURVEY: _RESTING_SURVEY_SECONDS, Source.DISKS: AT_REST}
        needs = {Source.DISK_SURVEY: _SURVEY_SECONDS, Source.DISKS: EACH_TICK}
        blocks = host.config.io.acts and any(each.may_block for each in state.disks.values())
        return needs | {Source.SLEEPS: EACH_TICK} if blocks else needs

    def step(self, state: IoState, inputs: Inputs) -> Decision[IoState]:
        host, snapshot, survey = inputs.host, inputs.snapshot, inputs.snapshot.disk_survey
        if survey is None or host.layout.be is None or Source.DISKS in snapshot.failed:
            return Decision(IoState())
        disks = {name: each for name, each in state.disks.items() if name in survey.disks}
        told, told_at = [], state.cut_told_at
        if Source.DISKS in snapshot.fresh:
            samples = {
                name: sample for name, sample in (snapshot.disks or {}).items() if name in survey.disks
            }
            disks = {
                name: _step_disk(state, inputs, survey, name, sample) for name, sample in samples.items()
            }
            for name, new in disks.items():
                if note := notes.tell(
                    name, state.disks.get(name, DiskState()), new, told_at.get(name, -math.inf)
                ):
                    told.append(note)
                    told_at = told_at | {name: snapshot.time} if note.kind == "io.cut" else told_at
        fixed = disk.fixed_limits(host, survey, plan.holders(host, survey), disks)
        if state.seen and state.seen[0] is host and state.seen[1] is survey:
            fixed = plan.steadied(fixed, state.fixed)
        state = IoState(disks, fixed, told_at, (host, survey))
        ceilings = [
            Ceiling("disk", name, "units", d.ceiling.peak, d.ceiling.units) for name, d in disks.items()
        ]
        wants, relieved = _wants(state, host, survey), False
        for cap in inputs.holds.disk:
            for each in (disks[name] for name in disks if cap.device in survey.disks[name].volumes):
                relieved |= each.lifted
                wants += [
                    Want(cap.cgroup, row.at(cap.device), cap.iops, cap.reason)
                    for row in IO_MAX[2:]
                    if not each.lifted
                ]
        return Decision(state, wants, notes=told, ceilings=ceilings, relieved=relieved)

    def status(self, state: IoState, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        return status.status(host, snapshot.disk_survey, state.disks)

    def group_figures(
        self, state: IoState, host: HostState, snapshot: Snapshot, group: str
    ) -> dict[str, Any]:
        if not (state.seen and state.disks):
            return {}
        paths = {holder.cgroup.path for holder in plan.holders(*state.seen) if holder.group == group}
        used = [
            rates for each in state.disks.values() for (path, _), rates in each.use.items() if path in paths
        ]
        return {"io": status.rate_figures(total(used))} if used else {}


def _step_disk(
    state: IoState, inputs: Inputs, survey: DiskSurvey, name: str, sample: DiskSample
) -> DiskState:
    """A wait can be colod's doing only while a limit is in force."""
    old, host, applied = state.disks.get(name, DiskState()), inputs.host, inputs.applies(IoController)
    volumes = survey.disks[name].volumes
    held = any(cap.device in volumes for cap in inputs.holds.disk)
    limited = applied and bool(
        held or old.ceiling.units is not None or any(lane.device in volumes for lane in state.fixed)
    )
    sleeps = (inputs.snapshot.sleeps or ()) if applied else ()
    sample = replace(sample, stuck=sample.stuck and limited, sleeps=sleeps)
    return disk.step(
        old, host.config.io, survey, name, plan.holders(host, survey), sample, held, inputs.holds.disk_room
    )


@remembered
def _limitable(host: HostState, survey: DiskSurvey) -> tuple[list[str], dict[str, Cgroup]]:
    """The paths of the cgroups that are protected, and every cgroup that may get a limit."""
    others = plan.protected(host, survey)
    everyone = (*others, *(holder.cgroup for holder in plan.holders(host, survey)))
    return [cgroup.path for cgroup in others], {cgroup.path: cgroup for cgroup in everyone}


def _wants(state: IoState, host: HostState, survey: DiskSurvey) -> list[Want]:
    (others, cgroups), asked = _limitable(host, survey), [(state.fixed, "io_limits")]
    for name, each in state.disks.items():
        asked.append((each.limits, f"the ceiling on {name}"))
        if host.machine.controllers.get("io") == 1 and disk.tuning(host.config.io, survey, name)[0]:
            # Counting costs each request a lock, so services pay that only once BE is on their disk.
            paths = [holder.cgroup.path for holder in plan.holders(host, survey) if holder.occupied]
            paths += others if each.lasting else []
            asked.append((plan.counting(survey.disks[name], paths), "so that v1 counts requests"))
    return [*standing.host_wide(host, survey)] + [
        Want(cgroups[lane.path], IO_MAX[lane.field].at(lane.device), value, reason)
        for limits, reason in asked
        for lane, value in limits.items()
        if lane.path in cgroups
    ]
