"""What happens in a day, whichever arm shares the host: the service's requests, and the batch jobs on offer.

A day's number is the seed for all of it. The static setup is tuned on day 0, and the arms are judged on others.
"""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

TUNING_DAY, JUDGED_DAYS, DAY_SECONDS = 0, (1, 2, 3), 300
SPIKE_HOURS = 0.5
SESSION_SECONDS = 25
KEYS = 100_000  # that the service looks things up in
WARM_UP = 4.0  # seconds before midnight, which are not counted
READ, WRITE = 0, 1
SERVICE_PORT, SINK_PORT = 6379, 9000
# What each kind of job mainly needs. Only `flood` harms the service without making it wait.
RESOURCES = {"hash": "cpu", "flood": "cpu", "upload": "net", "scan": "disk", "table": "memory"}


@dataclass(frozen=True)
class Host:
    """The sizes that suit a machine. Rates are a second, at a load of 1."""

    link: int  # bits a second
    reads: int
    reply_bytes: int
    lookups: int  # in each read
    workers: dict[str, tuple[int, int]]  # the fewest and the most of each kind that a day has
    flood_mib: int
    upload_bytes: int
    writes: int = 0
    sessions_mib: int = 0
    drive_iops: int = 0
    scan_reads: int = 0
    tables_mib: int = 0  # what the tables on offer would hold together, on average, if none had to wait


GUEST_MEMORY_MIB = 2048
HOSTS = {
    "guest": Host(
        link=6_000_000,
        reads=200,
        reply_bytes=1400,
        lookups=3,
        workers={"hash": (2, 4), "flood": (1, 2), "upload": (2, 3), "scan": (1, 2)},
        flood_mib=48,
        upload_bytes=300_000,
        writes=20,
        sessions_mib=800,
        drive_iops=300,
        scan_reads=300,
        tables_mib=1400,
    ),
    "native": Host(
        link=200_000_000,
        reads=3000,
        reply_bytes=2800,
        lookups=25,
        workers={"hash": (2, 4), "flood": (1, 2), "upload": (3, 5)},
        flood_mib=256,
        upload_bytes=4_000_000,
    ),
}


class Curve(NamedTuple):
    """The service's load by the hour."""

    night: float
    peaks: list[tuple[float, float, float]]  # the hour, the width in hours, and the load
    spikes: list[tuple[float, float]]  # the hour, and the load that comes on top at once

    def load(self, hour: float) -> float:
        hour %= 24
        rises = (
            (load - self.night) * math.exp(-((min(abs(hour - at), 24 - abs(hour - at)) / width) ** 2))
            for at, width, load in self.peaks
        )
        on_top = [load for at, load in self.spikes if at <= hour < at + SPIKE_HOURS]
        return self.night + max(rises) + max(on_top, default=0.0)


def curve(day: int) -> Curve:
    dice = random.Random(f"curve {day}")
    peaks = [
        (dice.uniform(*hours), dice.uniform(2.5, 5), dice.uniform(0.6, 1.1)) for hours in ((8, 14), (15, 22))
    ]
    spikes = [(dice.uniform(1, 23), dice.uniform(0.3, 0.6)) for _ in range(dice.randint(2, 5))]
    return Curve(dice.uniform(0.1, 0.25), peaks, spikes)


def arrivals(host: Host, day: int, seconds: int) -> Iterator[tuple[float, int]]:
    """Poisson arrivals, as seconds from midnight and the kind of request."""
    dice, time, rate, load = random.Random(day), -WARM_UP, host.reads + host.writes, curve(day).load
    while (time := time + dice.expovariate(rate * load(24 * time / seconds))) < seconds:
        yield time, WRITE if dice.random() * rate < host.writes else READ


class Worker(NamedTuple):
    """Recurring work, as a timer would start it. For each shift, it runs equal jobs one after another."""

    name: str  # which says nothing of its kind, as a real job's does not
    kind: str
    shift: float  # seconds
    starts: list[float]


def workers(host: Host, day: int, seconds: int) -> list[Worker]:
    dice, hour = random.Random(f"workers {day}"), seconds / 24
    kinds = [kind for kind, counts in host.workers.items() for _ in range(dice.randint(*counts))]
    found = []
    for letter, kind in zip("abcdefghijklmnopqrstuvwxyz", dice.sample(kinds, len(kinds)), strict=False):
        first, period = dice.uniform(0, 3), dice.choice((6, 8, 12))
        starts = [(first + at) * hour for at in range(0, 24, period)]
        found.append(Worker(f"job_{letter}", kind, round(period * hour * dice.uniform(0.6, 0.9)), starts))
    return found


class Table(NamedTuple):
    """A job that needs memory. Every arm is told its size, and may make it wait."""

    due: float
    mib: int
    seconds: int


def tables(host: Host, day: int, seconds: int) -> Iterator[Table]:
    dice, time = random.Random(f"tables {day}"), 0.0
    usual, lasts = dice.uniform(110, 190), dice.uniform(12, 18)
    while host.tables_mib and (time := time + dice.expovariate(host.tables_mib / usual / lasts)) < seconds:
        yield Table(time, round(usual * dice.uniform(0.5, 1.5)), round(lasts * dice.uniform(0.6, 1.4)))


def requests(host: Host) -> list[tuple[str, int]]:
    """Each kind's Lua script, and the length of Redis's reply."""
    read = f"for i=1,{host.lookups} do redis.call('strlen',redis.call('randomkey')) end return redis.call('get','page')"
    scripts = [(read, len(f"${host.reply_bytes}\r\n\r\n") + host.reply_bytes)]
    if host.writes:
        size = round(host.sessions_mib * 2**20 / (host.writes * SESSION_SECONDS))
        write = (
            f"local k=redis.call('incr','n') redis.call('setrange',k,{size},'x') "
            f"return redis.call('expire',k,{SESSION_SECONDS})"
        )
        scripts.append((write, len(":1\r\n")))
    return scripts
