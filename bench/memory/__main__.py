"""Runs the memory benchmark in the guests, stores each result as it comes, and reports on all that is stored."""

import argparse
import json
from fnmatch import fnmatch
from pathlib import Path

from bench.memory import report
from bench.memory.runs import SECONDS, TRIALS, runs

RESULTS = Path(__file__).parents[2] / "build" / "bench" / "memory"


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench memory", description=__doc__)
    parser.add_argument(
        "only", nargs="*", help="runs whose names start so, such as survive or 'survive-*-colod'"
    )
    parser.add_argument(
        "--trials", type=int, default=TRIALS, help="of each survive run; default: %(default)s"
    )
    parser.add_argument(
        "--seconds", type=int, default=SECONDS, help="of each throughput run; default: %(default)s"
    )
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="DIR")
    parser.add_argument("--report", action="store_true", help="run nothing, and report on what is stored")
    options = parser.parse_args()
    every = list(runs(options.trials, options.seconds))
    chosen = [
        each for each in every if any(fnmatch(each.name, f"{start}*") for start in options.only or [""])
    ]
    if not chosen:
        parser.error(f"the runs are {', '.join(each.name for each in every)}")
    options.results.mkdir(parents=True, exist_ok=True)
    for each in () if options.report else chosen:
        print(f"running {each.name}", flush=True)
        stored = json.dumps({"version": 1, "results": each.measure()})
        (options.results / f"{each.name}.json").write_text(stored)
    stored = {e.name: options.results / f"{e.name}.json" for e in every}
    results = {
        name: json.loads(file.read_text())["results"] for name, file in stored.items() if file.exists()
    }
    print(report.tables(results))
    for plot in report.plots(results, options.results):
        print(f"wrote {plot}")


if __name__ == "__main__":
    main()
