"""The `[cpu]` table."""

from typing import Annotated

from colod.config.keys import DURATION, PERCENT, FeatureTable, InvalidError, Key, choice
from colod.enums import StrEnum

RUNQ_TARGET = DURATION.within("0.1ms", "1s")


class Policy(StrEnum):
    CFS_QUOTA = "cfs_quota"
    CPUSET = "cpuset"


class Mode(StrEnum):
    FEEDBACK = "feedback"
    THRESHOLD = "threshold"


class Idle(StrEnum):
    AUTO = "auto"
    TASKS = "tasks"
    OFF = "off"


class Cpu(FeatureTable, frozen=True):
    policy: Annotated[Policy, Key(choice(Policy), "Hold BE by a time quota, or on fewer CPUs.")] = (
        Policy.CFS_QUOTA
    )
    mode: Annotated[Mode, Key(choice(Mode), "Whether probes move the threshold, or it is fixed.")] = (
        Mode.FEEDBACK
    )
    threshold_percent: Annotated[
        float, Key(PERCENT.within(1, 100), "How full the CPUs may get, while no probes move it.")
    ] = 65.0
    runq_target: Annotated[
        float, Key(RUNQ_TARGET, "The longest wait for a CPU that does a service no harm.")
    ] = 0.001
    min_percent: Annotated[float, Key(PERCENT.within("0.1%", 100), "BE's floor, of all CPUs.")] = 5.0
    recover_percent: Annotated[
        float,
        Key(
            PERCENT.within("0.1%", 100),
            "How much of all CPUs BE gets back each second, except after an eBPF alarm.",
        ),
    ] = 10.0
    period: Annotated[float, Key(DURATION.within("5ms", "1s"), "The period of BE's quota.")] = 0.02
    idle: Annotated[
        Idle,
        Key(
            choice(Idle),
            'BE\'s scheduling class. "auto": cpu.idle, or "tasks" on a kernel without it. '
            '"tasks": SCHED_IDLE on each thread, and the lowest weight. "off": the lowest weight alone.',
        ),
    ] = Idle.AUTO

    def __post_init__(self) -> None:
        if self.min_percent > self.threshold_percent:
            raise InvalidError(
                "min_percent",
                f"the floor ({self.min_percent:g}%) is above threshold_percent ({self.threshold_percent:g}%)",
                "lower min_percent or raise threshold_percent",
            )
