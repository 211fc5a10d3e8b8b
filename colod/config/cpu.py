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
    policy: Annotated[
        Policy, Key(choice(Policy), "Whether the ceiling is a quota of CPU time or a smaller set of CPUs.")
    ] = Policy.CFS_QUOTA
    mode: Annotated[
        Mode,
        Key(
            choice(Mode),
            '"feedback" limits BE when services wait for a CPU. '
            '"threshold" always applies `threshold_percent`.',
        ),
    ] = Mode.FEEDBACK
    threshold_percent: Annotated[
        float,
        Key(
            PERCENT.within(1, 100),
            "How busy BE may make the CPUs, in threshold mode or while feedback is not available.",
        ),
    ] = 65.0
    runq_target: Annotated[
        float, Key(RUNQ_TARGET, "How long a service may wait for a CPU without counting as harmed.")
    ] = 0.001
    min_percent: Annotated[
        float, Key(PERCENT.within("0.1%", 100), "The lowest ceiling, as a share of all CPUs.")
    ] = 5.0
    recover_percent: Annotated[
        float,
        Key(
            PERCENT.within("0.1%", 100),
            "The share of all CPUs that BE regains each second. Cuts made on an eBPF alarm end sooner.",
        ),
    ] = 10.0
    period: Annotated[float, Key(DURATION.within("5ms", "1s"), "The period of BE's CPU quota.")] = 0.02
    idle: Annotated[
        Idle,
        Key(
            choice(Idle),
            'BE\'s idle class. "auto" uses `cpu.idle`, or "tasks" if the kernel lacks it. "tasks" sets '
            'SCHED_IDLE on each thread and the lowest weight. "off" only sets that weight.',
        ),
    ] = Idle.AUTO

    def __post_init__(self) -> None:
        if self.min_percent > self.threshold_percent:
            raise InvalidError(
                "min_percent",
                f"the floor ({self.min_percent:g}%) is above threshold_percent ({self.threshold_percent:g}%)",
                "lower min_percent or raise threshold_percent",
            )
