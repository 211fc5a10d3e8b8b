"""Asks for the settings of the whole host that `[tuning]` names."""

from typing import NamedTuple

from colod.config import Config
from colod.config.keys import FeatureTable
from colod.core.controller import Controller, Decision, Inputs
from colod.core.snapshot import Snapshot
from colod.model.layout import HostState
from colod.model.status import FeatureStatus, State


class Sysctl(NamedTuple):
    name: str  # under vm
    value: int


class QueueDepth(NamedTuple):
    device: str
    value: int


def _wanted(config: Config) -> list[Sysctl | QueueDepth]:
    table = config.tuning
    sysctls = {
        "watermark_scale_factor": table.watermark_percent and round(table.watermark_percent * 100),
        "dirty_bytes": table.dirty_limit,
        "dirty_background_bytes": table.dirty_background,
    }
    depths = (QueueDepth(disk.device, disk.queue_depth) for disk in table.disks)
    return [*(Sysctl(name, int(value)) for name, value in sysctls.items() if value), *depths]


class TuningController(Controller[None]):
    name = "tuning"

    def switches(self, config: Config) -> FeatureTable:
        return FeatureTable(config.tuning.enabled, config.tuning.observe or config.only_observes)

    def start(self) -> None:
        return None

    def step(self, state: None, inputs: Inputs) -> Decision[None]:
        return Decision(None, _wanted(inputs.host.config))

    def status(self, state: None, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        names = [
            f"vm.{each.name}" if isinstance(each, Sysctl) else f"the queue depth of {each.device}"
            for each in _wanted(host.config)
        ]
        if not names:
            return FeatureStatus(State.OFF, "the config names no setting of the host")
        return FeatureStatus(State.ACTIVE, f"sets {', '.join(names)}")
