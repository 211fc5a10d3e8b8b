"""Whether a job that names its memory may start, on a host of 1000 MiB."""

from colod.config import Config, Qos
from colod.config.groups import Group
from colod.control.jobs.admission import Ticket, obstacle
from colod.control.memory.controller import MemoryController
from colod.core.engine import Engine
from colod.core.readings.memory import MemoryUse
from colod.core.snapshot import Snapshot, Source
from colod.model.layout import Cgroup, GroupLayout, HostState, Job, JobKind, Layout, Machine

MIB = 2**20
CONFIG = Config(groups={"web": Group(Qos.LS), "etl": Group(Qos.BE)})


def waits_for(mib, service_sizes, kind=JobKind.RUN, ahead=(), nested=False, config=CONFIG):
    """The service has had each of these sizes for a second. `kind` is that of the one batch job, if there is one."""
    groups = {
        name: GroupLayout(name, each.qos, each.effective_priority, Cgroup(f"/{name}"), jobs=jobs)
        for name, each in config.groups.items()
        for jobs in [(Job(name, name, kind, Cgroup(f"/{name}/job")),) * bool(kind or name == "web")]
    }
    machine = Machine(cpus=(0,), memory=1000 * MIB, controllers={"memory": 2})
    host, engine = (
        HostState(config, Layout(Cgroup("/be"), Cgroup("/ls"), groups), machine),
        Engine([MemoryController()]),
    )
    for second, size in enumerate(service_sizes):
        use = MemoryUse(second, 1000 * MIB, (1000 - size) * MIB)
        view = engine.step(host, Snapshot(second, frozenset({Source.MEMORY}), memory=use))
    return obstacle(host, view, {}, Ticket("etl", 1.0, mib * MIB, nested), ahead)


def test_a_job_does_not_start_into_the_room_that_a_growing_service_is_about_to_take():
    growing = list(range(100, 601, 10))
    assert waits_for(250, [600] * 50) is None
    assert "there is room for 1" in waits_for(250, growing)
    assert waits_for(100, growing) is None
    assert waits_for(250, growing + [600] * 30) is None
    assert waits_for(250, growing, kind=None)


def test_a_caller_inside_a_job_does_not_wait_for_that_job_or_for_those_that_do():
    one_place, outsider = (
        Config(groups=CONFIG.groups | {"etl": Group(Qos.BE, max_jobs=1)}),
        Ticket("etl", 0.0),
    )
    assert "a place" in waits_for(1, [100], JobKind.UNIT, config=one_place)
    assert waits_for(1, [100], JobKind.UNIT, [outsider], nested=True, config=one_place) is None
    assert waits_for(500, [600], JobKind.UNIT, nested=True) is None
    assert "of memory" in waits_for(500, [600], JobKind.RUN, nested=True)
