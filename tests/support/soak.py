"""Churn for a running daemon: groups and jobs that come and go, and a storm of short processes."""

import json
import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from tests.support import kernel
from tests.support.colod import SLEEP
from tests.support.history import samples, scrape

_STORM = """
import os, sys, time
seconds, rate, *programs = sys.argv[1:]
began, running = time.monotonic(), []
for number in range(int(float(seconds) * int(rate))):
    time.sleep(max(0, began + number / int(rate) - time.monotonic()))
    running.append(os.posix_spawn(programs[number % len(programs)], ["sleep", "0.02"], {}))
    print(running[-1])
    while running and os.waitpid(running[0], os.WNOHANG)[0]:
        del running[0]
for pid in running:
    os.waitpid(pid, 0)
"""


def own_services():
    """The services that this process runs in, which a rule must name in `take_from` to get its children."""
    return sorted(set(re.findall(r"[^/]+\.service", Path("/proc/self/cgroup").read_text())))


class Churn:
    """Its one rule names a private copy of `sleep`, and so can catch nobody else's process."""

    def __init__(self, colod, width=4, more=""):
        self.rounds = 0
        self._colod, self._width, self._jobs = colod, width, []
        self._caught = shutil.copy(shutil.which("sleep"), colod.folder / "caught")
        self.lasting = (
            f'{more}[groups.web]\nqos = "LS"\n[groups.storm]\nqos = "BE"\n'
            f'match = [{{ exe = "{self._caught}" }}]\ntake_from = {json.dumps(own_services())}\n'
        )

    def turn(self):
        """Replaces the groups with new ones. Of the old jobs, half end first and half outlive their group."""
        names = [f"churn{self.rounds * self._width + number}x" for number in range(self._width)]
        classes = ("LS", "LS", "BE", "BE")
        groups = "".join(f'[groups.{name}]\nqos = "{classes[n % 4]}"\n' for n, name in enumerate(names))
        self._replace(groups)
        self._jobs = [self._colod.run(name, SLEEP) for name in names]
        self.rounds += 1
        return names

    def retire(self):
        self._replace("")

    def _replace(self, groups):
        jobs, self._jobs = self._jobs, []
        self._colod.end(*jobs[::2])
        self._colod.reload(self.lasting + groups)
        self._colod.end(*jobs[1::2])

    def storm(self, seconds, rate, output):
        """Starts processes that last 20 ms, of which the rule claims every other one. It lists their PIDs."""
        programs = self._caught, shutil.which("sleep")
        command = [sys.executable, "-S", "-c", _STORM, *map(str, (seconds, rate, *programs))]
        return self._colod.spawn(command, stdout=output)


def held(colod):
    """What the daemon holds that can be counted from outside."""
    proc, page = Path(f"/proc/{colod.process.pid}"), scrape(colod.socket)
    return {
        "descriptors": len(os.listdir(proc / "fd")),
        "threads": len(os.listdir(proc / "task")),
        "watches": sum(_text(file).count("inotify wd:") for file in (proc / "fdinfo").iterdir()),
        "series": len(samples(page)),
        "journal": len(os.listdir(f"{colod.socket}.journal")),
        "cgroups": len(cgroups(colod)),
    }


def cgroups(colod):
    return [folder for top in kernel.leftovers(colod.prefix) for folder, _, _ in os.walk(top)]


def _text(file):
    with suppress(FileNotFoundError):
        return file.read_text()
    return ""
