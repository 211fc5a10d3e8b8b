"""In a guest: a service that reads a disk, beside a deep reader. `python -m bench.latency.guest DISK LEARN ROUNDS`"""

import json
import signal
import statistics
import sys
import time
from collections import defaultdict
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
    """The controls come before and after colod's turns, since its disk loop would take their reads for a service's."""
    found: dict[str, list[tuple[Span, float]]] = defaultdict(list)

    def turn(arm: str) -> None:
        before, span = disk.device_stat(drive)[0], scene.measure(_TURN_SECONDS)
        found[arm].append((span, (disk.device_stat(drive)[0] - before) / (span.end - span.start)))

    def controls() -> None:
        with scene.daemon_stopped():
            for _ in range(rounds // 2):
                for arm, sign in (("cpu.idle", signal.SIGCONT), ("alone", signal.SIGSTOP)):
                    send([copy], sign)
                    time.sleep(1)
                    turn(arm)

    with rig(_CONFIG, "") as scene:
        scene.serve(table("disk", drive, 1), load := Load(100))
        reader = disk.random_reads(drive, 32)
        copy = scene.colod.spawn(scene.static.command(reader))
        time.sleep(3)
        controls()
        managed = scene.colod.run("batch", reader)
        time.sleep(learn)
        for _ in range(rounds):
            turn("colod")
            turn("colod")
        holds = [f"{hold['resource']}, to {hold['kept_percent']:g}%" for hold in scene.holds()]
        with scene.daemon_stopped():
            for _ in range(rounds // 2):
                turn("limits only")
        scene.colod.end(managed)
        controls()
        took = {arm: scene.latencies([span for span, _ in each]) for arm, each in found.items()}
    batch = {arm: statistics.fmean(rate for _, rate in found[arm]) - load.rate for arm in found}
    return {
        "tails": {arm: list(map(turns.p99, each)) for arm, each in took.items()},
        "means": {arm: statistics.median(map(statistics.fmean, each)) for arm, each in took.items()},
        "share": batch["colod"] / batch["cpu.idle"],
        "holds": holds,
    }


def main(kind: str, learn: str, rounds: str) -> None:
    disk.sh("ip link set lo up")
    fast = kind == "fast"
    with disk.prepared(_NULL, "rmmod null_blk") if fast else spare_drive_held(iops=500):
        result = measure(Path("/dev/nullb0") if fast else GUESTS["v2"].spare_drive, float(learn), int(rounds))
    OUTPUT.mkdir()
    (OUTPUT / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
