"""The part that runs in the guest: python -m bench.tuning.guest PART ROUNDS. It prints each result as JSON."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import fmean

from tests.lab.drive import spare_drive_held
from tests.lab.guests import current
from tests.support import disk, memory
from tests.support.colod import Colod
from tests.support.memory import MIB

CONFIG = '[groups.web]\nqos = "LS"\n[groups.etl]\nqos = "BE"\n'
SERVICE = [sys.executable, "-IS", str(Path(__file__).with_name("service.py"))]
SETTLE_SECONDS, SECONDS = 4, 8
Scene = Iterator[tuple[list[str], list[str]]]  # the service's arguments, and the job


@contextmanager
def watermark(colod: Colod) -> Scene:
    """The service takes 48 MiB twice a second. Work outside BE keeps memory full of cache."""
    with memory.sparse_file("system", 2048) as system, memory.sparse_file("batch", 2048) as batch:
        disk.sh(f"cat {system} >/dev/null")
        reader = colod.spawn(disk.fio(system, "--rw=read", "--bs=1M", "--invalidate=0", "--rate=120M"))
        yield ["allocate", str(SECONDS)], disk.fio(batch, "--rw=read", "--bs=1M", "--invalidate=0")
        colod.end(reader)


@contextmanager
def _writing(service: list[str]) -> Scene:
    with disk.ext4(current().spare_drive, "defaults") as folder, spare_drive_held(bps=20 * MIB):
        yield service, disk.fio(f"{folder}/pile", "--rw=write", "--bs=1M", "--size=800M", "--invalidate=0")


def dirty(colod: Colod):
    """The service appends to a log and syncs it. The job writes through the page cache, on the same ext4."""
    return _writing(["sync", str(SECONDS), "/mnt/x/log"])


depth = dirty
TUNING = {
    "watermark": "watermark_percent = 5",
    "dirty": 'dirty_limit = "8MiB"\ndirty_background = "2MiB"',
    "depth": 'disks = [{ device = "DRIVE", queue_depth = 4 }]',
}


def _stalls() -> int:
    lines = Path("/proc/vmstat").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("allocstall"))


def _moved(pid: int) -> int:
    return sum(int(line.split()[1]) for line in Path(f"/proc/{pid}/io").read_text().splitlines()[:2])


def main(part: str, rounds: str) -> None:
    tuning = f"[tuning]\n{TUNING[part]}\n".replace("DRIVE", str(current().spare_drive))
    with closing(Colod()) as colod:
        colod.start(CONFIG)
        colod.run("web", ["sleep", "10000"])
        with globals()[part](colod) as (arguments, batch):
            job = colod.run("etl", batch)
            for number in range(2 * int(rounds)):
                arm = ("default", "tuned")[(number + 1) // 2 % 2]
                colod.reload(CONFIG + tuning * (arm == "tuned"))
                time.sleep(SETTLE_SECONDS * (1 if part == "watermark" else 3))
                assert colod.feature("tuning")["state"] == ("active" if arm == "tuned" else "off")
                stalls, moved, began = _stalls(), _moved(job.pid), time.monotonic()
                output = colod.run("web", [*SERVICE, *arguments], stdout=subprocess.PIPE).communicate()[0]
                times = [float(word) * 1000 for word in output.split()]
                figures = {
                    "mean, ms": fmean(times),
                    "worst, ms": max(times),
                    "direct reclaims": _stalls() - stalls,
                }
                figures["job, MiB/s"] = (_moved(job.pid) - moved) / MIB / (time.monotonic() - began)
                print(json.dumps({"arm": arm, **figures}), flush=True)
            colod.end(job)


if __name__ == "__main__":
    main(*sys.argv[1:])
