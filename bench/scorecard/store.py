"""Each part's newest result. It is kept in the repository, so that a run can be taken up on any checkout."""

import hashlib
import json
import os
import platform
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

FORMAT_VERSION = 1
ROOT = Path(__file__).parents[2]
FOLDER = Path(__file__).with_name("results")


class Stored(NamedTuple):
    code: str
    commit: str
    date: str
    machine: str
    result: Any


def code_digest(benches: Iterable[str]) -> str:
    """Of the daemon's source, its unit, and these benchmarks."""
    folders = [ROOT / "colod", *(ROOT / "bench" / name for name in benches)]
    files = sorted(
        file for folder in folders for kind in ("*.py", "*.c", "*.h") for file in folder.rglob(kind)
    )
    texts = map(Path.read_bytes, [*files, ROOT / "systemd/colod.service"])
    return hashlib.sha256(b"\0".join(texts)).hexdigest()[:16]


def _machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(
        (line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine()
    )
    return f"{os.cpu_count()} CPUs ({model}), Linux {'.'.join(platform.release().split('.')[:2])}"


def stamp(code: str) -> Stored:
    """What a part that starts now runs on."""
    commit = subprocess.run(
        ["git", "-C", ROOT, "rev-parse", "--short", "HEAD"], capture_output=True, text=True
    )
    return Stored(code, commit.stdout.strip(), time.strftime("%F"), _machine(), None)


def load(folder: Path) -> dict[str, Stored]:
    """A result in another format counts as not measured."""
    found = {file.stem: json.loads(file.read_text()) for file in folder.glob("*.json")}
    return {name: Stored(**each) for name, each in found.items() if each.pop("version") == FORMAT_VERSION}


def save(folder: Path, part: str, stored: Stored) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    text = json.dumps({"version": FORMAT_VERSION} | stored._asdict(), separators=(",", ":"))
    (folder / f"{part}.json").write_text(text + "\n")
