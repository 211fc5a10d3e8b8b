"""Measures a service in a guest under colod's defaults, and with one setting of [tuning] more."""

import argparse
import json
from statistics import median

from bench.tables import markdown
from tests.lab.command import run

PARTS = {"watermark": ["v2"], "dirty": ["v2", "v1"], "depth": ["v2", "v1"]}


def _spread(values: list[float]) -> str:
    return f"{median(values):.4g} ({min(values):.4g}-{max(values):.4g})"


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench tuning", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    for part, guest in [(each, guest) for each in options.parts or PARTS for guest in PARTS[each]]:
        output: list[str] = []
        if run(guest, ["python", "-m", "bench.tuning.guest", part, str(options.rounds)], show=output.append):
            raise SystemExit("".join(output))
        results = [json.loads(line) for line in "".join(output).splitlines() if line.startswith("{")]
        names = [name for name in results[0] if name != "arm"]
        rows = [
            [arm, *(_spread([each[name] for each in results if each["arm"] == arm]) for name in names)]
            for arm in ("default", "tuned")
        ]
        print(f"\n## {part}, {guest}\n\n{markdown([['arm', *names], *rows])}", flush=True)


if __name__ == "__main__":
    main()
