"""Which of a unit's processes an eviction has to end, at the moments when its clean-up comes and goes."""

from types import SimpleNamespace

import pytest

from colod.apply.evict import processes
from colod.model.layout import Cgroup, Job, JobKind

OLD, NEW = 0, 2**60


@pytest.mark.parametrize(
    ("parent", "started", "session", "is_work"),
    [
        pytest.param(1, OLD, 50, True, id="the main process"),
        pytest.param(1, NEW, 40, True, id="an orphan of the job"),
        pytest.param(1, NEW, 50, False, id="a clean-up command"),
        pytest.param(1, NEW, 1, False, id="the same, just forked"),
        pytest.param(None, NEW, 50, False, id="the same, just ended"),
    ],
)
def test_clean_up_is_never_taken_for_work(monkeypatch, parent, started, session, is_work):
    def identify(pid):
        if parent is None:
            raise ProcessLookupError(pid)
        return SimpleNamespace(ppid=parent, started=started)

    monkeypatch.setattr(processes.process, "identify", identify)
    monkeypatch.setattr(processes.os, "getsid", {1: 1, 50: session}.get)
    job = Job("dump.service", "backup", JobKind.UNIT, Cgroup("/system.slice/dump.service"))
    found = processes.Processes(SimpleNamespace(members=lambda cgroup: [50]), job, ())
    assert found.members() == [50] * is_work
