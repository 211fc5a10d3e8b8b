"""Lets throttled services save up unused time, and raises their quotas while the host has room."""

from collections.abc import Iterator
from typing import Any

from colod.control.burst import rise
from colod.control.burst.rise import Rises, Why, candidates
from colod.core.controller import Controller, Decision, Inputs, Note, act_note
from colod.core.readings.cpu import Quotas
from colod.core.snapshot import AT_REST, EACH_TICK, Needs, Snapshot, Source
from colod.model.layout import HostState
from colod.model.settings import CPU_BURST, CPU_MAX, Want
from colod.model.standing import CgroupControllers
from colod.model.status import FeatureStatus, Problem, State, degraded
from colod.text import printable

_CAUSES = {
    Why.THROTTLED: "it was throttled",
    Why.NO_ROOM: "there is no room for more",
    Why.CALM: "the rise is no longer needed",
}


class BurstController(Controller[Rises]):
    name = "burst"

    def cgroup_controllers(self, host: HostState) -> CgroupControllers:
        wanted = host.config.burst.acts and any(group.cpu_burst for group in host.config.groups.values())
        return CgroupControllers(ls=frozenset({"cpu", "cpuacct"} if wanted else ()))

    def start(self) -> Rises:
        return Rises()

    def needs(self, state: Rises, host: HostState, snapshot: Snapshot) -> Needs:
        if not candidates(host):
            return {}
        pace = (
            EACH_TICK if snapshot.quotas and (snapshot.quotas.by_path or snapshot.quotas.unread) else AT_REST
        )
        return {Source.CPU: pace, Source.QUOTAS: pace}

    def step(self, state: Rises, inputs: Inputs) -> Decision[Rises]:
        host, snapshot, known = inputs.host, inputs.snapshot, candidates(inputs.host)
        if not (known and snapshot.quotas and snapshot.cpu):
            return Decision(Rises())
        moves: dict[str, Why] = {}
        if Source.QUOTAS in snapshot.fresh:
            uses = {path: use for path, use in snapshot.quotas.by_path.items() if path in known}
            state, moves = rise.step(state, host.config.burst, len(host.machine.cpus), snapshot.cpu, uses)
        told = [_note(state, known[path].group, path, why) for path, why in moves.items()]
        return Decision(state, list(_wants(state, host, bool(snapshot.quotas.can_bank))), notes=told)

    def status(self, state: Rises, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        if not any(group.cpu_burst for group in host.config.groups.values()):
            return FeatureStatus(State.OFF, "no group has cpu_burst")
        known = candidates(host)
        quotas = snapshot.quotas or Quotas(unread=frozenset(known))
        raised = sum(bool(each.extra) for each in state.by_path.values())
        room = None if state.load is None else round(state.room, 3)
        figures = {"quotas": len(quotas.by_path), "raised": raised, "room": room}
        covered = {known[path].group for path in (*quotas.by_path, *quotas.unread) if path in known}
        for name in dict.fromkeys(candidate.group for candidate in known.values()):
            if name not in covered and host.layout.groups[name].jobs:
                cause = f"group {name} has cpu_burst, but no CPU quota to exceed"
                return degraded([Problem(cause, "set CPUQuota= on its units, or remove the key")], figures)
        reason = f"quotas that may burst: {len(quotas.by_path)}, of which raised: {raised}"
        if quotas.can_bank is False and host.config.burst.bank_percent:
            reason += "; none can save up time, because this kernel has no cpu.max.burst"
            return degraded([Problem(reason, "use Linux 5.14 or later, or set bank_percent = 0")], figures)
        return FeatureStatus(State.ACTIVE, reason, figures=figures)

    def group_figures(self, state: Rises, host: HostState, snapshot: Snapshot, group: str) -> dict[str, Any]:
        known, quotas = candidates(host), snapshot.quotas or Quotas()
        own = [
            {
                "cgroup": printable(path),
                "quota": round(use.quota.cores, 3),
                "extra": round(state.by_path[path].extra, 3) if path in state.by_path else 0.0,
            }
            for path, use in quotas.by_path.items()
            if path in known and known[path].group == group
        ]
        return {"burst": own or None}


def _wants(state: Rises, host: HostState, can_bank: bool) -> Iterator[Want]:
    for path, each in state.by_path.items():
        if candidate := candidates(host).get(path):
            # Never above the admin's quota, which the kernel would then refuse to go back to.
            if can_bank and (bank := int((each.quota.runtime or 0) * host.config.burst.bank_percent / 100)):
                yield Want(candidate.cgroup, CPU_BURST, bank, "it may save up unused time", replaces=(0,))
            if each.extra:
                yield Want(candidate.cgroup, CPU_MAX, each.raised, "it was throttled", replaces=(each.quota,))


def _note(state: Rises, group: str, path: str, why: Why) -> Note:
    own = state.by_path[path].quota.cores
    cores = own + state.by_path[path].extra
    return act_note(
        f"burst.{why}",
        "set",
        "set",
        f"group {group}'s quota of {own:.2f} cores on {path} to {cores:.2f}, because {_CAUSES[why]}; "
        f"the host has room for {state.room:.2f}",
        group=group,
        cgroup=path,
        quota=round(own, 3),
        cores=round(cores, 3),
        room=round(state.room, 3),
    )
