"""The `[cores]` table."""

from typing import Annotated

from colod.config.keys import BOOLEAN, DURATION, PERCENT, FeatureTable, Key, choice
from colod.enums import StrEnum


class Placement(StrEnum):
    PACK = "pack"
    SPREAD = "spread"


class Smt(StrEnum):
    AUTO = "auto"
    CPUSET = "cpuset"
    CORE_SCHEDULING = "core_scheduling"
    OFF = "off"


class Cores(FeatureTable, frozen=True):
    confine_system: Annotated[
        bool, Key(BOOLEAN, "Also keep processes that are in no group off reserved cores.")
    ] = True
    move_interrupts: Annotated[
        bool, Key(BOOLEAN, "With `confine_system`, move interrupts off LSE cores.")
    ] = True
    quiet_percent: Annotated[
        float,
        Key(
            PERCENT,
            "An LSR group lends its cores while it uses less than this share of "
            "them, and under half a CPU. 0 never lends.",
        ),
    ] = 10.0
    quiet_for: Annotated[
        float,
        Key(
            DURATION.within("0.2s", "1h"),
            "How long a core or NUMA node must be quiet before BE gets it back.",
        ),
    ] = 2.0
    smt: Annotated[
        Smt,
        Key(
            choice(Smt),
            'How BE is kept off a busy service\'s sibling hyperthread. "auto" and "cpuset" take the whole '
            'core from BE. "core_scheduling" leaves it to the kernel, which may make a service wait.',
        ),
    ] = Smt.AUTO
    busy_percent: Annotated[
        float, Key(PERCENT.within(10, 100), "A service counts as busy on a CPU when it uses this much of it.")
    ] = 25.0
    numa: Annotated[
        bool, Key(BOOLEAN, "Keep BE from using up the CPUs and memory of a service's NUMA node.")
    ] = True
    node_percent: Annotated[
        float,
        Key(PERCENT.within(10, 100), "How busy BE may make the CPUs of a NUMA node where services are busy."),
    ] = 80.0
