"""One link that is hooked: keeps its queues and the classifier at the limits that are desired."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from colod.apply.net.classifier import LEASE_SECONDS, Classifier
from colod.control.net.desired import LinkLimits
from colod.control.net.kinds import Kind
from colod.control.net.plan import LinkPlan
from colod.core.readings.links import BeQueue, Side, Way
from colod.model.status import Problem

if TYPE_CHECKING:
    from colod.apply.net.hooks import Hooks

# The classifier counts as bypassed if it sees less than this share of at least this many bytes.
_SEEN_SHARE, _ENOUGH_BYTES = 0.25, 1 << 20


def needs(plan: LinkPlan, queued: bool) -> dict[str, int | None]:
    """The directions that need a filter, with the link's rate where they need a queue too."""
    ways = dict.fromkeys((Way.EGRESS, *plan.bands))
    return {way: plan.bands[way].rate if queued and way in plan.bands else None for way in ways}


class ManagedLink:
    def __init__(self, plan: LinkPlan, queued: bool, hooks: "Hooks", classifier: Classifier) -> None:
        self.plan = plan
        self.hooks = hooks
        self._queued = queued
        self._classifier = classifier
        self._directed: tuple[object, ...] = ()
        self._renew_at = 0.0
        self._compared = {way: (carried, 0) for way, carried in hooks.carried().items()}
        self._bypassed: dict[Way, bool] = {}

    def fits(self, plan: LinkPlan, queued: bool) -> bool:
        """Whether its hooks can serve this plan as they are."""
        return (plan.link.mtu, needs(plan, queued)) == (self.plan.link.mtu, needs(self.plan, self._queued))

    def enforce(self, limits: LinkLimits | None, marks: Mapping[Kind, int]) -> None:
        link, queues, now = self.plan.link, self.hooks.queues, time.monotonic()
        rates, yielding, _, held_rate = limits or LinkLimits({}, {})
        shaped = [way for way in Way if way in queues and Side(link.index, way) in rates]
        for way in shaped:
            side = Side(link.index, way)
            queues[way].limit(rates[side], yielding[side].peak if side in yielding else None, held_rate)
        orders = (
            queues[Way.EGRESS].index if Way.EGRESS in queues else 0,
            shaped,
            Way.INGRESS in self.plan.bands,
            marks,
        )
        if orders != self._directed or now >= self._renew_at:
            self._classifier.direct(link, *orders)
            self._directed, self._renew_at = orders, now + LEASE_SECONDS / 5
        if Way.EGRESS in shaped and (asked := yielding.get(Side(link.index, Way.EGRESS))):
            self._classifier.guard(link, queues[Way.EGRESS].index, self.plan.bands[Way.EGRESS].rate, asked)
        else:
            self._classifier.unguard(link)

    def queues(self) -> dict[Way, BeQueue]:
        return {
            Way(way): BeQueue(queue.name, queue.fair, queue.rate) for way, queue in self.hooks.queues.items()
        }

    def bypasses(self) -> list[Problem]:
        """Compares the classifier's count with the link's own."""
        carried, usage = self.hooks.carried(), self._classifier.usage(self.plan.link)
        for way in self.plan.bands:
            (carried_before, seen_before), seen = self._compared[way], sum(usage[way])
            if (passed := carried[way] - carried_before) >= _ENOUGH_BYTES:
                self._bypassed[way] = seen - seen_before < passed * _SEEN_SHARE
                self._compared[way] = carried[way], seen
        return [
            Problem(
                f"most of {self.plan.link.name}'s {way} never reaches colod's filter, so it is not shaped",
                "have the filter or XDP program before it pass packets on (TC_ACT_UNSPEC, or `continue`)",
            )
            for way, bypassed in self._bypassed.items()
            if bypassed
        ]
