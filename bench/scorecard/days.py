"""The whole days."""

from collections.abc import Iterator, Mapping
from functools import partial

from bench.day import report, runs
from bench.day.report import Day
from bench.day.shape import DAY_SECONDS, JUDGED_DAYS
from bench.scorecard.rows import Part, Row, Section, count, row


def _measure(place: str, number: int) -> list[Day]:
    days = runs.measure(place, number, runs.JUDGED_ARMS, DAY_SECONDS)
    return [{key: value for key, value in day.items() if key != "events"} for day in days]


def _rows(place: str, results: Mapping[str, list[Day]]) -> Iterator[Row]:
    alone, static, colod = (
        [d for part in results.values() for d in part if d["arm"] == arm] for arm in runs.JUDGED_ARMS
    )

    def tail(day: Day, other: Day) -> float:
        return day["p99_ms"] / other["p99_ms"]

    def tails(days: list[Day]) -> list[float]:
        return [day["p99_ms"] for day in days]

    yield row("The service's p99", "{:.3g} ms", tails(colod), None, {"static": tails(static)})
    yield row(
        "The same, against static on that day", "{:.2f} x", list(map(tail, colod, static)), ("below", 1)
    )
    target, rival = (
        ("at most", 1.25) if place == "native" else None,
        {"static": list(map(tail, static, alone))},
    )
    yield row("The same, against alone", "{:.2f} x", list(map(tail, colod, alone)), target, rival)
    yield row(
        "Batch work finished, of static's", "{:.0%}", list(map(report.work, colod, static)), ("at least", 1.2)
    )
    shares = list(map(report.work_by_resource, colod, static))
    for resource in sorted(shares[0]):
        yield row(f"The same for `{resource}` alone", "{:.0%}", [each[resource] for each in shares])
    lost, rivals = (sum(day["lost"] for day in days) for days in (colod, static))
    yield count("Jobs lost", lost, f"{len(colod)} days", rivals, f"{rivals} (static)")
    worst, rival = list(map(report.worst_second, colod, alone)), list(map(report.worst_second, static, alone))
    yield row("The worst second's replies, of alone", "{:.0%}", worst, ("at least", 0.9), {"static": rival})
    target = ("at most", 0.1) if place == "guest" else None
    yield row("The daemon's CPU, of one core", "{:.1%}", [day["daemon_cores"] for day in colod], target)


SECTIONS = [
    Section(
        f"day-{place}",
        title,
        {f"day-{place}-{number}": Part(17, partial(_measure, place, number)) for number in JUDGED_DAYS},
        partial(_rows, place),
        ("day",),
    )
    for place, title in (
        ("native", "Whole days: CPU and network"),
        ("guest", "Whole days in an emulated guest: CPU, memory, disk and network"),
    )
]
