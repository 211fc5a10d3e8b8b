"""One link that is hooked: measures it, moves its ceilings, and records why."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from colod.config.net import Net
from colod.events import Events
from colod.control.net import ceiling
from colod.control.net import backlog
from colod.control.net.ceiling import LinkCeiling
from colod.control.net.ceiling import Traffic
from colod.apply.net.classifier import LEASE_SECONDS
from colod.apply.net.classifier import Classifier
from colod.control.net.kinds import marks
from colod.control.net.plan import LinkPlan
from colod.model.status import Problem
from colod.control.net.plan import Way
from colod.control.net.plan import rate_text
from colod.tape import Tape
from colod.text import printable

if TYPE_CHECKING:
    from colod.apply.net.hooks import Hooks

# A change of a ceiling is an event once it adds up to this share of the link, at most once a second.
_EVENT_SHARE = 0.05
_EVENT_SECONDS = 1.0
_SHORTEST_SAMPLE = 0.04
# The classifier counts as bypassed if it sees less than this share of at least this many bytes.
_SEEN_SHARE, _ENOUGH_BYTES = 0.25, 1 << 20


def needs(plan: LinkPlan, acts: bool) -> dict[str, int | None]:
    """The directions that need a filter, with the link's rate where they need a queue too."""
    ways = dict.fromkeys((Way.EGRESS, *plan.bands))
    return {way: plan.bands[way].rate if acts and way in plan.bands else None for way in ways}


class ManagedLink:
    def __init__(
        self, plan: LinkPlan, acts: bool, hooks: "Hooks", classifier: Classifier, events: Events, tape: Tape
    ) -> None:
        self.plan = plan
        self.hooks = hooks
        self._acts = acts
        self._classifier = classifier
        self._events = events
        self._tape = tape
        self._ceilings: dict[Way, LinkCeiling] = {}
        self._samples: dict[Way, Traffic] = {}
        self._recorded: dict[Way, tuple[float, int]] = {}
        self._directed: tuple[object, ...] = ()
        self._renew_at = 0.0
        self._backlog = backlog.Spillway()
        self._usage = time.monotonic(), classifier.usage(plan.link)
        self._compared = {way: (carried, 0) for way, carried in hooks.carried().items()}
        self._bypassed: dict[Way, bool] = {}

    def fits(self, plan: LinkPlan, acts: bool) -> bool:
        """Whether its hooks can serve this plan as they are."""
        return (plan.link.mtu, needs(plan, acts)) == (self.plan.link.mtu, needs(self.plan, self._acts))

    def tick(self, config: Net, paused: bool) -> None:
        now, (then, before) = time.monotonic(), self._usage
        if now - then < _SHORTEST_SAMPLE:
            return
        self._usage = now, (usage := self._classifier.usage(self.plan.link))
        for way, band in self.plan.bands.items():
            be, others = (
                8 * (new - old) / (now - then) for new, old in zip(usage[way], before[way], strict=True)
            )
            sample = self._samples[way] = Traffic(now, be, others)
            if paused:
                self._ceilings.pop(way, None)
                self._recorded.pop(way, None)
                self._tape.put("link", now, self.plan, way, sample, None)
                continue
            state = self._ceilings[way] = ceiling.step(self._ceilings.get(way), config, band, sample)
            if queue := self.hooks.queues.get(way):
                queue.limit(state.rate)
            self._record(way, state.rate, sample)
            self._tape.put("link", now, self.plan, way, sample, state.rate)
        self._direct(config, paused, now)
        self._guard(config)

    def _guard(self, config: Net) -> None:
        link, state, queue = self.plan.link, self._ceilings.get(Way.EGRESS), self.hooks.queues.get(Way.EGRESS)
        if state and queue:
            band, dropped = self.plan.bands[Way.EGRESS], self._classifier.dropped(link)
            self._backlog = backlog.step(
                self._backlog, config, band, link.mtu, state.rate, dropped, self._samples[Way.EGRESS]
            )
            if self._backlog.delay:
                self._classifier.guard(link, queue.index, band.rate, self._backlog.delay)
                return
        self._classifier.unguard(link)

    def _direct(self, config: Net, paused: bool, now: float) -> None:
        queues = self.hooks.queues
        orders = (
            queues[Way.EGRESS].index if Way.EGRESS in queues else 0,
            [way for way in Way if way in queues and not paused],
            Way.INGRESS in self.plan.bands,
            marks(config.dscp) if config.acts else {},
        )
        if orders != self._directed or now >= self._renew_at:
            self._classifier.direct(self.plan.link, *orders)
            self._directed, self._renew_at = orders, now + LEASE_SECONDS / 5

    def _record(self, way: Way, rate: int, sample: Traffic) -> None:
        name, total, first = self.plan.link.name, self.plan.bands[way].rate, way not in self._recorded
        then, before = self._recorded.get(way, (0.0, total))
        if not first and (sample.time - then < _EVENT_SECONDS or abs(rate - before) < total * _EVENT_SHARE):
            return
        self._recorded[way] = sample.time, rate
        verb, done = ("cut", "cut") if rate <= before else ("raise", "raised")
        self._events.record(
            f"net.{verb}",
            f"{done if self._acts else f'would {verb}'} BE's {way} on {name} from {rate_text(before)} to "
            f"{rate_text(rate)}: services and the system use {rate_text(sample.others)} of {rate_text(total)}",
            level="info" if first else "debug",
            applied=self._acts,
            link=name,
            direction=way,
            ceiling=rate,
            before=before,
            others_used=round(sample.others),
            be_used=round(sample.be),
        )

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

    def figures(self) -> dict[str, Any]:
        found = describe(self.plan)
        for way in self.plan.bands:
            state, sample, queue = self._ceilings.get(way), self._samples.get(way), self.hooks.queues.get(way)
            found[way] |= {
                "ceiling": (queue.rate if queue else state.rate) if state else None,
                "be_used": round(sample.be) if sample else None,
                "others_used": round(sample.others) if sample else None,
                "device": queue.name if queue else None,
                "queue": ("fq_codel" if queue.fair else "fifo") if queue else None,
            }
        return found


def describe(plan: LinkPlan) -> dict[str, Any]:
    """A link's entry in status, before anything is measured."""
    unknown: Mapping[str, None] = dict.fromkeys(("ceiling", "be_used", "others_used", "device", "queue"))
    bands = {way: {"rate": b.rate, "min": b.least, "max": b.most, **unknown} for way, b in plan.bands.items()}
    return {"name": printable(plan.link.name), "speed": plan.link.speed} | {
        way.value: bands.get(way) for way in Way
    }
