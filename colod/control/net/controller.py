"""Holds BE to the bandwidth that services leave on each link, in each direction."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from colod.config import Config
from colod.control.net import ceiling, status
from colod.control.net.ceiling import LinkCeiling
from colod.control.net.desired import Counting, LinkLimits, Queueing, Yielding
from colod.control.net.kinds import classified, marks
from colod.control.net.plan import Band, LinkPlan, plan, rate_text
from colod.core.controller import Ceiling, Controller, Decision, Inputs, Note, act_note
from colod.core.harm import Resource
from colod.core.holds import TRIAL, LinkCap
from colod.core.laws import between, remembered
from colod.core.readings.links import Link, Side, Traffic, Way
from colod.core.snapshot import AT_REST, EACH_TICK, Needs, Snapshot, Source
from colod.model.layout import HostState
from colod.model.status import FeatureStatus, Problem, State

_LINKS_SECONDS = 10.0
_UNCUT = 0.85  # of the ceiling on an idle link
# Traffic is measured at each tick for this long after BE has sent or received this share of its ceiling.
_ACTIVE_SECONDS, _ACTIVE_SHARE = 10.0, 0.01
# A change of a ceiling is an event once it adds up to this share of the link, at most once a second.
_EVENT_SHARE, _EVENT_SECONDS = 0.05, 1.0


class SideState(NamedTuple):
    band: Band
    ceiling: LinkCeiling
    active_at: float  # when BE last used it
    told: tuple[float, int]  # when an event last gave the ceiling, and its rate


NetState = dict[Side, SideState]


@remembered
def plans_for(
    host: HostState, links: Mapping[str, Link | None] | None
) -> tuple[list[LinkPlan], list[Problem]]:
    return (
        plan(host.config.net, links, bool(host.layout.be_groups()))
        if links and _is_needed(host)
        else ([], [])
    )


@remembered
def _is_needed(host: HostState) -> bool:
    return bool(classified(host))


class NetController(Controller[NetState]):
    name = "net"
    applies_holds = True

    def start(self) -> NetState:
        return {}

    def needs(self, state: NetState, host: HostState, snapshot: Snapshot) -> Needs:
        if not _is_needed(host):
            return {}
        needs = {Source.LINKS: _LINKS_SECONDS, Source.HOOKED: _LINKS_SECONDS}
        if not (snapshot.hooked and snapshot.hooked.links):
            return needs
        unmeasured = not snapshot.traffic and any(each.bands for each in plans_for(host, snapshot.links)[0])
        active = any(snapshot.time - each.active_at < _ACTIVE_SECONDS for each in state.values())
        return needs | {Source.TRAFFIC: EACH_TICK if active or unmeasured else AT_REST}

    def measuring(self, host: HostState, snapshot: Snapshot) -> Sequence[object]:
        return [Counting(plans_for(host, snapshot.links)[0])]

    def lasting(self, host: HostState, snapshot: Snapshot) -> Sequence[object]:
        return [Queueing(marks(host.config.net.dscp))]

    def step(self, state: NetState, inputs: Inputs) -> Decision[NetState]:
        snapshot, config = inputs.snapshot, inputs.host.config
        traffic = snapshot.traffic if snapshot.traffic and Source.TRAFFIC in snapshot.fresh else {}
        sides: NetState = {}
        told: list[Note] = []
        ceilings, rates, yielding = [], {}, {}
        level = inputs.holds.levels.get(Resource.NETWORK, 1.0)
        for each in plans_for(inputs.host, snapshot.links)[0] if snapshot.traffic is not None else ():
            for way in each.bands if not snapshot.hooked or each.link.index in snapshot.hooked.links else ():
                side = Side(each.link.index, way)
                old = state.get(side)
                old = old if old and old.band == each.bands[way] else None  # another rate starts anew
                if new := _step(old, config, each, way, traffic[side], told) if side in traffic else old:
                    sides[side], rates[side] = new, round(between(new.band.least, new.ceiling.rate, level))
                    peak = between(new.band.least, ceiling.target(config.net, new.band, 0), level)
                    if way is Way.EGRESS and _yields(each, rates[side], peak):
                        yielding[side] = Yielding(config.net.max_delay, round(peak), new.band.least)
                    ceilings.append(
                        Ceiling(
                            "link", f"{each.link.name} {way}", "bits", each.bands[way].rate, new.ceiling.rate
                        )
                    )
        return Decision(
            sides, [LinkLimits(rates, yielding, *_held(inputs.holds.links))], notes=told, ceilings=ceilings
        )

    def status(self, state: NetState, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        if not _is_needed(host):
            return FeatureStatus(
                State.ACTIVE, "there is no BE group to hold back", figures={"links": [], "problems": []}
            )
        return status.status(host, snapshot, *plans_for(host, snapshot.links), _rates(state))


def _yields(plan: LinkPlan, rate: int, peak: float) -> bool:
    """Whether BE's outgoing packets make way. The floor is BE's due, however full the link.

    An IP tunnel's packets are dropped for it, which would starve BE beside a service that sends in bursts. So
    there it only bridges the time from a sudden load to the cut.
    """
    return rate > plan.bands[Way.EGRESS].least and (bool(plan.link.header) or rate >= _UNCUT * peak)


def _held(caps: Sequence[LinkCap]) -> tuple[frozenset[int], int | None]:
    """Held jobs share one lane. It carries all that they may send, but a trial's pause has to bind."""
    paused = [cap.bits for cap in caps if cap.reason == TRIAL]
    rate = min(paused) if paused else sum(cap.bits for cap in caps)
    return frozenset(cap.cgroup.inode for cap in caps), round(rate) or None


def _rates(state: NetState) -> dict[Side, int]:
    return {side: each.ceiling.rate for side, each in state.items()}


def _step(
    old: SideState | None, config: Config, link: LinkPlan, way: Way, traffic: Traffic, told: list[Note]
) -> SideState:
    band, now = link.bands[way], traffic.time
    new = ceiling.step(old.ceiling if old else None, config.net, band, traffic)
    active_at = old.active_at if old and traffic.be < new.rate * _ACTIVE_SHARE else now
    then, before = old.told if old else (now, band.rate)
    if old and (now - then < _EVENT_SECONDS or abs(new.rate - before) < band.rate * _EVENT_SHARE):
        return SideState(band, new, active_at, old.told)
    verb, past = ("cut", "cut") if new.rate <= before else ("raise", "raised")
    told.append(
        act_note(
            f"net.{verb}",
            verb,
            past,
            f"BE's {way} on {link.link.name} from {rate_text(before)} to {rate_text(new.rate)}: "
            f"services and the system use {rate_text(traffic.others)} of {rate_text(band.rate)}",
            level="debug" if old else "info",
            link=link.link.name,
            direction=way,
            ceiling=new.rate,
            before=before,
            others_used=round(traffic.others),
            be_used=round(traffic.be),
        )
    )
    return SideState(band, new, active_at, (now, new.rate))
