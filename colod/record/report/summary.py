"""Gathers what the page shows, in one pass over the history."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from colod.record.history import query
from colod.record.history.impact import Impact
from colod.record.history.reader import Reader
from colod.record.history.records import Figure, GroupUse, Happening, Incident, Node
from colod.record.history.times import Range

F = TypeVar("F", bound=Figure)

_POINTS = 360
_MOST_LISTED = 50


@dataclass
class Summary:
    span: Range
    step: float
    host: str = ""
    rows: list[Figure] = field(default_factory=list)  # merged to `step`
    seconds: float = 0.0  # that are on record
    # Under "all", "be" and "others".
    core_seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    # By service: the seconds in which its 99th percentile was known, and those in which it was over the target.
    measured: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    missed: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    counts: Counter[str] = field(default_factory=Counter)  # of events by kind, and of incidents
    evictions: deque[Happening] = field(default_factory=lambda: deque(maxlen=_MOST_LISTED))
    incidents: deque[Incident] = field(default_factory=lambda: deque(maxlen=_MOST_LISTED))

    impact: Impact = field(default_factory=Impact)

    def of(self, kind: type[F]) -> list[F]:
        return [row for row in self.rows if isinstance(row, kind)]


def summarise(reader: Reader, span: Range) -> Summary:
    summary = Summary(span, query.round_step((span.until - span.since) / _POINTS))

    def tallied() -> Iterator[Figure]:
        for row in reader.rows("figures", *span):
            summary.impact.add(row)
            if isinstance(row, Node):
                summary.seconds += row.seconds
                summary.core_seconds["all"] += row.cpus * row.seconds
                summary.core_seconds["be"] += row.be * row.seconds
                summary.core_seconds["others"] += (row.lse + row.lsr + row.ls + row.system) * row.seconds
            elif isinstance(row, GroupUse) and row.runq_target_us and row.runq_p99_us is not None:
                summary.measured[row.name] += row.seconds
                summary.missed[row.name] += row.seconds * (row.runq_p99_us > row.runq_target_us)
            yield row

    summary.rows = [row for point in query.points(tallied(), summary.step) for row in point]
    summary.host = reader.host
    for event in reader.rows("events", *span):
        summary.counts[event.kind] += 1
        if event.kind in ("evict.start", "evict.freeze", "evict.would", "job.oom"):
            summary.evictions.append(event)
    for incident in reader.rows("incidents", *span):
        summary.counts["incidents"] += 1
        summary.incidents.append(incident)
    return summary
