"""What the daemon asks of a feature, and what it lends to one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

from colod.apply.settings.actuator import Actuator
from colod.apply.journal import Journal
from colod.api.messages import Route
from colod.host.cgroups.mounts import Cgroups
from colod.config import Config
from colod.config.keys import FeatureTable
from colod.events import Events
from colod.model.layout import Layout
from colod.model.layout import HostState
from colod.model.settings import Want
from colod.core.readings.cpu import CpuUse
from colod.model.standing import Controllers, Deferred, Standing
from colod.model.status import FeatureStatus
from colod.host.systemd.bus import Systemd
from colod.tape import Tape


class Alarms(Protocol):
    """Lets a feature act between ticks. For the loop's thread only."""

    def watch(
        self, feature: "Feature", fd: int, react: Callable[[], Sequence[Want] | None], urgent: bool = False
    ) -> None:
        """Calls `react` when the descriptor is readable, or has priority data if `urgent` (PSI triggers).

        What it returns replaces the feature's moving wants; None leaves them.
        """

    def unwatch(self, fd: int) -> None: ...

    def after(self, feature: "Feature", seconds: float, react: Callable[[], Sequence[Want] | None]) -> None:
        """Calls `react` once, in the same way."""


@dataclass(frozen=True)
class Context:
    cgroups: Cgroups
    events: Events
    alarms: Alarms
    actuator: Actuator
    journal: Journal
    systemd: Systemd
    state_dir: Path | None  # None in a dry run
    dry_run: bool
    host: Callable[[], HostState]  # the newest, for threads that are not handed one
    tape: Tape = field(default_factory=Tape, kw_only=True)
    deferred: list[Deferred] = field(default_factory=list, kw_only=True)  # the keeper replaces its contents


class Feature(ABC):
    """A feature says what it wants; the daemon applies that unless the feature observes, or all is paused."""

    name: ClassVar[str]
    passive: ClassVar[bool] = False  # it never acts, so a pause or a dry run does not make it an observer

    def __init__(self, context: Context) -> None:
        self.context = context

    def switches(self, config: Config) -> FeatureTable:
        """Its `enabled` and `observe`."""
        return FeatureTable()

    def acts(self, config: Config) -> bool:
        return self.switches(config).acts and not self.context.dry_run

    def controllers(self, config: Config) -> Controllers:
        """The controllers that it needs. Not asked while it is disabled."""
        return Controllers()

    def amend(self, config: Config, layout: Layout) -> Layout:
        """Adds the jobs that only it knows of. Called off the loop, in every pass while the feature is enabled."""
        return layout

    def standing(self, host: HostState) -> Standing:
        """Pure. Called off the loop, whenever the host changes and the feature is enabled."""
        return Standing()

    def tick(self, host: HostState, snapshot: CpuUse, paused: bool) -> Sequence[Want]:
        """Its moving wants. Called on the loop, so it must not block; also while the feature is disabled."""
        return ()

    @abstractmethod
    def status(self, host: HostState) -> FeatureStatus:
        """Called from the socket's thread. The daemon overlays `off`, `observing`, and failed writes."""

    def group_figures(self, name: str) -> dict[str, Any]:
        """Its figures about one group, for status. Called from the socket's thread."""
        return {}

    def routes(self) -> list[Route]:
        """What it adds to the socket."""
        return []

    def close(self) -> None:
        """The daemon is stopping."""
        return
