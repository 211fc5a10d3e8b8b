"""Runs compressed days under each arm, in a guest and on this machine, and compares them."""

import argparse
import json
import os
from pathlib import Path

from bench.day import plot, report, runs
from bench.day.shape import DAY_SECONDS, HOSTS, JUDGED_DAYS

FORMAT_VERSION = 2
_SHORTEST_SECONDS = 24


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench day", description=__doc__)
    parser.add_argument("--places", nargs="+", choices=HOSTS, default=list(HOSTS))
    parser.add_argument("--days", nargs="+", type=int, default=JUDGED_DAYS, help="each number is another day")
    parser.add_argument(
        "--arms", nargs="+", default=runs.JUDGED_ARMS, help=f"of {', '.join(runs.ARMS)}; or static:KEY=N,..."
    )
    parser.add_argument("--seconds", type=int, default=DAY_SECONDS, help="of a day; default: %(default)s")
    parser.add_argument("--results", type=Path, default=Path("build/bench/day"))
    parser.add_argument("--resume", action="store_true", help="keep the days that are stored there")
    options = parser.parse_args()
    if options.seconds < _SHORTEST_SECONDS:
        parser.error(f"a day needs at least {_SHORTEST_SECONDS} seconds")
    if os.geteuid() != 0:
        parser.error("it needs root")
    try:
        for arm in options.arms:
            runs.settings(options.places[0], arm)
    except ValueError as error:
        parser.error(str(error))
    options.results.mkdir(parents=True, exist_ok=True)
    common = {"version": FORMAT_VERSION, "seconds": options.seconds}
    for place in options.places:
        with (options.results / f"{place}.jsonl").open(
            "a+" if options.resume else "w+", buffering=1
        ) as stored:
            stored.seek(0)
            days = [found for found in map(json.loads, stored) if found.items() >= common.items()]
            for number in options.days:
                arms = [arm for arm in options.arms if not report.under(arm, {"day": number}, days)]
                for day in runs.measure(place, number, arms, options.seconds):
                    days.append(common | day)
                    print(json.dumps(days[-1]), file=stored)
                plot.draw([d for d in days if d["day"] == number], options.results / f"{place}-{number}.png")
        print(f"\n## {place}\n\n{report.table(days)}")


if __name__ == "__main__":
    main()
