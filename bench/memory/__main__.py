"""Runs the memory benchmark in the guests, stores each result as it comes, and reports on all that is stored."""

import argparse
import json
from collections.abc import Iterator
from fnmatch import fnmatch
from itertools import product
from pathlib import Path
from typing import NamedTuple

from bench.memory import report
from bench.memory.rig import MARK
from tests.lab import LabError
from tests.lab.command import run

RESULTS = Path(__file__).parents[2] / "build" / "bench" / "memory"
GUESTS = ("v2", "v1")
SMALL_GUEST_MIB, LARGE_GUEST_MIB = 512, 2048


class Run(NamedTuple):
    part: str
    guest: str
    arm: tuple[str, ...] = ()
    length: tuple[str, ...] = ()
    memory_mib: int | None = None

    @property
    def name(self) -> str:
        return "-".join((self.part, self.guest, *self.arm))


def runs(trials: int, seconds: int) -> Iterator[Run]:
    for guest, arm, swap in product(GUESTS, ("colod", "unmanaged"), ("noswap", "swap")):
        yield Run("survive", guest, (arm, swap), (str(trials),), SMALL_GUEST_MIB)
    for guest, arm in product(GUESTS, ("alone", "colod", "unmanaged")):
        yield Run("throughput", guest, (arm,), (str(seconds),))
    for length, arm in product(("20", "60"), ("5", "12", "plain", "memory")):
        yield Run("twelve", "v2", (length, arm), (), LARGE_GUEST_MIB)
    for arm in ("alone", "colod", "unmanaged"):
        yield Run("squeeze", "v2", (arm, "swap"), ("60", "1"), LARGE_GUEST_MIB)
    for arm in ("colod", "unmanaged"):
        yield Run("squeeze", "v2", (arm, "noswap"), ("2", str(trials)))
        yield Run("neighbour", "v2", (arm,))
    yield from (Run("reach", guest) for guest in GUESTS)
    yield from (Run("trace", "v2", (strategy,)) for strategy in ("fssr", "dynlevel", "none"))


def measure(each: Run, folder: Path) -> None:
    """Stores every trial as it ends, so that a run that is cut short keeps those that it has."""
    output: list[str] = []

    def store(text: str) -> None:
        output.append(text)
        lines = "".join(output).split("\n")[:-1]
        if results := [json.loads(line.removeprefix(MARK)) for line in lines if line.startswith(MARK)]:
            (folder / f"{each.name}.json").write_text(json.dumps({"version": 1, "results": results}))

    command = ["python", "-m", f"bench.memory.{each.part}", *each.arm, *each.length]
    limit = 600 + 30 * sum(map(int, each.length))
    if status := run(each.guest, command, memory_mib=each.memory_mib, timeout=limit, show=store):
        raise LabError(f"{each.name} ended with status {status}:\n{''.join(output)}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench memory", description=__doc__)
    parser.add_argument(
        "only", nargs="*", help="runs whose names start so, such as survive or 'survive-*-colod'"
    )
    parser.add_argument("--trials", type=int, default=20, help="of each survive run; default: %(default)s")
    parser.add_argument(
        "--seconds", type=int, default=300, help="of each throughput run; default: %(default)s"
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
        measure(each, options.results)
    stored = {e.name: options.results / f"{e.name}.json" for e in every}
    results = {
        name: json.loads(file.read_text())["results"] for name, file in stored.items() if file.exists()
    }
    print(report.tables(results))
    for plot in report.plots(results, options.results):
        print(f"wrote {plot}")


if __name__ == "__main__":
    main()
