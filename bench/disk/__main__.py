"""Runs the disk benchmark's parts in guests, and prints their tables."""

import argparse
import json
import sys
from pathlib import Path

from bench.disk import report
from tests.lab.command import run

# Each part's guests, its rounds, and its table.
PARTS = {
    "reads": (["v2"], 3, report.comparison),
    "writes": (["v2"], 3, report.comparison),
    "timeline": (["v2"], 1, report.timeline),
    "limits": (["v2", "v1"], 1, report.limits),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench disk", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--rounds", type=int, help="of reads and of writes")
    parser.add_argument("--results", type=Path, default=Path("build/bench/disk"), help="where output is kept")
    parser.add_argument("--report", action="store_true", help="only print the tables of the last run")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    options.results.mkdir(parents=True, exist_ok=True)
    for part in options.parts or PARTS:
        (guests, rounds, table), file = PARTS[part], options.results / f"{part}.log"
        if not options.report:
            with file.open("w", buffering=1) as log:
                command = ["python", "-m", "bench.disk.guest", part, str(options.rounds or rounds)]
                if any(run(guest, command, show=log.write) for guest in guests):
                    return _fail(f"{part} failed; see {file}")
        elif not file.exists():
            return _fail(f"{part} has not been run: there is no {file}")
        results = [json.loads(line) for line in file.read_text().splitlines() if line.startswith("{")]
        print(f"\n## {part}\n", *table(results), sep="\n")
        if part == "timeline":
            report.plot(results[-1], options.results / "disk.png")
    return 0


def _fail(message: str) -> int:
    print(message, file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
