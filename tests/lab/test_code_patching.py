"""A guest survives its kernel's patches to its own code, even when QEMU's threads are interrupted all the time."""

import os
import subprocess
import sys

import pytest

from tests.lab import LabError
from tests.lab.command import run
from tests.lab.qemu import has_kvm

pytestmark = [
    pytest.mark.full,
    pytest.mark.timeout(3600),
    pytest.mark.skipif(has_kvm(), reason="the fault is in software emulation"),
]

INTERRUPT = """
import os, sys, time
os.sched_setaffinity(0, {int(sys.argv[1])})
open("/proc/self/timerslack_ns", "w").write("1")
while True:
    time.sleep(20e-6)
"""
# Each write patches the scheduler, which the load keeps busy.
PATCH = "stress-ng -q --switch 2 & for i in $(seq {}); do echo $((i % 2)) >/proc/sys/kernel/sched_schedstats; done"


@pytest.fixture(autouse=True)
def interruptions():
    commands = ([sys.executable, "-c", INTERRUPT, str(cpu)] for cpu in os.sched_getaffinity(0))
    processes = [subprocess.Popen(["setpriv", "--pdeathsig=KILL", *command]) for command in commands]
    yield
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.parametrize("name", ["v2", "v2-6.12"])
def test_a_guest_survives(name):
    assert run(name, ["bash", "-ec", PATCH.format(1500)], timeout=600) == 0


def test_without_the_module_it_panics():
    with pytest.raises(LabError, match=r"int3|Kernel panic"):
        run("v2-6.12", ["bash", "-ec", f"rmmod patch_twice; {PATCH.format(10_000)}"], timeout=1800)
