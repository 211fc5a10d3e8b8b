"""What the daemon's bursts of CPU do to a service's tail. One Redis runs throughout, and the setups take turns."""

import bisect
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import time
from contextlib import closing

from bench.cpu.loads import LOADS
from bench.cpu.trial import percentile
from bench.results import Result
from tests.support.colod import CPU_ONLY, Colod
from tests.support.feedback_cases import following_probes

STOPPED, RUNNING = ARMS = "stopped, probes attached", "running"
TURN_SECONDS, GAP_SECONDS = 0.4, 0.03


def measure(seconds: int) -> list[Result]:
    turns = []
    with closing(Colod(forced=CPU_ONLY)) as colod:
        colod.start('[groups.service]\nqos = "LS"\n[groups.batch]\nqos = "BE"\n')
        argv = [sys.executable, "-m", "bench.cpu.service", "redis", "0", str(seconds + 3), "1"]
        service = colod.run("service", argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        if service.stdout.readline() != "ready\n":
            raise SystemExit("the service did not start")
        following_probes(colod)
        colod.run("batch", ["stress-ng", "--quiet", *LOADS["redis"].stressor, str(2 * os.cpu_count())])
        print(start := time.monotonic(), file=service.stdin, flush=True)
        time.sleep(1)
        while time.monotonic() < start + seconds or not turns:
            for arm in random.Random(len(turns)).sample(ARMS, len(ARMS)):
                colod.process.send_signal(signal.SIGSTOP if arm == STOPPED else signal.SIGCONT)
                time.sleep(GAP_SECONDS)
                turns.append((arm, time.monotonic() - start))
                time.sleep(TURN_SECONDS)
        timed = json.loads(service.communicate("report\n")[0])
    dues = [due for due, _ in timed]
    found = []
    for arm in ARMS:
        spans = (
            slice(*(bisect.bisect(dues, at + x) for x in (0, TURN_SECONDS))) for a, at in turns if a == arm
        )
        each = [[took * 1e3 for _, took in timed[span]] for span in spans]
        every = [took for turn in each for took in turn]
        usual = statistics.median(percentile(turn, 0.99) for turn in each if turn)
        tails = {"p99 ms, median turn": usual, "p99 ms": percentile(every, 0.99)}
        found.append({"daemon": arm, "p50 ms": percentile(every, 0.5)} | tails)
    return found
