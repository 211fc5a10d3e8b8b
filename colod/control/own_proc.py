"""Tells whether the groups that ask for their own view of /proc can have it. It changes nothing."""

from colod.core.controller import Controller
from colod.core.snapshot import Needs, Snapshot, Source
from colod.model.layout import HostState
from colod.model.status import NO_LXCFS, FeatureStatus, State, degraded

_LOOK_SECONDS = 5.0


def _asking(host: HostState) -> list[str]:
    return [name for name, group in host.config.groups.items() if group.own_proc]


class OwnProcController(Controller[None]):
    name = "own_proc"
    passive = True

    def start(self) -> None:
        return None

    def needs(self, state: None, host: HostState, snapshot: Snapshot) -> Needs:
        return {Source.LXCFS: _LOOK_SECONDS} if _asking(host) else {}

    def status(self, state: None, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        if not (groups := _asking(host)):
            return FeatureStatus(State.OFF, "no group has own_proc")
        if snapshot.lxcfs == "":
            return degraded([NO_LXCFS], {})
        return FeatureStatus(State.ACTIVE, f"lxcfs shows their own size to {', '.join(groups)}")
