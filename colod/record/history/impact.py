"""What batch work gained over a stretch of history, what it cost each service, and which jobs were held for that."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from colod.record.history.query import merged_by_name
from colod.record.history.records import Figure, GroupUse, JobHeld, Node

_WEIGHED = (
    "latency_p50_us",
    "slowdown_percent",
    "slowdown_margin_percent",
    "slowdown_us",
    "slowdown_margin_us",
)


class _Service:
    """Each figure is a mean over its requests, or where there are none to count, over time."""

    def __init__(self) -> None:
        self.seconds = self.requests = self.known_seconds = 0.0
        self.source: str | None = None
        self.worst_p99: float | None = None
        self._sums: dict[str, float] = defaultdict(float)
        self._weights: dict[str, float] = defaultdict(float)

    def add(self, row: GroupUse) -> None:
        self.seconds += row.seconds
        self.requests += row.seconds * (row.requests_per_second or 0.0)
        self.known_seconds += row.seconds * (row.slowdown_percent is not None)
        self.source = row.latency_source or self.source
        self.worst_p99 = max(filter(None, (self.worst_p99, row.latency_p99_us)), default=None)
        weight = row.seconds * (row.requests_per_second or 1.0)
        for name in _WEIGHED:
            if (value := getattr(row, name)) is not None:
                self._sums[name] += weight * value
                self._weights[name] += weight

    def mean(self, name: str) -> float | None:
        return round(self._sums[name] / self._weights[name], 1) if self._weights[name] else None

    def range(self, unit: str) -> list[float] | None:
        """Steps share their trials, so their errors are not taken to cancel out."""
        middle, margin = self.mean(f"slowdown_{unit}"), self.mean(f"slowdown_margin_{unit}") or 0.0
        return None if middle is None else [round(middle - margin, 1), round(middle + margin, 1)]


class Impact:
    def __init__(self) -> None:
        self.seconds = self.batch_core_seconds = 0.0
        self._services: dict[str, _Service] = defaultdict(_Service)
        self._held: list[Figure] = []

    def add(self, row: Figure) -> None:
        if isinstance(row, Node):
            self.seconds += row.seconds
            self.batch_core_seconds += row.be * row.seconds
        elif isinstance(row, GroupUse) and row.runq_target_us:
            self._services[row.name].add(row)
        elif isinstance(row, JobHeld):
            self._held.append(row)

    def services(self) -> list[dict[str, Any]]:
        held = [row for row in merged_by_name(self._held) if isinstance(row, JobHeld)]
        found = (
            {
                "name": name,
                "requests_per_second": round(each.requests / each.seconds, 1) if each.requests else None,
                "latency_p50_us": each.mean("latency_p50_us"),
                "latency_p99_us": each.worst_p99,
                "latency_source": each.source,
                "slowdown_percent": each.mean("slowdown_percent"),
                "slowdown_range": each.range("percent"),
                "slowdown_us": each.mean("slowdown_us"),
                "slowdown_us_range": each.range("us"),
                "known_seconds": round(each.known_seconds, 1),
                "jobs": [
                    _job(row) for row in sorted(held, key=lambda row: -row.seconds) if row.service == name
                ],
            }
            for name, each in self._services.items()
        )
        return worst_first(found)


def worst_first(services: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(
        services, key=lambda s: (s["slowdown_percent"] is None, -(s["slowdown_percent"] or 0), s["name"])
    )


def _job(row: JobHeld) -> dict[str, Any]:
    fields = ("group", "resource", "slowdown_percent", "seconds", "cores_withheld")
    return {"job": row.name} | {name: getattr(row, name) for name in fields}
