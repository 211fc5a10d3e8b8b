"""Jobs that wait for their scope, while systemd does not answer."""

import os
from types import SimpleNamespace

from colod.apply.journal import JobRecord, Journal
from colod.groups.members import jobs
from colod.host.systemd.bus import TIMEOUT, BusError
from colod.model.layout import Cgroup


def test_a_hung_bus_costs_a_pass_one_wait_and_ended_jobs_still_go(tmp_path, monkeypatch):
    asked, journal = [], Journal(tmp_path / "journal")
    monkeypatch.setattr(jobs, "time", SimpleNamespace(monotonic=lambda: len(asked) * TIMEOUT))

    def hang(job, pid, properties):
        asked.append(job.path)
        raise BusError("systemd did not answer")

    primary = SimpleNamespace(v1=False, key="", pids=lambda path: [] if "ended" in path else [os.getpid()])
    cgroups = SimpleNamespace(primary=primary, trees=[], locate=lambda pid: {"": "/be/etl/job"})
    for number, name in enumerate(("job", "job", "job", "ended")):
        journal.put(JobRecord(Cgroup(f"/be/etl/{name}"), str(number), {}, "rules", True))
    driver = SimpleNamespace(name="stand-in", cgroups=cgroups, announce=hang, leaves=bool)
    jobs.Jobs(driver, journal, SimpleNamespace(systemd=None, values=None)).announce()
    assert len(asked) == 1
    assert [record.unannounced for record in journal.all(JobRecord)] == [True, True, True, False]
