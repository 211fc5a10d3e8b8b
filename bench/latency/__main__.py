"""Measures the slowdown budget. docs/benchmarks.md has the method."""

import argparse
import os
import signal
import sys

from bench.latency import parts, programs
from bench.tables import markdown

PARTS = {
    part.__name__: part
    for part in (
        parts.mixed,
        parts.harmless,
        parts.blame,
        parts.bursts,
        parts.accuracy,
        parts.cost,
        parts.disks,
    )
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
