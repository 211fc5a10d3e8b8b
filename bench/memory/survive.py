"""Jobs fill memory, then a service grows to half of it as fast as it can. Does the service live?"""

import sys
import time
from contextlib import nullcontext
from pathlib import Path

from bench.memory.rig import daemon
from bench.results import emit
from tests.lab.guests import current
from tests.support import memory
from tests.support.colod import Colod
from tests.support.memory import Hog
from tests.support.waiting import until

JOBS = 4
FILL = 0.85  # of what is available
SERVICE_PERCENT = 50
SWAP_PERCENT = 25
# A job that the ceiling holds back does not finish growing.
FILL_SECONDS = 3.0
HOLD_SECONDS = 0.5


def trial(colod: Colod, managed: bool) -> None:
    service = Hog.start(colod, "web" if managed else None)
    jobs = [Hog.start(colod, "etl" if managed else None) for _ in range(JOBS)]
    for hog in (service, *jobs):
        hog.do("hold", 0)
    kills, evictions = memory.oom_kills(), colod.feature("evict")["evictions"] if managed else 0
    each, deadline = int(memory.meminfo("MemAvailable") * FILL / JOBS), time.monotonic() + FILL_SECONDS
    for job in [job.tell("hold", each) for job in jobs]:
        job.done(max(0.0, deadline - time.monotonic()))
    left, started = memory.meminfo("MemAvailable"), time.monotonic()
    grew = service.tell("hold", memory.percent(SERVICE_PERCENT)).done()
    seconds = time.monotonic() - started
    time.sleep(HOLD_SECONDS)
    survived = grew and service.alive
    status = Path(f"/proc/{service.pid}/status").read_text() if survived else "VmSwap: 0"
    lost = sum(not job.alive for job in jobs)
    kills = memory.oom_kills() - kills
    evictions = colod.feature("evict")["evictions"] - evictions if managed else 0
    colod.end(service.process, *(job.process for job in jobs))
    if managed:
        until(lambda: not colod.feature("evict")["evicting"])
    emit(
        survived=survived,
        seconds=round(seconds, 2),
        left_percent=round(100 * left / memory.percent(100), 1),
        jobs_lost=lost,
        evictions=evictions,
        kernel_kills=kills,
        service_swapped_mib=int(status.partition("VmSwap:")[2].split()[0]) // 1024,
    )


def main(arm: str, swap: str, trials: str) -> None:
    with daemon(arm == "colod") as colod:
        guest = current()
        assert guest
        # The kernel must choose among the trial's processes, whatever the guest's agent passed down.
        Path("/proc/self/oom_score_adj").write_text("0")
        with (
            memory.swap(guest.spare_drive, memory.percent(SWAP_PERCENT)) if swap == "swap" else nullcontext()
        ):
            for _ in range(int(trials)):
                trial(colod, arm == "colod")


if __name__ == "__main__":
    main(*sys.argv[1:])
