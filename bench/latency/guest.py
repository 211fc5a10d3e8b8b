"""In a guest: a service that reads a disk, beside a deep reader. `python -m bench.latency.guest DISK LEARN ROUNDS`"""

import json
import random
import signal
import statistics
import sys
import time
from contextlib import nullcontext
from pathlib import Path

from bench.latency import turns
from bench.latency.programs import table
from bench.latency.rig import GROUPS, Load, Span, rig, send
from tests.lab.drive import spare_drive_held
from tests.lab.guests import GUESTS
from tests.support import disk

OUTPUT = Path("/tmp/latency")
_NULL = (
    "modprobe null_blk queue_mode=2 irqmode=2 completion_nsec=100000 submit_queues=1 hw_queue_depth=1 gb=2"
)
_CONFIG = "".join(f"[{name}]\nenabled = false\n" for name in ("memory", "evict", "net")) + GROUPS
_TURN_SECONDS = 3.0


def measure(drive: Path, learn: float, rounds: int) -> dict[str, object]:
    def iops(seconds: float) -> tuple[Span, float]:
        before, span = disk.device_stat(drive)[0], scene.measure(seconds)
        return span, (disk.device_stat(drive)[0] - before) / (span.end - span.start)

    with rig(_CONFIG, "") as scene:
        scene.serve(table("disk", drive, 1), load := Load(100))
        reader = disk.random_reads(drive, 32)
        copy = scene.colod.spawn(scene.static.command(reader))
        time.sleep(4)
        send([copy], signal.SIGSTOP)
        managed = scene.colod.run("batch", reader)
        time.sleep(learn)
        arms = {"alone": [], "cpu.idle": [copy], "colod": [managed]}
        found: dict[str, list[tuple[Span, float]]] = {arm: [] for arm in arms}
        with scene.daemon_stopped():
            send([managed], signal.SIGSTOP)
            for number in range(rounds):
                for arm in random.Random(number).sample(list(arms), len(arms)):
                    send(arms[arm], signal.SIGCONT)
                    with scene.daemon_running() if arm == "colod" else nullcontext():
                        time.sleep(1)
                        found[arm].append(iops(_TURN_SECONDS))
                    send(arms[arm], signal.SIGSTOP)
        tails = {arm: list(map(turns.p99, scene.latencies([span for span, _ in found[arm]]))) for arm in arms}
        holds = [f"{hold['resource']}, to {hold['kept_percent']:g}%" for hold in scene.holds()]
        for event in scene.colod.events("latency"):
            print(event["message"])
    batch = {arm: statistics.fmean(rate for _, rate in found[arm]) - load.rate for arm in arms}
    return {"tails": tails, "share": batch["colod"] / batch["cpu.idle"], "holds": holds}


def main(kind: str, learn: str, rounds: str) -> None:
    disk.sh("ip link set lo up")
    fast = kind == "fast"
    with disk.prepared(_NULL, "rmmod null_blk") if fast else spare_drive_held(iops=500):
        result = measure(Path("/dev/nullb0") if fast else GUESTS["v2"].spare_drive, float(learn), int(rounds))
    OUTPUT.mkdir()
    (OUTPUT / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
