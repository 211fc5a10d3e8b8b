"""Beside six jobs, a service takes half of memory, and gives it back later. What is lost?"""

import math
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

from bench.memory.rig import daemon
from bench.results import emit
from tests.lab.guests import current
from tests.support import memory
from tests.support.colod import Colod
from tests.support.memory import PIPES, scripted

JOBS = 6
FILL = 0.75  # of what is available
HIGH_PERCENT, LOW_PERCENT = 94, 90
# It grows as fast as it can, and then checksums its memory again and again.
# Touching each page would instead measure the emulator's TLB, whose speed differs sevenfold between two runs.
SERVICE = """
import itertools, mmap, resource, sys, time, zlib
mib, seconds = map(int, sys.argv[1:])
sys.stdin.readline()
began, chunks = time.monotonic(), []
for _ in range(mib // 2):
    chunks.append(mmap.mmap(-1, 2 << 20, mmap.MAP_PRIVATE))
    chunks[-1].madvise(23)
grown, used = time.monotonic(), time.process_time()
for done, chunk in enumerate(itertools.cycle(chunks)):
    if time.monotonic() >= grown + seconds:
        break
    zlib.crc32(chunk)
used = time.process_time() - used
print(grown - began, 2 * done / seconds, used / seconds, resource.getrusage(0).ru_majflt, flush=True)
"""


def trial(colod: Colod, arm: str, seconds: int, swap: bool) -> None:
    def start(group: str, command: list[str]) -> subprocess.Popen[bytes]:
        return colod.run(group, command, **PIPES) if arm == "colod" else colod.spawn(command, **PIPES)

    half = memory.percent(50)
    service = start("web", [sys.executable, "-I", "-S", "-c", SERVICE, str(half), str(seconds)])
    each, jobs = int(memory.meminfo("MemAvailable") * FILL / JOBS), []
    for _ in range(0 if arm == "alone" else JOBS):
        # With swap they keep using their pages, and have work left when the service is done.
        rest = ["sleep:0.5", "work:0.05"] * 2 * (seconds + 10) if swap else ["hear"]
        jobs.append(start("etl", scripted(f"hold:{each}", "say", *rest)))
        jobs[-1].stdout.readline()
    time.sleep(2)
    short = half - memory.meminfo("MemAvailable")
    fewest = [
        math.ceil((short + memory.percent(100 - mark)) / (each + 4)) for mark in (HIGH_PERCENT, LOW_PERCENT)
    ]
    said = service.communicate(b"\n")[0].split()
    for job in jobs:
        job.communicate(b"\n")
    grew, pace, cores, faults = map(float, said) if said else (None, 0, 0, None)
    lost = sum(job.returncode != 0 for job in jobs)
    served = {"grew_in": grew, "mib_a_second": pace, "cores": cores, "major_faults": faults}
    emit(survived=bool(said), **served, jobs_lost=lost, fewest=fewest)


def main(arm: str, swap: str, seconds: str, trials: str) -> None:
    Path("/proc/self/oom_score_adj").write_text("0")
    guest = current()
    assert guest
    memory.touch_all()
    swapping = memory.swap(guest.spare_drive, memory.percent(75)) if swap == "swap" else nullcontext()
    with swapping, daemon(arm == "colod") as colod:
        for _ in range(int(trials)):
            trial(colod, arm, int(seconds), swap == "swap")


if __name__ == "__main__":
    main(*sys.argv[1:])
