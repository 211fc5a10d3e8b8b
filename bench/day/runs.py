"""Runs a day under an arm, in a guest or on this machine."""

import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path

from bench.day import native
from bench.day.day import PROGRAMS
from bench.day.guest import OUTPUT
from bench.day.report import Day
from bench.day.shape import GUEST_MEMORY_MIB
from bench.day.static import SETUPS, Static
from tests.lab.command import run

JUDGED_ARMS = ("alone", "static", "colod")
ARMS = (*JUDGED_ARMS, "unmanaged")


def settings(place: str, arm: str) -> Static | None:
    """An arm such as `static:read_iops=300,io_cost=90` changes those settings."""
    name, _, changes = arm.partition(":")
    if name not in ARMS or (changes and name != "static"):
        raise ValueError(f"there is no arm {arm}")
    pairs = dict(change.partition("=")[::2] for change in changes.split(",") if change)
    if unknown := set(pairs) - {field.name for field in fields(Static)}:
        raise ValueError(f"{arm}: there is no setting {min(unknown)}")
    return (
        replace(SETUPS[place], **{key: int(text) for key, text in pairs.items()})
        if name == "static"
        else None
    )


def _compile() -> None:
    PROGRAMS.mkdir(parents=True, exist_ok=True)
    for source in Path(__file__).parent.glob("*.c"):
        command = ["gcc", "-std=gnu23", "-O2", "-static", "-o", PROGRAMS / source.stem, source, "-lm"]
        subprocess.run(command, check=True)


def _in_guest(arm: str, static: Static | None, number: int, seconds: int) -> Day:
    command = [
        "python",
        "-m",
        "bench.day.guest",
        arm,
        json.dumps(static and asdict(static)),
        str(number),
        str(seconds),
    ]
    with tempfile.TemporaryDirectory() as folder:
        if run(
            "v2", command, memory_mib=GUEST_MEMORY_MIB, fetch={str(OUTPUT): folder}, timeout=seconds + 300
        ):
            sys.exit(f"the day failed under {arm}")
        return json.loads(Path(folder, "day.json").read_text())


def measure(place: str, number: int, arms: Sequence[str], seconds: int) -> Iterator[Day]:
    """The arms take their turns in shuffled order."""
    _compile()
    live = _in_guest if place == "guest" else native.run
    for arm in random.Random(f"{place} {number}").sample(list(arms), len(arms)):
        print(f"{place}, day {number}, {arm}", file=sys.stderr, flush=True)
        yield {"day": number, "arm": arm, "seconds": seconds} | live(
            arm, settings(place, arm), number, seconds
        )
