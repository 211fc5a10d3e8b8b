"""All that the slowdown budget remembers."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from colod.control.latency.estimate import Measure, Pair
from colod.control.latency.holds import Hold
from colod.control.latency.search import Search
from colod.control.latency.services import QUIET_SECONDS, Service
from colod.control.latency.turns import Turns
from colod.model.layout import Cgroup


class Check(NamedTuple):
    """Pairs in quick succession, to learn whether a service is over its budget right now."""

    service: str
    pairs: tuple[Pair, ...] = ()


class Verdict(NamedTuple):
    hold: Hold
    measure: Measure


class LatencyState(msgspec.Struct, frozen=True):
    services: dict[str, Service] = {}
    holds: tuple[Hold, ...] = ()
    verdicts: dict[str, Verdict] = {}  # by program, oldest first
    known: frozenset[Cgroup] = frozenset()  # the suspects that have been noticed
    cleared: frozenset[Cgroup] = frozenset()
    to_check: frozenset[str] = frozenset()  # the services that have had no check since batch work changed
    to_recall: tuple[Verdict, ...] = ()
    # A check can interrupt a search that is waiting. Without either, `turns` is a single pair.
    check: Check | None = None
    search: Search | None = None
    turns: Turns | None = None
    misses: int = 0  # pairs in a row that gave nothing
    credit: tuple[float, float] | None = (
        None  # when, and the seconds that batch work could then still be paused for
    )
    next_probe: float = -math.inf
    paused: tuple[float, float] = (-math.inf, 0.0)  # when the last pause ended, and how long it was
    stopped: tuple[float, float] = (
        -math.inf,
        0.0,
    )  # until when there are no trials, and for how long that was
    stopped_for: str = ""
    sees_all: bool = (
        True  # False while jobs cannot be paused on the CPU, so that a pair misses some of their harm
    )
    pairs: int = 0  # since colod started

    @property
    def trial_search(self) -> Search | None:
        """The search, if the pairs are its own."""
        return None if self.check else self.search

    def with_service(self, name: str, **fields: object) -> "LatencyState":
        return replace(self, services=self.services | {name: replace(self.services[name], **fields)})

    def with_holds(self, new: Iterable[Hold]) -> "LatencyState":
        """Earlier pairs say nothing about what batch work costs from now on."""
        return replace(
            self,
            holds=tuple({hold.key: hold for hold in (*self.holds, *new)}.values()),
            services={name: replace(each, pairs=()) for name, each in self.services.items()},
        )

    def in_force(self, now: float) -> list[Hold]:
        """A hold rests while its service is quiet."""
        return [
            hold
            for hold in self.holds
            if hold.service in self.services and now < self.services[hold.service].active_at + QUIET_SECONDS
        ]
