"""Times a Spark application on two nodes, with colod and with fixed sizes, while one node's service gets busy."""

import argparse
import os
import signal
import statistics

from bench.spark.rounds import measure
from tests.support import kernel


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench spark", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if os.geteuid() != 0 or options.rounds < 1 or kernel.V2 or len(os.sched_getaffinity(0)) < 2:
        parser.error("it needs root, two CPUs, cgroup v1's cpu controller for YARN, and at least one round")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
    rounds = [(measure(False), measure(True)) for _ in range(options.rounds)]
    print(
        "| Nodes | Median seconds | Least | Most | Executors preempted in each round |\n|---|---|---|---|---|"
    )
    for name, results in zip(("Fixed sizes", "With colod"), zip(*rounds, strict=True), strict=True):
        times, moved = zip(*results, strict=True)
        figures = (f"{figure(times):.0f}" for figure in (statistics.median, min, max))
        print(f"| {name} | {' | '.join(figures)} | {', '.join(map(str, moved))} |")


if __name__ == "__main__":
    main()
