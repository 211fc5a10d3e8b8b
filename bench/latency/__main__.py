"""Measures the slowdown budget. docs/benchmark-latency.md has the method."""

import argparse
import json
import os
import signal
import statistics
import sys
import tempfile
from pathlib import Path

from bench.latency import guest, parts, programs, turns
from bench.tables import markdown
from tests.lab.command import run


def disks(options: argparse.Namespace) -> parts.Rows:
    yield "Disk", "Arm", "Mean, x alone", "p99, x alone", "Of the spare requests", "Held"
    for kind, words in (("fast", "100 us a request"), ("slow", "500 requests a second")):
        command = [
            "python",
            "-m",
            "bench.latency.guest",
            kind,
            str(options.learn),
            str(options.rounds // 3),
        ]
        with tempfile.TemporaryDirectory() as folder:
            if run("v2", command, fetch={str(guest.OUTPUT): folder}, timeout=1800):
                sys.exit(f"the {kind} disk's run failed")
            found = json.loads(Path(folder, "result.json").read_text())
        alone, means = statistics.median(found["tails"]["alone"]), found["means"]
        for arm in ("cpu.idle", "colod", "limits only"):
            tail = turns.median([each / alone for each in found["tails"][arm]])
            work = (
                (f"{found['share']:.0%}", "; ".join(found["holds"]) or "none") if arm == "colod" else ("", "")
            )
            yield words, arm, f"{means[arm] / means['alone']:.2f}", tail, *work


PARTS = {
    part.__name__: part
    for part in (parts.mixed, parts.harmless, parts.blame, parts.bursts, parts.accuracy, parts.cost, disks)
}


def main() -> None:
    servers = [name for name in programs.SERVERS if name != "compute"]
    parser = argparse.ArgumentParser(prog="scripts/bench latency", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--servers", nargs="+", choices=servers, default=servers, help="for `mixed`")
    parser.add_argument("--rounds", type=int, default=21, help="of turns")
    parser.add_argument("--runs", type=int, default=10, help="for `blame` and `accuracy`")
    parser.add_argument(
        "--learn", type=float, default=40, help="colod's seconds with the jobs before it is measured"
    )
    parser.add_argument("--minutes", type=float, default=10, help="for `harmless`")
    options = parser.parse_args()
    if os.geteuid() != 0:
        sys.exit("The benchmark makes cgroups, so it needs root.")
    for sign in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(sign, lambda *_: sys.exit("interrupted"))
    programs.build()
    for name in options.parts:
        print(f"## {name}\n\n{markdown(PARTS[name](options))}\n", flush=True)


if __name__ == "__main__":
    main()
