"""What a controller is: pure functions from the host's state and a snapshot to a decision."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import msgspec

from colod.config import Config
from colod.config.keys import FeatureTable
from colod.core.harm import Harm
from colod.core.holds import NO_HOLDS, Holds
from colod.core.promotions import Promotion
from colod.core.snapshot import Needs, Snapshot
from colod.model.layout import HostState, Job
from colod.model.standing import CgroupControllers, Standing
from colod.model.status import FeatureStatus

S = TypeVar("S")
_ALWAYS_ON = FeatureTable()


class Note(NamedTuple):
    """An event. One that tells of an act also has the words for when that is not applied."""

    kind: str
    message: str
    data: Mapping[str, Any] = {}
    level: str = "debug"
    unapplied: str | None = None


def act_note(kind: str, verb: str, past: str, rest: str, level: str = "debug", **data: Any) -> Note:
    """Reads "cut BE's ceiling" or "would cut BE's ceiling"."""
    return Note(kind, f"{past} {rest}", data, level, f"would {verb} {rest}")


class Ceiling(NamedTuple):
    """How much of a resource BE may have. It is exported, recorded, and compared in a replay."""

    resource: str
    name: str | None  # of the device, where there can be several
    unit: str
    whole: float
    value: float | None  # None: BE is not held


class Decision(msgspec.Struct, Generic[S], frozen=True):
    state: S
    desired: Sequence[object] = ()  # in force until the next decision; each goes to the backend of its type
    actions: Sequence[object] = ()  # done once
    notes: Sequence[Note] = ()
    ceilings: Sequence[Ceiling] = ()
    wake: float = math.inf  # when to be asked again, even if no reading is fresh
    holds: Holds = NO_HOLDS  # for the controllers that come later
    relieved: bool = False  # it has lifted its limits, holds included, to free a service
    promotions: Mapping[Job, Promotion] = {}  # a change has every later controller asked


class Outcome(msgspec.Struct, frozen=True):
    """Where one controller stands."""

    controller: "Controller[Any]"
    state: Any
    acts: bool = False  # it is enabled, and neither observes nor is in a dry run
    applied: bool = False  # it acts, and is not paused
    desired: Sequence[object] = ()  # as far as it is applied
    ceilings: Sequence[Ceiling] = ()
    needs: Needs = {}
    wake: float = math.inf
    error: Exception | None = None  # of a recent step
    error_at: float = -math.inf
    holds: Holds = NO_HOLDS  # as far as they are applied
    relieved: bool = False
    promotions: Mapping[Job, Promotion] = {}


class Inputs(msgspec.Struct, frozen=True):
    host: HostState
    snapshot: Snapshot
    harm: Sequence[Harm]  # what the fresh readings show
    outcomes: dict[str, Outcome]  # of this step for the controllers that come earlier, else of the last

    def state_of(self, other: "type[Controller[S]]") -> S:
        state: S = self.outcomes[other.name].state
        return state

    def applies(self, controller: "type[Controller[Any]]") -> bool:
        """Whether its decisions reach the kernel."""
        return self.outcomes[controller.name].applied

    @property
    def holds(self) -> Holds:
        return next((each.holds for each in self.outcomes.values() if each.holds is not NO_HOLDS), NO_HOLDS)

    @property
    def promotions(self) -> Mapping[Job, Promotion]:
        return next((each.promotions for each in self.outcomes.values() if each.promotions), {})

    @property
    def relieved(self) -> bool:
        return any(each.relieved for each in self.outcomes.values())


class Controller(ABC, Generic[S]):
    """It keeps nothing itself: all that it remembers is in its state, which is immutable.

    It decides as if it were in force. The engine deals with `enabled`, `observe`, a pause and a dry run.
    """

    name: ClassVar[str]  # in status, and of its table in the config
    passive: ClassVar[bool] = False  # it only measures, so it goes on through a pause
    applies_holds: ClassVar[bool] = False  # it is also asked whenever those change

    def switches(self, config: Config) -> FeatureTable:
        table = getattr(config, self.name, None)
        return table if isinstance(table, FeatureTable) else _ALWAYS_ON

    def cgroup_controllers(self, host: HostState) -> CgroupControllers:
        """Asked before the cgroups are made, so the host has no layout yet."""
        return CgroupControllers()

    def standing(self, host: HostState) -> Standing:
        """The settings that hold whatever the load, and stay when colod stops."""
        return Standing()

    @abstractmethod
    def start(self) -> S: ...

    def needs(self, state: S, host: HostState, snapshot: Snapshot) -> Needs:
        return {}

    def step(self, state: S, inputs: Inputs) -> Decision[S]:
        """Called when a reading that it needs is fresh, when the host has changed, and at its `wake`."""
        return Decision(state)

    def rest(self, state: S, host: HostState, now: float) -> Decision[S]:
        """Called in place of `step` while it is disabled or paused."""
        return Decision(self.start())

    def lasting(self, host: HostState, snapshot: Snapshot) -> Sequence[object]:
        """What it desires even during a pause."""
        return ()

    def measuring(self, host: HostState, snapshot: Snapshot) -> Sequence[object]:
        """What it desires even while it observes, because it cannot measure without that."""
        return ()

    @abstractmethod
    def status(self, state: S, host: HostState, snapshot: Snapshot) -> FeatureStatus: ...

    def group_figures(self, state: S, host: HostState, snapshot: Snapshot, group: str) -> dict[str, Any]:
        return {}
