"""What happens in a day, whichever arm shares the host: the service's requests, and the batch jobs on offer."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

# The load at each full hour, as a share of the evening's peak.
HOURS = (35, 25, 18, 15, 15, 18, 28, 42, 58, 68, 74, 78, 80, 78, 74, 72, 74, 80, 88, 96, 100, 92, 72, 50, 35)
# At these hours half of the peak comes on top, at once and for half an hour.
SPIKES = (4.0, 12.0, 20.0)
SPIKE_HEIGHT, SPIKE_HOURS = 0.5, 0.5
SESSION_SECONDS = 25
TABLE_SECONDS = 10  # how long a memory job uses its table
RETRY_SECONDS = 5  # a slot that has lost its job rests for this long
WARM_UP = 4.0  # seconds before midnight, which are not counted
READ, WRITE = 0, 1
SERVICE_PORT, SINK_PORT = 6379, 9000


@dataclass(frozen=True)
class Host:
    """The sizes that suit a machine. Rates are a second, at the evening's peak."""

    link: int  # bits a second
    reads: int
    reply_bytes: int
    loops: int  # of Lua in each read
    slots: dict[str, int]  # for each kind of job
    hash_rounds: int
    upload_bytes: int
    writes: int = 0
    sessions_mib: int = 0
    drive_iops: int = 0
    scan_reads: int = 0
    table_mib: int = 0


GUEST_MEMORY_MIB = 2048
HOSTS = {
    "guest": Host(
        link=6_000_000,
        reads=200,
        reply_bytes=1400,
        loops=200,
        slots={"cpu": 3, "memory": 10, "disk": 1, "net": 2},
        hash_rounds=20_000_000,
        upload_bytes=300_000,
        writes=20,
        sessions_mib=800,
        drive_iops=300,
        scan_reads=300,
        table_mib=128,
    ),
    "native": Host(
        link=200_000_000,
        reads=3000,
        reply_bytes=2800,
        loops=12_000,
        slots={"cpu": 4, "net": 4},
        hash_rounds=20_000_000,
        upload_bytes=4_000_000,
    ),
}


def load(hour: float) -> float:
    """As a share of the evening's peak."""
    whole, part = divmod(hour % 24, 1)
    curve = HOURS[int(whole)] * (1 - part) + HOURS[int(whole) + 1] * part
    return curve / 100 + SPIKE_HEIGHT * any(spike <= hour < spike + SPIKE_HOURS for spike in SPIKES)


def arrivals(host: Host, seconds: int, seed: int) -> Iterator[tuple[float, int]]:
    """Poisson arrivals, as seconds from midnight and the kind of request."""
    dice, time, peak = random.Random(seed), -WARM_UP, host.reads + host.writes
    while (time := time + dice.expovariate(peak * load(24 * time / seconds))) < seconds:
        yield time, WRITE if dice.random() * peak < host.writes else READ


def requests(host: Host) -> list[tuple[str, int]]:
    """Each kind's Lua script, and the length of Redis's reply."""
    read = f"for i=1,{host.loops} do end return redis.call('get','page')"
    scripts = [(read, len(f"${host.reply_bytes}\r\n\r\n") + host.reply_bytes)]
    if host.writes:
        size = round(host.sessions_mib * 2**20 / (host.writes * SESSION_SECONDS))
        write = (
            f"local k=redis.call('incr','n') redis.call('setrange',k,{size},'x') "
            f"return redis.call('expire',k,{SESSION_SECONDS})"
        )
        scripts.append((write, len(":1\r\n")))
    return scripts
