"""A service's throughput, second by second: alone, or beside a leak and a flood of the page cache."""

import os
import select
import subprocess
import sys
from pathlib import Path

from bench.memory.rig import daemon
from bench.results import emit
from tests.lab.guests import current
from tests.support import memory
from tests.support.memory import PIPES, Hog

DATA_PERCENT = 25
LEAK_MIB_A_SECOND = 30
FLOOD_MIB = 8192
SERVICE = [sys.executable, "-I", "-S", str(Path(__file__).with_name("service.py"))]


def _data_file() -> Path:
    """On the spare drive, and in nobody's cache."""
    guest = current()
    assert guest
    subprocess.run(
        ["mkfs.ext4", "-q", "-E", "nodiscard,lazy_itable_init=0", "-N", "64", guest.spare_drive], check=True
    )
    subprocess.run(["mount", guest.spare_drive, "/mnt"], check=True)
    with open("/mnt/data", "wb") as stream:
        for _ in range(memory.percent(DATA_PERCENT)):
            stream.write(b"x" * memory.MIB)
        stream.flush()
        os.fsync(stream.fileno())
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return Path("/mnt/data")


def _read_mib(pid: int, field: str) -> int:
    return int(Path(f"/proc/{pid}/io").read_text().partition(f"{field}:")[2].split()[0]) // memory.MIB


def main(arm: str, seconds: str) -> None:
    managed = arm == "colod"
    with daemon(managed) as colod, memory.sparse_file("flood", FLOOD_MIB) as flood_file:
        command, group = [*SERVICE, str(_data_file()), seconds], "etl" if managed else None
        service = colod.run("web", command, **PIPES) if managed else colod.spawn(command, **PIPES)
        service.stdout.readline()
        warm, kills, leaks = _read_mib(service.pid, "read_bytes"), memory.oom_kills(), 0
        flood = None if arm == "alone" else Hog.start(colod, group).do("loop", flood_file)
        leak = None
        service.stdin.write(b"\n")
        flooded = {}
        while not select.select([service.stdout], [], [], 1.0)[0]:
            if flood and flood.alive:
                flooded[flood.pid] = _read_mib(flood.pid, "rchar")
            elif flood:
                flood = Hog.start(colod, group).tell("loop", flood_file)
            if flood and not (leak and leak.alive):  # a scheduler would start it again
                leak, leaks = Hog.start(colod, group).tell("hold", 1 << 20, LEAK_MIB_A_SECOND), leaks + 1
        emit(
            counts=[int(word) for word in service.stdout.readline().split()],
            reread_mib=_read_mib(service.pid, "read_bytes") - warm,
            flooded_mib=sum(flooded.values()),
            leaks=leaks,
            kernel_kills=memory.oom_kills() - kills,
            triggers=[event["data"]["trigger"] for event in colod.events("evict.start")] if managed else [],
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
