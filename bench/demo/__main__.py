"""Measures a service alone, beside batch jobs under `cpu.idle`, and beside the same jobs under colod."""

import argparse
import os
import signal
import statistics
import sys
import time

from bench.latency import programs, turns
from bench.latency.rig import CPUS, Load, rig

JOBS = ("gzip", "stream") * CPUS


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--rounds", type=int, default=13)
    parser.add_argument("--seconds", type=float, default=0.85, help="of measuring, in each turn")
    parser.add_argument(
        "--learn", type=float, default=40, help="colod's seconds with the jobs before the turns"
    )
    options = parser.parse_args()
    if os.geteuid() != 0:
        sys.exit("The demo makes cgroups, so it needs root.")
    for sign in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(sign, lambda *_: sys.exit("interrupted"))
    programs.build()
    print("A service looks things up in a 4 MiB table, 1,000 times a second.")
    print(f"Batch work is {CPUS} gzip jobs, and {CPUS} that stream through memory and flood the cache.")
    with rig() as scene:
        scene.serve(programs.SERVERS["table"], Load())
        managed = scene.managed(JOBS)
        print(f"\ncolod is told nothing about them, and gets {options.learn:g} s:", flush=True)
        time.sleep(options.learn)
        for event in scene.colod.events("latency.hold") or [
            {"message": "it has found no job that needs holding"}
        ]:
            print(f"  {event['message']}")
        print(f"\nThe setups now take {options.rounds} shuffled turns each.\n", flush=True)
        found = turns.compare(scene, managed, JOBS, options.rounds, options.seconds, ())
        print(f"{'':<10}{'mean':>10}{'p99':>10}   {'p99, times alone':<22}{'batch work':>10}")
        for arm in ("alone", "cpu.idle", "colod"):
            mean, p99, share = map(statistics.median, zip(*found[arm], strict=True))
            ratio = str(turns.ratio(found, arm, "alone", "p99")) * (arm != "alone")
            print(f"{arm:<10}{mean:>7.0f} us{p99:>7.0f} us   {ratio:<22}{share:>4.0%} of the spare CPU")
        print(
            f"\nUnder colod, the p99 is {turns.ratio(found, 'colod', 'cpu.idle', 'p99')} times that under cpu.idle."
        )
        print("\n$ colodctl impact", scene.colod.ctl("impact").stdout, sep="\n", end="")


if __name__ == "__main__":
    main()
