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
        bool, Key(BOOLEAN, "Keep work that no group claims off reserved cores. If false, only groups are.")
    ] = True
    move_interrupts: Annotated[bool, Key(BOOLEAN, "With confine_system, move interrupts off LSE cores.")] = (
        True
    )
    quiet_percent: Annotated[
        float,
        Key(
            PERCENT,
            "An LSR group is quiet below this share of its CPUs, and below half a CPU. 0 never lends.",
        ),
    ] = 10.0
    quiet_for: Annotated[
        float, Key(DURATION.within("0.2s", "1h"), "The quiet before BE gets a core or a node back.")
    ] = 2.0
    smt: Annotated[
        Smt,
        Key(
            choice(Smt),
            'How BE is kept off a busy service\'s SMT sibling. "auto" and "cpuset": BE loses the whole core. '
            '"core_scheduling": the kernel keeps them apart if it can, and may idle a service to do so.',
        ),
    ] = Smt.AUTO
    busy_percent: Annotated[
        float, Key(PERCENT.within(10, 100), "From this much use of one CPU, a service is busy on it.")
    ] = 25.0
    numa: Annotated[bool, Key(BOOLEAN, "Keep BE from exhausting the NUMA node of a service.")] = True
    node_percent: Annotated[
        float,
        Key(PERCENT.within(10, 100), "How full BE may make the CPUs of a node where services are busy."),
    ] = 80.0
