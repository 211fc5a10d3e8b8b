"""Sums up actual use, and judges it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from colod.config import Qos
from colod.config.capacity import Load
from colod.enums import StrEnum

WINDOWS = {"1m": 60.0, "5m": 300.0, "15m": 900.0}
SERVICES = (Qos.LSE, Qos.LSR, Qos.LS)
COLUMNS = (*SERVICES, Qos.BE, Qos.SYSTEM, "total")
_BE, _TOTAL = COLUMNS.index(Qos.BE), COLUMNS.index("total")


class Use(NamedTuple):
    """About one second. Each resource has a figure for each of COLUMNS, which is NaN if it is unknown."""

    time: float
    cpu: Sequence[float]
    memory: Sequence[float]


class LoadVerdict(StrEnum):
    IDLE = "idle"
    NORMAL = "normal"
    HOT = "hot"


class Judgement(NamedTuple):
    verdict: LoadVerdict
    cpu_percent: float
    memory_percent: float


def columns(classes: Sequence[float], total: float) -> list[float]:
    """Completes the services' and BE's figures. What is not known to be theirs is the system's."""
    known = sum(used for used in classes if not math.isnan(used))
    return [*classes, max(0.0, total - known), total]


def judge(config: Load, recent: Sequence[Use], cpus: int, memory: int) -> Judgement:
    """BE's CPU does not count, since BE gives it up at once. Its memory does."""
    count = len(recent)
    cpu = 100 * sum(max(0.0, use.cpu[_TOTAL] - use.cpu[_BE]) for use in recent) / count / cpus
    used = 100 * sum(use.memory[_TOTAL] for use in recent) / count / memory
    if cpu > config.cpu_high_percent or used > config.memory_high_percent:
        return Judgement(LoadVerdict.HOT, cpu, used)
    idle = cpu < config.cpu_low_percent and used < config.memory_low_percent
    return Judgement(LoadVerdict.IDLE if idle else LoadVerdict.NORMAL, cpu, used)


def explain(config: Load, judgement: Judgement) -> str:
    return (
        f"over {config.window:g} s, all but BE used {judgement.cpu_percent:.0f}% of the CPUs "
        f"(marks {config.cpu_low_percent:g}% and {config.cpu_high_percent:g}%), and "
        f"{judgement.memory_percent:.0f}% of memory was in use "
        f"(marks {config.memory_low_percent:g}% and {config.memory_high_percent:g}%)"
    )


def summary(history: Sequence[Use], resource: str, digits: int | None) -> dict[str, Any]:
    """For each column: its figure now, and its mean, p95 and peak over each window."""
    now = history[-1].time
    rows = {
        name: [getattr(use, resource) for use in history if use.time > now - seconds]
        for name, seconds in WINDOWS.items()
    }
    reply = {}
    for index, column in enumerate(COLUMNS):
        newest = getattr(history[-1], resource)[index]
        reply[str(column)] = {
            "now": None if math.isnan(newest) else round(newest, digits),
            **{name: _statistics([row[index] for row in rows[name]], digits) for name in WINDOWS},
        }
    return reply


def _statistics(values: list[float], digits: int | None) -> dict[str, float] | None:
    known = sorted(value for value in values if not math.isnan(value))
    if not known:
        return None
    figures = {
        "mean": sum(known) / len(known),
        "p95": known[math.ceil(len(known) * 0.95) - 1],
        "peak": known[-1],
    }
    return {name: round(value, digits) for name, value in figures.items()}
