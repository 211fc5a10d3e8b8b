"""A host's worth of groups and processes, of which some are busy."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from tests.support.colod import SPIN, Colod, steady
from tests.support.soak import own_services
from tests.support.waiting import until

PRIORITIES = ("batch", "mid", "batch", "free")
SERVICE_SHARE = 0.01  # of a CPU, for each busy service
UNCLAIMED_SHARE = 0.2
PATIENCE = 60.0


@dataclass(frozen=True)
class Scene:
    """Services and BE groups alternate. One in five of each is busy, and another is filled by a rule."""

    groups: int
    processes: int
    busy: bool = True

    def config(self, colod: Colod) -> str:
        lines = []
        for number in range(self.groups):
            lines += [f"[groups.g{number}]", f'qos = "{"BE" if number % 2 else "LS"}"']
            if number % 2:
                lines.append(f'priority = "{PRIORITIES[number // 2 % len(PRIORITIES)]}"')
            if _is_matched(number):
                lines.append(f'match = [{{ exe = "{_program(colod, number)}", user = "root" }}]')
                lines.append(f"take_from = {json.dumps(own_services())}")
        return "\n".join(lines) + "\n"

    def fill(self, colod: Colod) -> None:
        """Nothing spins until all have forked: a starved job in `fork` holds a lock that every move needs."""
        each = round(self.processes * (1 - UNCLAIMED_SHARE)) // self.groups
        families = [(colod.spawn(_family("sh", rest := self.processes - each * self.groups)), rest)]
        gate, opener = os.pipe()
        for number in range(self.groups):
            size = each
            if self.busy and number % 10 < 2:
                command = SPIN if number % 2 else steady(SERVICE_SHARE)
                colod.run(f"g{number}", ["sh", "-c", 'read _; exec "$@"', "sh", *command], stdin=gate)
                size -= 1
            if _is_matched(number):
                shell = shutil.copy("/bin/sh", _program(colod, number))
                families.append((colod.spawn(_family(shell, size)), size))
            else:
                families.append((colod.run(f"g{number}", _family("sh", size)), size))
        for parent, size in families:
            children = Path(f"/proc/{parent.pid}/task/{parent.pid}/children")
            until(lambda file=children, size=size: len(file.read_text().split()) == size - 1, PATIENCE)
        until(lambda: all(group["job_count"] for group in colod.get("groups")["groups"]), PATIENCE, every=1)
        os.close(gate)
        os.close(opener)


def _is_matched(number: int) -> bool:
    return number % 10 in (2, 3)


def _program(colod: Colod, number: int) -> str:
    """Only the benchmark starts it, so the rule can catch nobody else's process."""
    return os.path.join(colod.folder, f"program-{number}")


def _family(shell: str, size: int) -> list[str]:
    return [shell, "-c", f"i=1; while [ $i -lt {size} ]; do sleep 100000 & i=$((i + 1)); done; wait"]


SCENES = {"small": Scene(50, 1000), "large": Scene(500, 10_000)}
