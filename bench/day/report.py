"""Turns stored days into figures and Markdown tables."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import geometric_mean, mean, median
from typing import Any

from bench.tables import markdown

Day = dict[str, Any]


def percentile(values: Iterable[float], percent: float) -> float:
    ordered = sorted(values)
    return ordered[max(0, math.ceil(len(ordered) * percent / 100) - 1)]


def waits(day: Day) -> list[float]:
    """In milliseconds. A request that was never answered waited for ever."""
    return [math.inf if took is None else took for took in day["took_ms"]]


def answers(day: Day) -> list[int]:
    """How many replies arrived in each second."""
    pairs = zip(day["due"], day["took_ms"], strict=True)
    counts = Counter(int(due + took / 1000) for due, took in pairs if took is not None)
    return [counts[second] for second in range(day["seconds"])]


def throughput(day: Day, days: Sequence[Day]) -> list[float] | None:
    """For each second, as a share of that with the service alone and the same arrivals."""
    for alone in days:
        if (alone["arm"], alone["round"]) == ("alone", day["round"]):
            return [got / usual for got, usual in zip(answers(day), answers(alone), strict=True) if usual]
    return None


def work(day: Day, rivals: Sequence[Day]) -> float:
    """The geometric mean, over the kinds of job, of how many it finished for each that the rivals did."""
    ratios = [
        len(times) / (median(len(rival["done"][kind]) for rival in rivals) or math.nan)
        for kind, times in day["done"].items()
    ]
    return geometric_mean(ratios) if all(ratio > 0 for ratio in ratios) else 0.0


def by_arm(days: Sequence[Day]) -> dict[str, list[Day]]:
    return {arm: [day for day in days if day["arm"] == arm] for arm in dict.fromkeys(d["arm"] for d in days)}


def _spread(values: Iterable[float], form: str = ".0f") -> str:
    if not (found := sorted(values)):
        return ""
    low, middle, high = (
        f"{value:{form}}".replace("inf", "never") for value in (found[0], median(found), found[-1])
    )
    return middle if low == high else f"{middle} ({low}-{high})"


def _service(days: Sequence[Day]) -> Iterator[list[object]]:
    yield [
        "Arm",
        "Days",
        "p50, ms",
        "p99, ms",
        "Worst seconds, % of alone",
        "Unanswered",
        "CPU, %",
        "Memory, %",
    ]
    for arm, own in by_arm(days).items():
        form = ".2f" if percentile(waits(own[0]), 99) < 10 else ".1f"
        yield [
            arm,
            len(own),
            _spread((percentile(waits(day), 50) for day in own), form),
            _spread((percentile(waits(day), 99) for day in own), form),
            _spread(100 * percentile(shares, 1) for day in own if (shares := throughput(day, days))),
            _spread(day["took_ms"].count(None) for day in own),
            _spread(100 * mean(day["cpu_busy"]) for day in own),
            _spread(mean(day["memory_percent"]) for day in own if "memory" in day["done"]),
        ]


def _batch(days: Sequence[Day]) -> Iterator[list[object]]:
    arms, kinds = by_arm(days), list(days[0]["done"])
    yield ["Arm", *(f"`{kind}` jobs" for kind in kinds), "Work, % of static", "Jobs lost"]
    for arm, own in arms.items():
        if arm != "alone":
            yield [
                arm,
                *(_spread(len(day["done"][kind]) for day in own) for kind in kinds),
                _spread(100 * work(day, arms["static"]) for day in own if "static" in arms),
                _spread(sum(day["lost"].values()) for day in own),
            ]


def tables(days: Sequence[Day]) -> str:
    return "\n\n".join(markdown(part(days)) for part in (_service, _batch))
