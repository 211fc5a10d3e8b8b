"""The features that this version has, in the order in which each tick asks them."""

from colod.control.burst.controller import BurstFeature
from colod.control.cores.controller import CoresFeature
from colod.control.cpu.controller import CpuFeature
from colod.control.evict.controller import EvictFeature
from colod.apply.context import Context
from colod.apply.context import Feature
from colod.record.history.recorder import HistoryFeature
from colod.control.io.controller import IoFeature
from colod.control.limits import Limits
from colod.control.memory.controller import MemoryFeature
from colod.control.net.controller import NetFeature
from colod.control.capacity.controller import OfferFeature
from colod.control.probes.controller import ProbesFeature
from colod.control.resctrl.controller import ResctrlFeature
from colod.control.vendor.controller import VendorFeature


def build_features(context: Context) -> list[Feature]:
    probes = ProbesFeature(context)
    memory = MemoryFeature(context, probes)
    cores = CoresFeature(context)
    cpu = CpuFeature(context, probes, cores.batch_cpus)
    return [
        probes,
        cores,
        cpu,
        Limits(context),
        memory,
        EvictFeature(context, memory),
        IoFeature(context),
        NetFeature(context),
        OfferFeature(context),
        BurstFeature(context),
        ResctrlFeature(context, probes),
        VendorFeature(context),
        HistoryFeature(context, probes, cpu),
    ]
