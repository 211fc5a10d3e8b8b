"""Turns stored days into figures and Markdown tables."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import geometric_mean, mean
from typing import Any

from bench.day.shape import RESOURCES
from bench.tables import markdown

Day = dict[str, Any]


def under(arm: str, day: Day, days: Sequence[Day]) -> Day | None:
    """The same day under another arm."""
    return next((other for other in days if (other["arm"], other["day"]) == (arm, day["day"])), None)


def worst_second(day: Day, alone: Day) -> float:
    """The fewest replies in a second, as a share of those in that second with the service alone."""
    return min(got / usual for got, usual in zip(day["answers"], alone["answers"], strict=True) if usual)


def work_by_resource(day: Day, rival: Day) -> dict[str, float]:
    """As a share of the rival's. A table counts by its size, and any other job by the mean size of its kind there."""
    own, theirs = Counter[str](), Counter[str]()
    for kind, size in rival["sizes"].items():
        share = sum(day["done"].get(kind, ())) / sum(rival["done"][kind])
        own[RESOURCES[kind]] += day["sizes"].get(kind, 0) if kind == "table" else share * size
        theirs[RESOURCES[kind]] += size
    return {resource: own[resource] / total for resource, total in theirs.items()}


def work(day: Day, rival: Day) -> float:
    """The geometric mean, so that no resource outweighs another."""
    shares = work_by_resource(day, rival).values()
    return geometric_mean(shares) if shares and all(shares) else 0.0


def _rows(days: Sequence[Day]) -> Iterator[list[object]]:
    kinds = [kind for kind in RESOURCES if any(kind in day["done"] for day in days)]
    service = ["p50, ms", "p99, ms", "Worst second", "Unanswered"]
    yield ["Day", "Arm", *service, "CPU in use", *(f"`{kind}` jobs" for kind in kinds), "Work", "Jobs lost"]
    for day in sorted(days, key=lambda day: (day["day"], day["arm"])):
        alone, static = under("alone", day, days), under("static", day, days)
        yield [
            day["day"],
            day["arm"],
            f"{day['p50_ms']:.3g}",
            f"{day['p99_ms']:.4g}",
            f"{worst_second(day, alone):.0%}" if alone else "",
            day["unanswered"],
            f"{mean(day['cpu_busy']):.0%}",
            *(sum(day["done"].get(kind, ())) for kind in kinds),
            f"{work(day, static):.0%}" if static and day["done"] else "",
            day["lost"],
        ]


def table(days: Sequence[Day]) -> str:
    return markdown(_rows(days))
