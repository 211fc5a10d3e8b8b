"""Twelve jobs of 300 MB are started at once, and each lasts some seconds. How many finish, and when?"""

import shlex
import subprocess
import sys
import time
from pathlib import Path

from bench.memory.rig import daemon
from bench.results import emit
from tests.support.memory import scripted, touch_all

JOBS, MIB = 12, 286


def trial(seconds: str, arm: str) -> None:
    """`arm` is a number for xargs alone, "plain", or "memory" for that flag."""
    with daemon(not arm.isdigit(), cpu="") as colod:
        flags = ["--memory", "300MB"] * (arm != "plain")
        prefix = [] if arm.isdigit() else colod.ctl_command("run", "--group", "etl", *flags, "--")
        # xargs would give up at the first job that is killed.
        job = shlex.join([*prefix, *scripted(f"hold:{MIB}", f"sleep:{seconds}")]) + " && echo done; true"
        command = ["xargs", "-n1", f"-P{arm if arm.isdigit() else JOBS}", "sh", "-c", job]
        began = time.monotonic()
        said = subprocess.run(command, input="x\n" * JOBS, capture_output=True, text=True).stdout
        emit(arm=arm, finished=said.count("done"), seconds=round(time.monotonic() - began, 1))


def main(seconds: str, *arms: str) -> None:
    Path("/proc/self/oom_score_adj").write_text("0")
    touch_all()
    for arm in arms:
        trial(seconds, arm)


if __name__ == "__main__":
    main(*sys.argv[1:])
