"""The `[vendor]` table."""

from typing import Annotated

from colod.config.keys import BOOLEAN, COUNT, FeatureTable, Key, choice, words
from colod.enums import StrEnum


class VendorFile(StrEnum):
    IDENTITY = "cpu.bvt_warp_ns"
    WMARK_RATIO = "memory.wmark_ratio"
    WMARK_MIN_ADJ = "memory.wmark_min_adj"
    PRIORITY = "memory.priority"
    USE_PRIORITY = "memory.use_priority_oom"
    CPU_QOS = "cpu.qos_level"
    MEMORY_QOS = "memory.qos_level"
    ASYNC_RATIO = "memory.high_async_ratio"


class Vendor(FeatureTable, frozen=True):
    """The cgroup files that the kernels of Alibaba Cloud Linux, Anolis and openEuler add."""

    smt_expeller: Annotated[
        bool, Key(BOOLEAN, "Have the kernel keep BE off the sibling hyperthread of a running `prod` service.")
    ] = True
    reclaim_percent: Annotated[
        int, Key(COUNT.within(50, 99), "Background reclaim starts at this percentage of a cgroup's limit.")
    ] = 95
    one_way: Annotated[bool, Key(BOOLEAN, "Also set `cpu.qos_level`, which cannot be undone.")] = False
    skip: Annotated[
        tuple[VendorFile, ...], Key(words(choice(VendorFile)), "The cgroup files that colod must not set.")
    ] = ()
