"""Decides when a job has to be ended or frozen, for memory or for CPU."""

from typing import Any, NamedTuple

from colod.config import Config
from colod.config.evict import OnStarvation
from colod.control.evict import cpu, memory, slowdown
from colod.control.evict.actions import Evicting, Thaw
from colod.control.evict.cpu import Starving
from colod.control.evict.memory import Shortage
from colod.control.evict.starvation import action_for
from colod.control.latency.controller import LatencyController
from colod.control.memory.standing import guards
from colod.core.controller import Controller, Decision, Inputs
from colod.core.laws import remembered
from colod.core.readings.jobs import Evictions
from colod.core.snapshot import AT_ONCE, AT_REST, URGENT, Needs, Snapshot, Source
from colod.model.layout import HostState
from colod.model.standing import CgroupControllers
from colod.model.status import FeatureStatus, Problem, State, degraded

# BE's demand for CPU is measured this often in a starvation window, within these bounds in seconds.
_LOOKS_IN_WINDOW, _LOOK_LEAST, _LOOK_MOST = 10, 0.5, 5.0


class EvictState(NamedTuple):
    memory: Shortage = Shortage()
    cpu: Starving = Starving()
    held: slowdown.Held = {}


@remembered
def _watches_cpu(host: HostState) -> bool:
    return any(
        g.jobs and action_for(host.config, g.name) is not OnStarvation.WAIT for g in host.layout.be_groups()
    )


class EvictController(Controller[EvictState]):
    name = "evict"
    applies_holds = True

    def cgroup_controllers(self, host: HostState) -> CgroupControllers:
        config = host.config
        groups = config.be_groups().items()
        freezes = any(g.manager.user or action_for(config, name) is OnStarvation.FREEZE for name, g in groups)
        needed = freezes and host.machine.cgroups == "v1" and config.evict.acts
        return CgroupControllers(be=frozenset({"freezer"} if needed else ()))

    def start(self) -> EvictState:
        return EvictState()

    def needs(self, state: EvictState, host: HostState, snapshot: Snapshot) -> Needs:
        needs = {Source.EVICTIONS: AT_REST}
        if guards(host):
            needs[Source.MEMORY] = URGENT if state.memory.need else AT_REST
        if state.memory.waiting:
            needs[Source.JOBS] = AT_ONCE
        if _watches_cpu(host):
            needs[Source.DEMAND] = min(
                max(host.config.evict.starvation_window / _LOOKS_IN_WINDOW, _LOOK_LEAST), _LOOK_MOST
            )
        return needs

    def step(self, state: EvictState, inputs: Inputs) -> Decision[EvictState]:
        snapshot, evictions = inputs.snapshot, inputs.snapshot.evictions or Evictions()
        promotions = inputs.promotions
        for_memory, for_cpu = memory.step(state.memory, inputs, evictions), Decision(state.cpu)
        if not (_watches_cpu(inputs.host) and snapshot.demand):
            why = "it has ended, or the config no longer freezes it"
            for_cpu = Decision(Starving(), actions=[Thaw(job, why) for job in evictions.frozen])
        elif Source.DEMAND in snapshot.fresh:
            for_cpu = cpu.step(
                state.cpu, inputs.host, snapshot.demand, evictions, promotions.keys() | snapshot.stopped_jobs
            )
        thaws = [Thaw(job, "it was promoted") for job in evictions.frozen if job in promotions]
        holds = inputs.state_of(LatencyController).in_force(snapshot.time)
        for_holds = slowdown.step(state.held, inputs.host, holds, evictions, snapshot.time)
        return Decision(
            EvictState(for_memory.state, for_cpu.state, for_holds.state),
            [Evicting(for_memory.state.need is not None, frozenset(for_holds.state))],
            [*for_memory.actions, *for_cpu.actions, *for_holds.actions, *thaws],
            for_memory.notes,
            wake=for_holds.wake,
        )

    def status(self, state: EvictState, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        evictions, demand = snapshot.evictions or Evictions(), snapshot.demand
        figures: dict[str, Any] = {
            "evictions": evictions.begun,
            "evicting": evictions.current.name if evictions.current else None,
            "frozen": [job.name for job in evictions.frozen],
            "cpu_wanted": round(demand.wanted, 2) if demand else None,
            "cpu_limit": round(demand.limit, 3) if demand else None,
        }
        if evictions.current:
            return FeatureStatus(State.ACTIVE, f"evicting {evictions.current.name}", figures=figures)
        if state.memory.need and state.memory.helpless:
            return degraded(
                [Problem(state.memory.helpless, "free that memory, or give the host more")], figures
            )
        if cause := state.cpu.problem or (state.cpu.need and evictions.freeze_problem):
            return degraded([Problem(cause, "on cgroup v1, run the unit in its group's slice")], figures)
        return FeatureStatus(State.ACTIVE, _triggers(host.config), figures=figures)


def _triggers(config: Config) -> str:
    causes = []
    if config.memory.acts:
        causes += [f"when memory use passes {config.evict.high_percent:g}%", "on lasting memory stalls"]
    if any(action_for(config, name) is not OnStarvation.WAIT for name in config.be_groups()):
        causes.append("on CPU starvation")
    return (
        f"batch jobs are evicted {', '.join(causes)} and by hand"
        if causes
        else "batch jobs are evicted only by hand"
    )
