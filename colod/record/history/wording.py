"""Says figures and incidents in words, for events, the terminal and the report alike."""

import time
from collections.abc import Sequence

from colod.text import size_text


def clock_text(at: float) -> str:
    return time.strftime("%F %T", time.localtime(at))


def micros_text(micros: float) -> str:
    return f"{micros:.0f} us" if micros < 999.5 else f"{micros / 1000:.{1 if micros < 1e5 else 0}f} ms"


def span_text(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{round(seconds, 1):g} s"


def hours_text(core_seconds: float) -> str:
    hours = core_seconds / 3600
    return f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}" if hours >= 0.1 else f"{hours:.3f}"


def slowdown_text(percent: float | None, bounds: Sequence[float] | None) -> str:
    if percent is None or not bounds:
        return "not known yet"
    return f"{round(percent)}% ({round(bounds[0])} to {round(bounds[1])}%)"


def symptom_text(kind: str, value: float, mark: float) -> str:
    if kind == "runq":
        return f"waited {micros_text(value)} for a CPU (mark: {micros_text(mark)})"
    return f"waited for {'I/O' if kind == 'io' else kind} {value:.0%} of the time (mark: {mark * 100:g}%)"


def amount_text(kind: str, amount: float) -> str:
    return f"{amount:.2f} cores" if kind == "runq" else size_text(amount) + "/s" * (kind == "io")
