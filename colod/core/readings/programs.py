"""What an operator's own eBPF programs have counted."""

from typing import NamedTuple

import msgspec

from colod.model.status import Problem

MOST_SERIES = 2000  # of one metric; each bucket of a histogram is one


class Metric(NamedTuple):
    name: str
    help: str
    labels: tuple[str, ...]
    bounds: tuple[float, ...]  # each bucket's upper end; none for a counter
    multiplier: float
    # By the labels' values: a counter's total, or each bucket's own count, then those beyond, then the sum.
    values: dict[tuple[str, ...], tuple[int, ...]]
    omitted: int  # keys that have no series


class Programs(msgspec.Struct, frozen=True):
    metrics: tuple[Metric, ...] = ()
    objects: dict[str, Problem | None] = {}  # by path: why it is not loaded
