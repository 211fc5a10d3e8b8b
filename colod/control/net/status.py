"""Says what the network feature is doing, and what it cannot do."""

from collections.abc import Mapping, Sequence
from typing import Any

from colod.control.net.plan import LinkPlan, rate_text
from colod.core.readings.links import Hooked, Side, Traffic, Way
from colod.core.snapshot import Snapshot
from colod.model.layout import HostState
from colod.model.status import FeatureStatus, Problem, State, degraded
from colod.text import printable

_MOST_PROBLEMS = 20


def status(
    host: HostState,
    snapshot: Snapshot,
    plans: Sequence[LinkPlan],
    problems: Sequence[Problem],
    rates: Mapping[Side, int],
) -> FeatureStatus:
    hooked, acts = snapshot.hooked or Hooked(), host.config.net.acts
    looking = snapshot.links is None or bool(plans)
    if snapshot.hooked:
        plans = [plan for plan in plans if plan.link.index in hooked.links.keys() | hooked.passed_over]
    links = [_link(plan, hooked, snapshot.traffic or {}, rates) for plan in plans]
    problems = [Problem(cause, printable(remedy)) for cause, remedy in (*problems, *hooked.problems)]
    figures = {"links": links, "problems": [printable(each.cause) for each in problems[:_MOST_PROBLEMS]]}
    if problems:
        return degraded(problems, figures)
    if not links:
        reason = "there is no link to manage: none has a default route, and net.interfaces names none"
        return FeatureStatus(State.ACTIVE, "looking for links" if looking else reason, None, figures)
    reason = "; ".join(map(_summary, links))
    if any(plan.link.index not in hooked.links for plan in plans):
        reason += "; it adds no clsact qdisc unless it acts, and without one it cannot measure BE"
    elif not acts and host.machine.cgroups == "v1":
        reason += "; on cgroup v1 it cannot tell BE's packets from others unless it acts"
    if any(not queue.fair for queues in hooked.links.values() for queue in queues.values()):
        reason += "; the kernel has no fq_codel, so BE's flows share a short FIFO"
    return FeatureStatus(State.ACTIVE, reason, figures=figures)


def _link(
    plan: LinkPlan, hooked: Hooked, traffic: Mapping[Side, Traffic], rates: Mapping[Side, int]
) -> dict[str, Any]:
    found: dict[str, Any] = {"name": printable(plan.link.name), "speed": plan.link.speed}
    found |= {way.value: None for way in Way}
    for way, band in plan.bands.items():
        side, queue = Side(plan.link.index, way), hooked.links.get(plan.link.index, {}).get(way)
        found[way.value] = {
            "rate": band.rate,
            "min": band.least,
            "max": band.most,
            "ceiling": (queue.rate if queue else rates[side]) if side in rates else None,
            "be_used": round(traffic[side].be) if side in traffic else None,
            "others_used": round(traffic[side].others) if side in traffic else None,
            "device": queue.device if queue else None,
            "queue": ("fq_codel" if queue.fair else "fifo") if queue else None,
        }
    return found


def _summary(link: dict[str, Any]) -> str:
    parts = [
        f"{verb} {rate_text(side['ceiling']) if side['ceiling'] else 'all'} of {rate_text(side['rate'])}"
        for way, verb in zip(Way, ("send", "receive"), strict=True)
        if (side := link[way])
    ]
    return f"on {link['name']}, " + (f"BE may {' and '.join(parts)}" if parts else "packets are only marked")
