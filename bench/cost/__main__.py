"""scripts/bench cost: the daemon's own CPU and memory, and whether they level off under churn."""

import argparse
import os
import signal
import sys

from bench.cost import native, ticks
from bench.cost.scene import SCENES
from bench.results import from_guest
from bench.tables import of_results
from tests.support import large_host

PARTS = (*SCENES, "ticks", "soak", "guest", "units", "size")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench cost", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--seconds", type=int, default=60, help="of each measurement; a rescan comes every 30"
    )
    parser.add_argument("--soak-seconds", type=int, default=1200)
    options = parser.parse_args()
    if min(options.seconds, options.soak_seconds) < 1:
        parser.error("a number of seconds must be above 0")
    if os.geteuid() != 0:
        sys.exit("The benchmark makes cgroups, so it needs root.")
    for sign in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(sign, lambda *_: sys.exit("interrupted"))
    for part in options.parts:
        if part in SCENES:
            print(of_results([native.steady(SCENES[part], options.seconds)]), end="\n\n", flush=True)
        elif part == "ticks":
            print(of_results(ticks.measure(options.seconds)), end="\n\n", flush=True)
        elif part == "size":
            for share in (1 / 8, 1 / 4, 1 / 2, 1):
                print(f"{share * 256:.0f} CPUs: {large_host.run(share)}", flush=True)
        elif part == "soak":
            native.churn(options.soak_seconds)
        else:
            found = from_guest("v2", f"bench.cost.{part}", str(options.seconds))
            print(of_results(found), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
