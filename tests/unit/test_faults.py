"""The manual's table of faults, and those of its rows that need a stand-in."""

import errno
import os
import re
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from colod.apply.journal import Journal
from colod.groups.drivers.cgroupfs import CgroupfsDriver
from colod.groups.members.rules import Rules
from colod.host.cgroups.tree import Tree
from colod.host.probes import chooser, loaders
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]


def test_every_fault_in_the_manual_names_tests_that_exist():
    lines = (ROOT / "docs/dev/faults.md").read_text().splitlines()
    rows = [line for line in lines if line.startswith("| ") and not line.startswith("| Fault |")]
    assert len(rows) > 30
    for row in rows:
        cell = row.split("|")[-2]
        named = re.findall(r"`([\w/]+\.py)::(test_\w+)`", cell)
        assert named and 2 * len(named) == cell.count("`"), row
        for file, name in named:
            assert f"def {name}(" in (ROOT / "tests" / file).read_text(), row


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("inherited", [None, "all"])
def test_a_shield_wins_over_a_catch_all_in_either_order(read_config, step, inherited):
    tables = [
        '[groups.all]\nqos = "BE"\nmatch = [{ name = "*" }]\n',
        '[groups.shield]\nqos = "SYSTEM"\nmatch = [{ user = "root", name = "sshd" }]\n',
    ]
    rules = Rules(read_config("".join(tables[::step])), {"root": 0}, {})
    owners = [rules.owner(SimpleNamespace(uid=uid, name="sshd"), inherited, lambda _: True) for uid in (0, 7)]
    assert owners == ["shield", "all"]


def test_a_helper_that_exits_at_once_is_tried_ever_less_often(monkeypatch):
    pauses = []

    class Clock(threading.Event):
        def wait(self, timeout):
            pauses.append(timeout)
            return len(pauses) == 9

    monkeypatch.setattr(loaders, "BCC_HELPER", ["false"])
    threads = SimpleNamespace(Event=Clock, Lock=threading.Lock, Thread=threading.Thread)
    monkeypatch.setattr(chooser, "threading", threads)
    trying = chooser.Chooser(["bcc"], False, lambda: None)
    until(lambda: len(pauses) == 9)
    assert pauses == [30, 60, 120, 240, 480, 960, 1920, 3600, 3600]
    assert trying.take() is None and "exited with status 1" in trying.failures["bcc"]


def test_a_real_time_process_that_blocks_the_cpu_controller_is_named_and_the_others_go_on(tmp_path):
    """No kernel here has both real-time group scheduling and the cpu controller on v2, so the tree is a stand-in."""
    enabled = {"/": set(), "/x_be": set()}

    class Refusing(Tree):
        def read(self, path, name):
            return " ".join(enabled[path])

        def write(self, path, name, text):
            if text == "+cpu":
                raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
            enabled[path].add(text[1:])

    wanted = frozenset({"cpu", "memory"})
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as blocker:
        os.sched_setscheduler(blocker.pid, os.SCHED_FIFO, os.sched_param(1))
        cgroups = SimpleNamespace(
            unified=Refusing("", "", wanted), locate=lambda pid: {"": "/audio" if pid == blocker.pid else "/"}
        )
        driver = CgroupfsDriver("x", cgroups, Journal(tmp_path / "journal"))
        (problem,) = driver.enable(driver.top(True), [], wanted)
    assert f"cpu controller: process {blocker.pid} (cat) has real-time threads" in problem
    assert enabled == {"/": {"memory"}, "/x_be": {"memory"}}
