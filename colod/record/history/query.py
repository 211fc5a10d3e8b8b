"""Merges stored figures into as few points as a table or a plot can show."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, TypeVar

from msgspec.structs import asdict, astuple

from colod.record.history.reader import Reader
from colod.record.history.records import DiskUse, Figure, GroupUse, JobHeld, LinkUse, Node
from colod.record.history.times import Range

F = TypeVar("F", bound=Figure)

_STEPS = (1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_MERGED_AT_ONCE = 256
_PARTS = {Node: "node", GroupUse: "groups", DiskUse: "disks", LinkUse: "links", JobHeld: "holds"}
# Every other field is a mean over time.
_RULES: dict[str, Callable[[list[Any]], Any]] = {
    **dict.fromkeys(
        ("at", "cpu_ceiling_low", "memory_ceiling_low", "ceiling_low", "ceiling_low_percent"), min
    ),
    **dict.fromkeys(("seconds", "cpu_cuts", "evictions"), lambda values: round(sum(values), 3)),
    **dict.fromkeys(("runq_p99_us", "latency_p99_us", "jobs"), max),
    **dict.fromkeys(
        ("name", "qos", "direction", "runq_target_us", "rate", "memory_total"), lambda values: values[-1]
    ),
    **dict.fromkeys(("latency_source", "group", "service", "resource"), lambda values: values[-1]),
    "observed": lambda values: tuple(sorted(set().union(*values))),
}


def round_step(seconds: float) -> float:
    """The next length of time that is easy to read."""
    return next((step for step in _STEPS if step >= seconds), math.ceil(seconds / 86400) * 86400)


def merge(rows: Sequence[F]) -> F:
    """Percentiles cannot be added up, so that of a longer time is the worst of its steps'."""
    if len(rows) == 1:
        return rows[0]
    lengths = [row.seconds for row in rows]
    merged: list[Any] = []
    for name, column in zip(rows[0].__struct_fields__, zip(*map(astuple, rows), strict=True), strict=True):
        if not (known := [value for value in column if value is not None]):
            merged.append(None)
        elif rule := _RULES.get(name):
            merged.append(rule(known))
        else:
            weights = [length for value, length in zip(column, lengths, strict=True) if value is not None]
            mean = sum(map(float.__mul__, weights, map(float, known))) / (sum(weights) or 1.0)
            merged.append(round(mean, 3) if mean < 1e6 else round(mean))
    return type(rows[0])(*merged)


def merged_by_name(rows: Iterable[Figure]) -> list[Figure]:
    """One row for the node, and one for each group, disk, direction of a link and hold."""
    alike: dict[tuple[Any, ...], list[Figure]] = defaultdict(list)
    for row in rows:
        names = (getattr(row, key, "") for key in ("name", "direction", "service", "resource"))
        key = (type(row), *names)
        some = alike[key]
        some.append(row)
        if len(some) >= _MERGED_AT_ONCE:
            some[:] = [merge(some)]
    return [merge(some) for some in alike.values()]


def covered(reader: Reader, span: Range) -> Range | None:
    """The range from its first figure on, if it has any."""
    first = next(reader.rows("figures", *span), None)
    return None if first is None else Range(first.at, span.until)


def points(rows: Iterable[Figure], step: float) -> Iterator[list[Figure]]:
    return (merged_by_name(some) for _, some in groupby(rows, key=lambda row: row.at // step))


def as_point(rows: list[Figure]) -> dict[str, Any]:
    """A point as `colodctl history --json` gives it."""
    point: dict[str, Any] = {
        "time": round(rows[0].at, 3),
        "node": None,
        "groups": [],
        "disks": [],
        "links": [],
        "holds": [],
    }
    for row in rows:
        fields = asdict(row)
        del fields["at"]
        if isinstance(row, Node):
            point["node"] = fields
        else:
            point[_PARTS[type(row)]].append(fields)
    return point
