"""The threads that do blocking work for the loop."""

import time
from types import SimpleNamespace

from structlog.testing import capture_logs

from colod.apply.journal import Journal
from colod.apply.settings.values import Values
from colod.model.layout import Cgroup
from colod.model.settings import IO_MAX, Want
from colod.worker import Worker


def test_failed_work_shows_until_the_same_work_succeeds():
    worker = Worker("disks")
    with capture_logs() as logs:
        for work, key in ((lambda: 1 / 0, "look"), (lambda: 1 / 0, "look"), (lambda: None, "other")):
            worker.submit(work, key)
            assert worker.wait(30) and "ZeroDivisionError" in worker.failure
    worker.submit(lambda: None, "look")
    assert worker.wait(30) and worker.failure is None and len(logs) == 1


def test_cuts_of_many_disk_limits_wait_for_their_slices_together(tmp_path):
    written = {}
    tree = SimpleNamespace(
        v1=False,
        inode=lambda path: 1,
        read=lambda path, name: written.get(path, ""),
        write=lambda path, name, text: written.update({path: text}),
    )
    cgroups = SimpleNamespace(tree=lambda _: tree)
    values = Values(cgroups, Journal(tmp_path))

    def limit(numbers, iops):
        setting = IO_MAX[2].at("8:0")
        values.want("io", [Want(Cgroup(f"/{number}", owned=True), setting, iops, "") for number in numbers])
        values.flush(30)

    # Each one's slices end shortly before those of the one that is named before it.
    for first in range(7, -1, -1):
        limit(range(first, 8), 100)
        time.sleep(0.011)

    began = time.monotonic()
    limit(range(8), 50)
    assert time.monotonic() - began < 0.4 and set(written.values()) == {"8:0 riops=50"}
