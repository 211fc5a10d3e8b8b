"""BE's CPU ceiling holds, and leaves a job's own settings working."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import kernel
from tests.support.engines import Engine, usual_manager
from tests.support.units import systemctl
from tests.support.waiting import settles, until

ETL = '[groups.etl]\nqos = "BE"\n'


def fixed(percent, more=""):
    return f'[cpu]\nmode = "threshold"\nthreshold_percent = {percent}\nrecover_percent = 100\n{more}'


@pytest.fixture
def pausable(service):
    yield service
    service.post("resume")


@pytest.mark.full
@pytest.mark.guests("v2", full=["v1", "v2-6.12"])
def test_batch_threads_get_their_pinning_back_with_their_cpus(pausable):
    service = pausable.use(fixed(60, 'policy = "cpuset"\n') + ETL)
    service.post("pause")
    shell = service.run("etl", ["sh", "-c", "sleep 1000 & sleep 1000 & wait"]).pid
    children = Path(f"/proc/{shell}/task/{shell}/children")
    pinned = until(lambda: len(found := children.read_text().split()) == 2 and list(map(int, found)))

    def masks():
        return [os.sched_getaffinity(pid) for pid in (shell, *pinned)]

    until(lambda: masks() == [{0, 1}] * 3)
    for cpu, pid in enumerate(pinned):
        os.sched_setaffinity(pid, {cpu})
    for _ in range(2):
        service.post("resume")
        until(lambda: masks() in ([{0}] * 3, [{1}] * 3))
        service.post("pause")
        settles(lambda: masks() == [{0, 1}, {0}, {1}], seconds=0.5)


@pytest.mark.guests(full=["v2", "v1"])
def test_the_quotas_of_resting_units_add_up_to_the_ceiling(service, units):
    names = [f"rest{number}.service" for number in range(6)]
    for name in names:
        units.start(name, "/bin/sleep 1000")
    service.use(fixed(50) + ETL + 'units = ["rest*"]\n')
    settles(lambda: 0 < sum(kernel.quota(f"/system.slice/{name}") for name in names) <= 1.03, timeout=60)


@pytest.mark.guests(full=["v1", "v2"])
def test_a_unit_that_starts_under_a_lower_ceiling_keeps_its_own_quota(pausable, units):
    service = pausable.use(fixed(30) + ETL + 'units = ["crunch"]\n')
    group = service.group("etl")
    until(lambda: kernel.quota(os.path.dirname(group["cgroup"])) <= 0.6)
    main = units.start("crunch.service", "/bin/sleep 1000", f"Slice={group['slice']}", "CPUQuota=150%")
    service.post("pause")
    settles(lambda: kernel.effective_quota(main) == 1.5)


@pytest.mark.guests(full=["v1", "v2"])
@pytest.mark.parametrize(("first", "last"), [(150, 150), (150, 120), (20, 120)])
def test_a_quota_that_systemd_writes_under_a_lower_ceiling_holds_afterwards(pausable, units, first, last):
    service = pausable.use(fixed(30) + ETL + 'units = ["crunch"]\n')
    service.post("pause")
    place = f"Slice={service.group('etl')['slice']}"
    main = units.start("crunch.service", "/bin/sleep 1000", place, f"CPUQuota={first}%")
    until(lambda: service.group("etl")["job_count"])
    service.post("resume")
    until(lambda: kernel.quota(service.group("etl")["cgroup"].rpartition("/")[0]) <= 0.6)
    systemctl("set-property", "--runtime", "crunch", f"CPUQuota={last}%")
    service.post("pause")
    settles(lambda: kernel.effective_quota(main) == last / 100, timeout=60)


@pytest.mark.guests(full=["v1"])
def test_a_container_with_a_quota_above_the_ceiling_starts_in_its_groups_cgroup(service, pausable):
    with closing(Engine("docker", usual_manager("docker"))) as engine:
        try:
            service.use(fixed(30) + ETL + 'containers = [{ name = "etl-*" }]\n')
            parent = service.group("etl")["cgroup"]
            first = engine.run("etl-1", CgroupParent=parent)
            until(lambda: kernel.effective_quota(first.pid) <= 0.6, timeout=90)
            second = engine.run("etl-2", CgroupParent=parent, NanoCpus=1_500_000_000)
            for container in (first, second):
                container.do("yes >/dev/null")
            settles(lambda: sum(kernel.effective_quota(each.pid) for each in (first, second)) <= 0.62, 90)
            service.post("pause")
            until(lambda: kernel.effective_quota(second.pid) == 1.5)
        finally:
            engine.remove_containers()
