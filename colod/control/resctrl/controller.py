"""Gives each class its share of the cache and of memory bandwidth, and moves BE's as the slowdown budget asks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from colod.config.groups import Qos
from colod.config.resctrl import Share, ShareMode
from colod.control.resctrl import classes, shares
from colod.control.resctrl.classes import Claim
from colod.core.controller import Controller, Decision, Inputs
from colod.core.harm import Resource
from colod.core.laws import between
from colod.core.readings.resctrl import Allotted, Hardware, ResctrlGroups
from colod.core.snapshot import Needs, Snapshot, Source
from colod.model.layout import HostState
from colod.model.schemata import Schemata, format_schemata
from colod.model.status import FeatureStatus, Problem, State, degraded

_LOOK_SECONDS = 10.0


class Allocation(NamedTuple):
    """A resctrl group. Of two for one path, the later stands."""

    path: str
    schemata: Schemata
    cgroups: tuple[str, ...]  # whose threads belong in it


class ResctrlController(Controller[Share | None]):
    """Its state is BE's share, while the slowdown budget has that below the config's."""

    name = "resctrl"
    applies_holds = True

    def start(self) -> Share | None:
        return None

    def needs(self, state: Share | None, host: HostState, snapshot: Snapshot) -> Needs:
        needs = {Source.RESCTRL_GROUPS: _LOOK_SECONDS}
        return needs | {Source.RESCTRL: _LOOK_SECONDS} if classes.claims(host) else needs

    def lasting(self, host: HostState, snapshot: Snapshot) -> Sequence[object]:
        return _allocations(host, snapshot, classes.claims(host))

    def step(self, state: Share | None, inputs: Inputs) -> Decision[Share | None]:
        host, hardware, levels = inputs.host, inputs.snapshot.resctrl, inputs.holds.levels
        if not isinstance(hardware, Hardware) or levels.keys().isdisjoint(
            (Resource.CACHE, Resource.BANDWIDTH)
        ):
            return Decision(None)
        floor, top = classes.band(host, hardware)
        state = Share(
            round(between(floor.cache_percent, top.cache_percent, levels.get(Resource.CACHE, 1.0))),
            round(
                between(floor.bandwidth_percent, top.bandwidth_percent, levels.get(Resource.BANDWIDTH, 1.0))
            ),
        )
        return Decision(state, _allocations(host, inputs.snapshot, _moved(state, host)))

    def status(self, state: Share | None, host: HostState, snapshot: Snapshot) -> FeatureStatus:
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
            classes.has_smt(host)
            and hardware.throttles_core
            and any(c.share.bandwidth_percent < 100 for c in claims)
        ):
            reason += "; on this CPU, a bandwidth limit also slows whatever runs on the SMT sibling"
        if config.mode is ShareMode.FEEDBACK and host.layout.be and not host.config.latency.acts:
            cause = f"{reason}; BE's share is fixed, because [latency] is off or only observes"
            return degraded([Problem(cause, 'let [latency] act, or set mode = "fixed"')], figures)
        return FeatureStatus(State.ACTIVE, reason, figures=figures)


def _moved(state: Share | None, host: HostState) -> list[Claim]:
    return [c._replace(share=state) if state and c.qos is Qos.BE else c for c in classes.claims(host)]


def _allocations(host: HostState, snapshot: Snapshot, claims: list[Claim]) -> list[Allocation]:
    hardware, total = snapshot.resctrl, host.config.resctrl.bandwidth
    if not isinstance(hardware, Hardware):
        return []
    return [
        Allocation(c.path, shares.schemata(hardware, c.share, total, c.qos is Qos.BE), c.cgroups)
        for c in claims
    ]


def _spelled(share: Share) -> str:
    return f"{share.cache_percent:g}% of the cache and {share.bandwidth_percent:g}% of the bandwidth"


def _figures(claim: Claim, allotted: Allotted | None) -> dict[str, Any]:
    return {
        "cache_percent": claim.share.cache_percent,
        "bandwidth_percent": claim.share.bandwidth_percent,
        "schemata": format_schemata(allotted.schemata).split() if allotted else None,
        "threads": allotted.threads if allotted else None,
        "foreign_threads": allotted.foreign if allotted else None,
    }
