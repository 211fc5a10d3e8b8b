"""Runs the controllers over each snapshot. The daemon and a replay both use it.

It alone decides what `enabled`, `observe`, a pause and a dry run let through to the kernel.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from colod.core.controller import Controller, Decision, Inputs, Note, Outcome
from colod.core.harm import Harm, assess
from colod.core.holds import NO_HOLDS
from colod.core.snapshot import AT_REST, EACH_TICK, Needs, Snapshot, Source
from colod.model.layout import HostState
from colod.model.standing import CgroupControllers, Standing
from colod.model.status import REPORT_A_BUG, FeatureStatus, Problem, State, degraded

S = TypeVar("S")
# For ticks, and so that harm can be traced to a job.
_ALWAYS: Needs = {Source.CPU: AT_REST, Source.JOBS: 10.0}
# A step that went well says nothing about the input that made another fail, so that shows for this long.
ERROR_SECONDS = 10.0


class Action(NamedTuple):
    feature: str
    what: object
    applied: bool  # if not, its backend only says what it would have done


class View(msgspec.Struct, frozen=True):
    """All that is known and decided after one step. Any thread may read it."""

    host: HostState
    snapshot: Snapshot
    paused: bool
    outcomes: dict[str, Outcome]
    # Of this step alone.
    harm: Sequence[Harm] = ()
    stepped: Sequence[str] = ()
    actions: Sequence[Action] = ()
    notes: Sequence[Note] = ()

    def state_of(self, controller: type[Controller[S]]) -> S:
        state: S = self.outcomes[controller.name].state
        return state

    def status(self, name: str, problems: Sequence[Problem] = ()) -> FeatureStatus:
        """`problems` are those that keep its decisions from reaching the kernel."""
        outcome = self.outcomes[name]
        controller, failed = outcome.controller, self.snapshot.failed
        if not controller.switches(self.host.config).enabled:
            return FeatureStatus(State.OFF, "disabled in the config")
        status = controller.status(outcome.state, self.host, self.snapshot)
        if outcome.error:
            problem = Problem(f"it failed with {type(outcome.error).__name__}", REPORT_A_BUG)
            return degraded([problem], status.figures)
        if status.state is State.OFF:
            return status
        if problems := [*(failed[source] for source in outcome.needs if source in failed), *problems]:
            return degraded(problems, status.figures)
        if controller.passive or outcome.applied or status.state is not State.ACTIVE:
            return status
        if self.paused:
            return FeatureStatus(State.OBSERVING, "paused", "run `colodctl resume`", status.figures)
        return FeatureStatus(State.OBSERVING, f"{status.reason} (not applied)", None, status.figures)

    def group_figures(self, group: str) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        for outcome in self.outcomes.values():
            figures |= outcome.controller.group_figures(outcome.state, self.host, self.snapshot, group)
        return figures


class Engine:
    """`step` and `seed` are for one thread. `cgroup_controllers` and `standing` touch no state."""

    def __init__(self, controllers: Iterable[Controller[Any]], dry_run: bool = False) -> None:
        self.needs = _ALWAYS
        self.wake = math.inf
        self._controllers = tuple(controllers)
        self._dry_run = dry_run
        self._outcomes = {each.name: Outcome(each, each.start()) for each in self._controllers}
        self._last: tuple[HostState | None, bool] = None, False

    def seed(self, controller: type[Controller[S]], state: S) -> None:
        """Gives a controller what was learnt before this engine ran."""
        self._outcomes = self._outcomes | {
            controller.name: replace(self._outcomes[controller.name], state=state)
        }

    def cgroup_controllers(self, host: HostState) -> CgroupControllers:
        asked = (each.cgroup_controllers(host) for each in self._enabled(host))
        be, ls = reduce(CgroupControllers.union, asked, CgroupControllers())
        if host.config.only_observes:  # any other controller would change how the kernel shares things out
            return CgroupControllers(be & {"cpuacct"}, ls & {"cpuacct"})
        return CgroupControllers(be, ls)

    def standing(self, host: HostState) -> Standing:
        standing = Standing()
        for each in () if host.config.only_observes else self._enabled(host):
            asked = each.standing(host)
            standing = standing.union(
                asked if each.switches(host.config).acts else Standing((), asked.accounting)
            )
        return standing

    def _enabled(self, host: HostState) -> list[Controller[Any]]:
        return [each for each in self._controllers if each.switches(host.config).enabled]

    def step(self, host: HostState, snapshot: Snapshot, paused: bool = False) -> View:
        everyone = host is not self._last[0] or paused != self._last[1]
        self._last, outcomes = (host, paused), dict(self._outcomes)
        for name, outcome in outcomes.items() if everyone else ():
            acts = outcome.controller.switches(host.config).acts and not self._dry_run
            outcomes[name] = replace(
                outcome, acts=acts, applied=acts and (outcome.controller.passive or not paused)
            )

        inputs = Inputs(host, snapshot, assess(host, snapshot), outcomes)
        stepped, needs_changed, holds_changed = [], False, False
        actions: list[Action] = []
        notes: list[Note] = []
        for name, old in outcomes.items():
            called = everyone or (holds_changed and old.controller.applies_holds)
            if called or snapshot.time >= old.wake or not snapshot.fresh.isdisjoint(old.needs):
                outcomes[name], decision = self._ask(old, inputs, paused)
                stepped.append(name)
                needs_changed |= outcomes[name].needs != old.needs
                holds_changed |= outcomes[name].holds != old.holds
                everyone |= outcomes[name].promotions != old.promotions
                actions += [Action(name, what, old.applied) for what in decision.actions]
                notes += [_worded(note, old.applied) for note in decision.notes]

        self._outcomes, self.wake = outcomes, min([each.wake for each in outcomes.values()], default=math.inf)
        if needs_changed:
            self.needs = _shortest([_ALWAYS, *(each.needs for each in outcomes.values())])
        return View(host, snapshot, paused, outcomes, inputs.harm, stepped, actions, notes)

    def _ask(self, old: Outcome, inputs: Inputs, paused: bool) -> tuple[Outcome, Decision[Any]]:
        """A controller that fails loses what a pause would take, and the others go on.

        It keeps what it measures with. Else a step that fails on a measurement would succeed without it, and the
        means of measuring would be set up and taken down at each tick.
        """
        controller, host, snapshot, now = old.controller, inputs.host, inputs.snapshot, inputs.snapshot.time
        enabled = controller.switches(host.config).enabled
        kept: Sequence[object] = ()
        try:
            kept = (
                *(controller.measuring(host, snapshot) if enabled and not self._dry_run else ()),
                *(controller.lasting(host, snapshot) if old.acts else ()),
            )
            runs = enabled and (controller.passive or not paused)
            decision = controller.step(old.state, inputs) if runs else controller.rest(old.state, host, now)
            needs = controller.needs(decision.state, host, snapshot) if enabled else {}
            desired = [*kept, *(decision.desired if old.applied else ())]
        except Exception as error:
            needs = {Source.CPU: AT_REST} | {
                source: max(pace, EACH_TICK) for source, pace in old.needs.items()
            }
            failed = Outcome(
                controller, old.state, old.acts, old.applied, kept, needs=needs, error=error, error_at=now
            )
            return failed, Decision(old.state)
        recent = old.error if now < old.error_at + ERROR_SECONDS else None
        wake = min(decision.wake, old.error_at + ERROR_SECONDS) if recent else decision.wake
        return Outcome(
            controller,
            decision.state,
            old.acts,
            old.applied,
            desired,
            decision.ceilings,
            needs,
            wake,
            recent,
            old.error_at,
            decision.holds if old.applied else NO_HOLDS,
            decision.relieved,
            decision.promotions if old.applied else {},
        ), decision

    def last_notes(self, host: HostState, now: float) -> list[Note]:
        """What the controllers have yet to tell, when the daemon stops."""
        return [
            _worded(note, each.applied)
            for each in self._outcomes.values()
            for note in each.controller.rest(each.state, host, now).notes
        ]


def _worded(note: Note, applied: bool) -> Note:
    if note.unapplied is None:
        return note
    return Note(
        note.kind, note.message if applied else note.unapplied, {"applied": applied, **note.data}, note.level
    )


def _shortest(all_needs: Iterable[Needs]) -> Needs:
    found: dict[Source, float] = {}
    for needs in all_needs:
        for source, pace in needs.items():
            found[source] = min(pace, found.get(source, math.inf))
    return found
