"""Gives each class its share of the cache and of memory bandwidth, and moves BE's by the services' CPI."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from colod.config.groups import Qos
from colod.config.resctrl import Share, ShareMode
from colod.control.resctrl import classes, feedback, shares
from colod.control.resctrl.classes import Claim
from colod.control.resctrl.feedback import Feedback, Move, ShareVerdict
from colod.core.controller import Controller, Decision, Inputs, Note, act_note
from colod.core.readings.resctrl import Allotted, Hardware, ResctrlGroups
from colod.core.snapshot import AT_REST, Needs, Snapshot, Source
from colod.model.layout import HostState
from colod.model.schemata import Schemata, format_schemata
from colod.model.status import FeatureStatus, Problem, State, degraded

_LOOK_SECONDS = 10.0
_CAUSES = {
    ShareVerdict.CUT: "{service}'s CPI is {rise} above its usual",
    ShareVerdict.HELPED: "the cut brought {service}'s CPI to {rise} above its usual",
    ShareVerdict.NO_HELP: "the cuts did not bring {service}'s CPI down",
    ShareVerdict.CALM: "the services are calm",
}


class Allocation(NamedTuple):
    """A resctrl group. Of two for one path, the later stands."""

    path: str
    schemata: Schemata
    cgroups: tuple[str, ...]  # whose threads belong in it


class ResctrlController(Controller[Feedback | None]):
    name = "resctrl"

    def start(self) -> Feedback | None:
        return None

    def needs(self, state: Feedback | None, host: HostState, snapshot: Snapshot) -> Needs:
        needs = {Source.RESCTRL_GROUPS: _LOOK_SECONDS}
        if classes.claims(host):
            needs[Source.RESCTRL] = _LOOK_SECONDS
        if state:
            needs |= {Source.CPU: AT_REST} | ({Source.PROBES: AT_REST} if host.config.probes.acts else {})
        return needs

    def lasting(self, host: HostState, snapshot: Snapshot) -> Sequence[object]:
        return _allocations(host, snapshot, classes.claims(host))

    def step(self, state: Feedback | None, inputs: Inputs) -> Decision[Feedback | None]:
        host, snapshot, config, hardware = (
            inputs.host,
            inputs.snapshot,
            inputs.host.config.resctrl,
            inputs.snapshot.resctrl,
        )
        if config.mode is ShareMode.FIXED or not (isinstance(hardware, Hardware) and host.layout.be):
            return Decision(None)
        services = {group.name for group in host.layout.service_groups()}
        probed = snapshot.probes if Source.PROBES in snapshot.fresh and host.config.probes.acts else None
        state, move = feedback.step(
            feedback.forget(state or Feedback(config.be), services),
            classes.band(config, hardware, _has_smt(host)),
            snapshot.time,
            {name: counters for name, counters in probed.counted.items() if name in services}
            if probed
            else {},
            snapshot.cpu.be_used if snapshot.cpu else 0.0,
        )
        desired = _allocations(host, snapshot, _moved(state, host))
        return Decision(state, desired, notes=[_note(move, state.share)] if move else [])

    def status(self, state: Feedback | None, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        config, claims, hardware = host.config.resctrl, _moved(state, host), snapshot.resctrl
        allotted, refusals = snapshot.resctrl_groups or ResctrlGroups()
        figures = {
            "mode": config.mode,
            "classes": {c.qos.value: _figures(c, allotted.get(c.path)) for c in claims},
        }
        if isinstance(hardware, Problem):
            return degraded([hardware], figures)
        if problem := next(iter(refusals), None) or (
            hardware and classes.shortfall(config, hardware, claims)
        ):
            return degraded([problem], figures)
        if not claims:
            return FeatureStatus(State.OFF, "no class has a share of the cache or of memory bandwidth")
        if hardware is None:
            return FeatureStatus(State.ACTIVE, "looking for resctrl", figures=figures)

        reason = "; ".join(f"{claim.qos} has {_spelled(claim.share)}" for claim in claims)
        if foreign := sum(each.foreign for each in allotted.values()):
            reason += f"; threads that stay in others' resctrl groups: {foreign}"
        if (
            _has_smt(host)
            and hardware.throttles_core
            and any(c.share.bandwidth_percent < 100 for c in claims)
        ):
            reason += "; on this CPU, a bandwidth limit also slows whatever runs on the SMT sibling"
        blind = snapshot.probes and snapshot.probes.counters_absent
        if not host.config.probes.acts:
            blind = "the probes are disabled or only observe"
        if config.mode is ShareMode.FEEDBACK and host.layout.be and blind:
            remedy = 'let the probes read counters, or set mode = "fixed"'
            return degraded([Problem(f"{reason}; BE's share is fixed, because {blind}", remedy)], figures)
        return FeatureStatus(State.ACTIVE, reason, figures=figures)


def _moved(state: Feedback | None, host: HostState) -> list[Claim]:
    return [c._replace(share=state.share) if state and c.qos is Qos.BE else c for c in classes.claims(host)]


def _allocations(host: HostState, snapshot: Snapshot, claims: list[Claim]) -> list[Allocation]:
    hardware, total = snapshot.resctrl, host.config.resctrl.bandwidth
    if not isinstance(hardware, Hardware):
        return []
    return [
        Allocation(c.path, shares.schemata(hardware, c.share, total, c.qos is Qos.BE), c.cgroups)
        for c in claims
    ]


def _has_smt(host: HostState) -> bool:
    return any(len(core) > 1 for core in host.machine.cores)


def _spelled(share: Share) -> str:
    return f"{share.cache_percent:g}% of the cache and {share.bandwidth_percent:g}% of the bandwidth"


def _note(move: Move, share: Share) -> Note:
    cause = _CAUSES[move.verdict].format(service=move.service, rise=f"{move.rise or 0:.0%}")
    return act_note(
        f"resctrl.{move.verdict}",
        "give",
        "gave",
        f"BE {_spelled(share)}: {cause}",
        level="debug" if move.verdict is ShareVerdict.CALM else "info",
        service=move.service,
        rise=None if move.rise is None else round(move.rise, 3),
        cache_percent=share.cache_percent,
        bandwidth_percent=share.bandwidth_percent,
    )


def _figures(claim: Claim, allotted: Allotted | None) -> dict[str, Any]:
    return {
        "cache_percent": claim.share.cache_percent,
        "bandwidth_percent": claim.share.bandwidth_percent,
        "schemata": format_schemata(allotted.schemata).split() if allotted else None,
        "threads": allotted.threads if allotted else None,
        "foreign_threads": allotted.foreign if allotted else None,
    }
