"""Adds containers to the layout as jobs. Until the config calls for one, it loads nothing and does nothing."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from colod.apply.context import Context
from colod.config import Config
from colod.model.containers import Container
from colod.model.layout import HostState, Layout
from colod.model.status import FeatureStatus, State

if TYPE_CHECKING:
    from colod.groups.containers.tracker import Tracker


class Containers:
    def __init__(self, context: Context, changed: Callable[[], None]) -> None:
        """`changed` asks the reconciler for a pass."""
        self._context = context
        self._changed = changed
        self._tracker: Tracker | None = None
        self._idle_under: Config | None = None

    def amend(self, config: Config, layout: Layout) -> Layout:
        if config is self._idle_under:
            return layout
        if not (config.selects_containers or config.containers.sockets):
            self.close()
            self._idle_under = config
            return layout
        from colod.groups.containers.tracker import Tracker

        self._tracker = self._tracker or Tracker(self._context, self._changed)
        return self._tracker.amend(config, layout)

    def running(self) -> list[Container]:
        """All that the engines run, in a group or not. For any thread."""
        tracker = self._tracker
        return tracker.containers() if tracker else []

    def status(self, host: HostState) -> FeatureStatus:
        if tracker := self._tracker:
            return tracker.status(host)
        return FeatureStatus(State.OFF, "no group selects containers", figures={"engines": []})

    def group_figures(self, name: str) -> dict[str, Any]:
        tracker = self._tracker
        return tracker.group_figures(name) if tracker else {}

    def close(self) -> None:
        if tracker := self._tracker:
            self._tracker = None
            tracker.close()
