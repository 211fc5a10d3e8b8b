"""What each seed of the campaign does."""

import random
from typing import NamedTuple

from tests.support.crash.tripwire import Trap

SEEDS = range(248)
WIDE = range(200, 248)  # with the probes, a container and a reserved core
SAMPLE = (0, 2, 3, 103, 106, 107)  # one of each phase, for the default run
# The kinds of each phase, with about how many side effects one has on v2 and on v1.
PHASES = {
    "start": {"start": (105, 120)},
    "reload": {"tighten": (20, 20), "release": (80, 80)},
    "cut": {"cpu": (2, 2), "memory": (2, 2), "disk": (2, 2), "net": (1, 1)},
    "eviction": {"job": (4, 4), "unit": (3, 3), "freeze": (3, 3)},
    "network": {"hook": (40, 50)},
    "restore": {"killed": (100, 100), "stopped": (100, 100), "frozen": (110, 110), "reloaded": (100, 100)},
}


class Plan(NamedTuple):
    kind: str
    trap: Trap
    recovery: str = "restore"  # or "start"
    meddling: tuple[str, int] | None = None  # what an administrator sets before the recovery
    wide: bool = False


def guest_of(seed):
    return "v2" if seed < 100 or seed in WIDE[: len(WIDE) // 2] else "v1"


def plan(seed):
    chance = random.Random(seed)
    turn, index = divmod(seed, len(PHASES))
    phase, kinds = list(PHASES.items())[index]
    kind, steps = list(kinds.items())[turn % len(kinds)]
    step = chance.randint(1, steps[guest_of(seed) == "v1"] * (2 if seed in WIDE and min(steps) > 50 else 1))
    delay = round(chance.uniform(0.001, 0.05), 3) if chance.random() < 0.3 else 0.0
    recovery = "start" if turn // len(kinds) % 3 == 1 else "restore"
    meddling = (chance.choice(("tasks", "weight", "disk")), 201 + seed) if chance.random() < 0.3 else None
    return Plan(
        kind, Trap(phase, step, delay, cut=kind if phase == "cut" else ""), recovery, meddling, seed in WIDE
    )
