"""One run for the plot: beside jobs that fill the page cache, a service grows and later shrinks."""

import math
import sys
import time

from bench.memory.rig import daemon
from bench.results import emit
from tests.support import memory
from tests.support.memory import Hog

SECONDS = 45
GROWS_AT, SHRINKS_AT = 6, 14
SERVICE_PERCENT, JOB_PERCENT = 45, 15
GROWTH_MIB_A_SECOND = 150


def main(strategy: str) -> None:
    with (
        daemon(True, f'[memory]\nstrategy = "{strategy}"\n') as colod,
        memory.sparse_file("flood", 1 << 17) as file,
    ):
        service, top = Hog.start(colod, "web").do("hold", 0), colod.top("etl")
        jobs = [Hog.start(colod, "etl").do("hold", memory.percent(JOB_PERCENT)), Hog.start(colod, "etl")]
        jobs[1].do("loop", file)
        orders = [(GROWS_AT, memory.percent(SERVICE_PERCENT)), (SHRINKS_AT, 0)]
        rows, started = [], time.monotonic()
        while (now := time.monotonic() - started) < SECONDS:
            if orders and now >= orders[0][0]:
                service.tell("hold", orders.pop(0)[1], GROWTH_MIB_A_SECOND)
            sizes = (
                memory.ceiling(top),
                memory.used(top),
                memory.used(service.cgroup),
                memory.meminfo("MemFree"),
            )
            rows.append([round(now, 2), *map(math.floor, sizes)])
            time.sleep(0.1)
        emit(
            columns=["seconds", "ceiling", "be", "service", "free"],
            rows=rows,
            jobs_lost=sum(not j.alive for j in jobs),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
