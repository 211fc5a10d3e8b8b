"""A host that exists only as data, for tests of the engine."""

from colod.model.layout import Cgroup, GroupLayout, HostState, Job, JobKind, Layout, Machine

GIB = 2**30
BE, LS = Cgroup("/be", owned=True, be=True), Cgroup("/ls", owned=True)


def job(group, name="job"):
    return Job(name, group, JobKind.RUN, Cgroup(f"/be/{group}/{name}", owned=True, be=True))


def host_of(config, jobs=("job",)):
    """Four CPUs and 10 GiB on cgroup v2. Each group runs the same `jobs`."""
    groups = {}
    for name, group in config.groups.items():
        own = Cgroup(f"{(LS if group.qos.is_service else BE).path}/{name}", owned=True)
        groups[name] = GroupLayout(
            name, group.qos, group.effective_priority, own, jobs=tuple(job(name, j) for j in jobs)
        )
    machine = Machine(
        (0, 1, 2, 3), memory=10 * GIB, usable_memory=10 * GIB, controllers={"cpu": 2, "memory": 2}
    )
    return HostState(config, Layout(BE, LS, groups), machine)
