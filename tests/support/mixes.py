"""Seeded mixes of batch jobs that compete for memory, run with and without colod. For guests only."""

import random
import shutil
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from tests.lab.guests import current
from tests.support import memory
from tests.support.colod import Colod
from tests.support.memory import Hog, scripted

CONFIG = '[io]\nenabled = false\n[net]\nenabled = false\n[groups.etl]\nqos = "BE"\n'
SERVICE = '[groups.web]\nqos = "LS"\n'
TMPFS = Path("/dev/shm/mix")
SWAP_MIB = 256
LONGEST_SECONDS = 480
LEAK = "leaking"


class Mix(NamedTuple):
    jobs: list[tuple[float, str, list[str]]]  # when each starts, its kind and its steps
    service: tuple[int, float, int] | None  # its MiB at first, and when it grows to how many
    swap: bool


def mix(seed):
    """Sizes are for a host with about 700 MiB available, which the jobs together may or may not outgrow."""
    pick = random.Random(seed)

    def steps(kind, number):
        size, seconds, rate = pick.randrange(60, 300), pick.randrange(2, 7), pick.choice((40, 100, 400))
        rest = pick.choice((f"sleep:{seconds}", f"work:{seconds / 2}"))
        return {
            "steady": [f"hold:{size}", f"sleep:{seconds}", rest],
            "growing": [f"hold:{size + 80}:{rate + 20}", rest],
            LEAK: [f"hold:100000:{rate + 40}"],
            "spiky": ["hold:30", *[f"hold:{size}:400", "sleep:1", "hold:30", "sleep:1"] * 3],
            "forking": [f"fork:6:{pick.choice((2, 3))}:{size // 2}:2"],
            "tmpfs": [f"fill:{TMPFS}/{number}:{size // 3}", f"hold:{size // 2}", rest],
        }[kind]

    kinds = pick.choices(
        ("steady", "growing", "spiky", "forking", "tmpfs"), (3, 3, 2, 2, 1), k=pick.randrange(3, 6)
    )
    kinds += [LEAK] * (pick.random() < 0.3)
    jobs = sorted((round(pick.uniform(0, 4), 1), kind, steps(kind, n)) for n, kind in enumerate(kinds))
    first = pick.randrange(40, 200)
    service = first, round(pick.uniform(2, 7), 1), first + pick.choice((0, 150, 300))
    return Mix(jobs, service if pick.random() < 0.6 else None, pick.random() < 0.4)


def run(chosen, managed):
    """Returns whether the service lived, and for each job its status and the service that colod says it went for."""
    with ExitStack() as stack:
        if chosen.swap:
            stack.enter_context(memory.swap(current().spare_drive, SWAP_MIB))
        TMPFS.mkdir()
        stack.callback(shutil.rmtree, TMPFS)
        score = Path(
            "/proc/self/oom_score_adj"
        )  # the kernel must be free to choose, whatever was passed down
        stack.callback(score.write_text, score.read_text())
        score.write_text("0")
        colod = Colod()
        stack.callback(colod.close)
        if managed:
            colod.start(CONFIG + SERVICE * bool(chosen.service))
        else:
            # It holds as much as colod does, so that the jobs have the same room either way.
            Hog.start(colod).do("hold", 44)
        return _play(chosen, colod, managed)


def _play(chosen, colod, managed):
    def start(command):
        quiet = {"stderr": subprocess.DEVNULL}
        return colod.run("etl", command, **quiet) if managed else colod.spawn(command, **quiet)

    service, cues, jobs = None, [(at, steps) for at, _, steps in chosen.jobs], []
    if chosen.service:
        service = Hog.start(colod, "web" if managed else None).do("hold", chosen.service[0])
        cues.append((chosen.service[1], None))
    began = time.monotonic()
    for at, steps in sorted(cues, key=lambda cue: cue[0]):
        time.sleep(max(0.0, began + at - time.monotonic()))
        if steps:
            jobs.append(start(scripted(*steps)))
        elif service.alive:
            service.tell("hold", chosen.service[2], 200)
    for job in jobs:
        with suppress(subprocess.TimeoutExpired):
            job.wait(max(0.0, began + LONGEST_SECONDS - time.monotonic()))
    seconds, events = time.monotonic() - began, []
    if managed and any(job.poll() for job in jobs):
        time.sleep(1)
        events = [e for e in colod.events() if e["kind"] in ("evict.start", "job.oom", "memory.cap")]
    own = ([e["data"].get("service") for e in events if f"-{job.pid}-" in e["data"]["job"]] for job in jobs)
    return {
        "service": service and service.alive,
        "statuses": [job.poll() for job in jobs],
        "saved": [next(filter(None, services), None) for services in own],
        "seconds": round(seconds, 1),
        "events": [event["message"] for event in events],
    }


def faults(chosen, control, managed):
    """What colod did worse than it may."""
    found = ["the service was lost"] if managed["service"] is False else []
    outcomes = zip(chosen.jobs, control["statuses"], managed["statuses"], managed["saved"], strict=True)
    for number, ((_, kind, _), without, status, saved) in enumerate(outcomes):
        if status is None:
            found.append(f"job {number} ({kind}) never ended")
        elif without == 0 and status != 0 and not saved:
            found.append(f"job {number} ({kind}) was lost for no service")
    return found
