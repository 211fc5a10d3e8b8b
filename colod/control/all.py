"""Every controller, in the order in which each step asks them. One may use the state of those before it."""

from typing import Any

from colod.control.burst.controller import BurstController
from colod.control.capacity.controller import CapacityController
from colod.control.cores.controller import CoresController
from colod.control.cpu.controller import CpuController
from colod.control.evict.controller import EvictController
from colod.control.health.controller import HealthController
from colod.control.io.controller import IoController
from colod.control.jobs.controller import JobsController
from colod.control.latency.controller import LatencyController
from colod.control.limits import LimitsController
from colod.control.memory.controller import MemoryController
from colod.control.net.controller import NetController
from colod.control.own_proc import OwnProcController
from colod.control.probes.controller import ProbesController
from colod.control.probes.programs import ProgramsController
from colod.control.resctrl.controller import ResctrlController
from colod.control.space.controller import SpaceController
from colod.control.tuning import TuningController
from colod.control.vendor.controller import VendorController
from colod.core.controller import Controller

CONTROLLERS: list[Controller[Any]] = [
    ProbesController(),
    JobsController(),
    LatencyController(),
    CoresController(),
    CpuController(),
    LimitsController(),
    MemoryController(),
    EvictController(),
    IoController(),
    SpaceController(),
    NetController(),
    CapacityController(),
    BurstController(),
    ResctrlController(),
    VendorController(),
    TuningController(),
    HealthController(),
    ProgramsController(),
    OwnProcController(),
]
