"""What the daemon holds must follow what exists now, not what has come and gone."""

import json
import signal
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import soak
from tests.support.colod import CPU_ONLY, SLEEP, Colod
from tests.support.feedback_cases import following_probes
from tests.support.waiting import until

ROUNDS, STORM_SECONDS, STORM_RATE = 12, 2, 1000


class Inspected(Colod):
    def command(self, *flags):
        report = str(self.folder / "heap.json")
        return [sys.executable, "-m", "tests.support.inspected", report, *super().command(*flags)[1:]]

    def heap(self):
        report = self.folder / "heap.json"
        report.unlink(missing_ok=True)
        self.process.send_signal(signal.SIGUSR1)
        return json.loads(until(report.read_text, timeout=60))


@pytest.mark.full
def test_churn_and_a_storm_of_processes_leave_nothing_behind(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    with closing(Inspected('driver = "cgroupfs"\n', forced=CPU_ONLY)) as colod:
        churn = soak.Churn(colod, more='[history]\nstep = "1s"\n')
        colod.start(churn.lasting)
        colod.run("web", SLEEP)
        following_probes(colod)
        first = churn.turn()
        early = colod.heap()
        assert set(early["groups"]) == set(first), "the search must find groups that do exist"
        churn.retire()
        until(lambda: not any("churn" in folder for folder in soak.cgroups(colod)))
        before = soak.held(colod)

        with (colod.folder / "pids").open("w") as output:
            storm = churn.storm(STORM_SECONDS, STORM_RATE, output)
        for _ in range(ROUNDS):
            churn.turn()
        assert storm.wait(120) == 0
        churn.retire()
        pids = set(map(int, (colod.folder / "pids").read_text().split()))

        def settled():
            colod.get("history")  # which has it work off its tape
            now, heap = soak.held(colod), colod.heap()
            # What remembers only its last input may still name the groups of a round or two.
            assert len(heap["groups"]) <= 2 * len(first), f"removed groups are still held: {heap['groups']}"
            # A few other numbers will look like those PIDs.
            assert len(pids & set(heap["numbers"]) - set(early["numbers"])) < len(pids) / 10
            # Threads, open files and series appear when first needed. A leak adds one for each round or group.
            assert now.pop("series") < before["series"] + ROUNDS * len(first)
            assert all(now[name] < before[name] + ROUNDS for name in now), (before, now)
            return heap

        opened = until(settled, timeout=90, every=3)["opened"]
        assert "stat" in opened and not {"smaps", "smaps_rollup", "numa_maps", "maps"} & set(opened)
