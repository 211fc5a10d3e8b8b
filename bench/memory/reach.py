"""One job leaks on an otherwise idle host. How far does it get unhindered, and how long is it then stalled?"""

import sys
import time

from bench.memory.rig import daemon
from bench.results import emit
from tests.support import kernel, memory
from tests.support.memory import Hog

LEAK_MIB_A_SECOND = 100


def main() -> None:
    with daemon(True) as colod:
        job = Hog.start(colod, "etl").do("hold", 0)
        top = kernel.cgroup_of(job.pid, "memory")
        available, kills, reached, held_at = memory.meminfo("MemAvailable"), memory.oom_kills(), 0.0, None
        job.tell("hold", 1 << 20, LEAK_MIB_A_SECOND)
        while job.alive:
            if held_at is None and colod.feature("memory")["held_jobs"]:
                held_at = time.monotonic()
            elif held_at is None:
                reached = max(reached, memory.stat(top, "anon" if kernel.V2 else "rss") / memory.MIB)
            time.sleep(0.1)
        emit(
            available_mib=available,
            reached_mib=round(reached),
            stalled_seconds=round(time.monotonic() - held_at, 1) if held_at else 0,
            ended_by=[e["data"]["trigger"] for e in colod.events("evict.start")] or ["kernel"],
            kernel_kills=memory.oom_kills() - kills,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
