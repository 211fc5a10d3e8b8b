"""Runs a compressed day under each arm, in a guest and on this machine, and compares them."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from bench.day import native, plot, report
from bench.day.day import PROGRAMS
from bench.day.guest import OUTPUT
from bench.day.shape import GUEST_MEMORY_MIB, HOSTS
from bench.day.static import SETUPS, Static
from tests.lab.command import run

FORMAT_VERSION = 1
ARMS = ("alone", "unmanaged", *SETUPS["guest"], "colod")
SECONDS = {"guest": 72, "native": 24}


def _static(place: str, arm: str) -> Static | None:
    """An arm such as `static:read_iops=300,memory_slots=8` changes those settings."""
    name, _, changes = arm.partition(":")
    if name not in ARMS or (changes and name not in SETUPS[place]):
        raise ValueError(f"there is no arm {arm}")
    pairs = dict(change.partition("=")[::2] for change in changes.split(",") if change)
    if unknown := set(pairs) - {field.name for field in fields(Static)}:
        raise ValueError(f"{arm}: there is no setting {min(unknown)}")
    setup = SETUPS[place].get(name)
    return setup and replace(setup, **{key: int(value) for key, value in pairs.items()})


def _compile() -> None:
    PROGRAMS.mkdir(parents=True, exist_ok=True)
    for source in Path(__file__).parent.glob("*.c"):
        subprocess.run(["gcc", "-O2", "-static", "-o", PROGRAMS / source.stem, source, "-lm"], check=True)


def _in_guest(arm: str, static: Static | None, seconds: int, seed: int) -> dict[str, Any]:
    settings = json.dumps(static and asdict(static))
    command = ["python", "-m", "bench.day.guest", arm, settings, str(seconds), str(seed)]
    with tempfile.TemporaryDirectory() as folder:
        if run(
            "v2", command, memory_mib=GUEST_MEMORY_MIB, fetch={str(OUTPUT): folder}, timeout=seconds + 300
        ):
            sys.exit(f"the day failed under {arm}")
        return json.loads(Path(folder, "day.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench day", description=__doc__)
    parser.add_argument("--places", nargs="+", choices=HOSTS, default=list(HOSTS))
    parser.add_argument("--arms", nargs="+", default=ARMS, help=f"of {', '.join(ARMS)}; or static:KEY=N,...")
    parser.add_argument("--rounds", type=int, default=3, help="0 only reports")
    parser.add_argument("--seconds", type=int, help=f"the length of a day; by default {SECONDS}")
    parser.add_argument("--results", type=Path, default=Path("build/bench/day"))
    parser.add_argument("--resume", action="store_true", help="keep the days that are stored there")
    options = parser.parse_args()
    if options.seconds is not None and options.seconds < 12:
        parser.error("a day needs at least 12 seconds")
    if options.rounds and os.geteuid() != 0:
        parser.error("it needs root")
    try:
        setups = {(place, arm): _static(place, arm) for place in options.places for arm in options.arms}
    except ValueError as error:
        parser.error(str(error))
    options.results.mkdir(parents=True, exist_ok=True)
    if options.rounds:
        _compile()
    for place in options.places:
        common = {"version": FORMAT_VERSION, "seconds": options.seconds or SECONDS[place]}
        file = options.results / f"{place}.jsonl"
        with file.open("a+" if options.resume or not options.rounds else "w+", buffering=1) as stored:
            stored.seek(0)
            days = [found for found in map(json.loads, stored) if found.items() >= common.items()]
            for number in range(options.rounds):
                turn = number % len(options.arms)
                for arm in (*options.arms[turn:], *options.arms[:turn]):
                    if not any((day["arm"], day["round"]) == (arm, number) for day in days):
                        print(f"{place}, round {number + 1}, {arm}", file=sys.stderr, flush=True)
                        live = _in_guest if place == "guest" else native.run
                        result = live(arm, setups[place, arm], common["seconds"], number)
                        days.append(common | {"arm": arm, "round": number} | result)
                        print(json.dumps(days[-1]), file=stored)
        if days:
            print(f"\n## {place}\n\n{report.tables(days)}")
            plot.draw(days, options.results / f"benchmark-day-{place}.png")


if __name__ == "__main__":
    main()
