"""What the capacity feature counts as taken, on made-up hosts."""

import pytest
from msgspec.structs import replace

from colod.config import Group, Qos
from colod.config.capacity import Capacity
from colod.control.capacity.controller import CapacityController
from colod.control.capacity.replies import capacity_reply
from colod.core.engine import Engine
from colod.core.readings.cpu import CpuUse
from colod.core.readings.memory import CgroupMemory, MemoryUse
from colod.core.snapshot import Snapshot, Source
from colod.model.layout import Cgroup, Job, JobKind
from tests.unit.test_cores import host_of

GIB = 2**30


def capacity(host, used=None, be=None):
    """The reply after five steady seconds, on 16 CPUs and with 4 of 10 GiB available."""
    table = Capacity(cpu_percent=50, memory_percent=100, peak_period=1, forecast_after=1, margin_percent=0)
    host = replace(
        host, config=replace(host.config, capacity=table), machine=replace(host.machine, memory=10 * GIB)
    )
    engine, used = Engine([CapacityController()]), used or {}
    for now in (tick / 5 for tick in range(25)):
        cpu, memory = (
            CpuUse(now, 0.2, sum(used.values()), used=used),
            MemoryUse(now, 10 * GIB, 4 * GIB, be=be or {}),
        )
        view = engine.step(host, Snapshot(now, frozenset({Source.CPU}), cpu=cpu, memory=memory))
    return capacity_reply(view.state_of(CapacityController).measured)


@pytest.mark.parametrize(
    ("qos", "keys", "used", "batch"),
    [
        (Qos.LSE, {}, 0, 5),  # half of the other 12 CPUs, less what web uses
        (Qos.LSE, {}, 1.5, 5),
        (Qos.LSE, {}, 3, 4),  # above half of its 4 CPUs, its use counts as any other
        (Qos.LSE, {"observe": True}, 0, 7),
        (Qos.LSR, {}, 0, 7),  # BE borrows those
    ],
)
def test_idle_lse_cores_are_not_offered(qos, keys, used, batch):
    reply = capacity(host_of(reserved={"db": Group(qos, cpus=4)}, **keys), {"/x/web": 1, "/x/db": used})
    assert (reply["batch_cpu"], reply["cpu"]["others_now"]) == (batch, 1 + used)
    assert batch - 0.25 <= reply["mid_cpu"] <= batch


def test_bes_cache_is_not_offered_twice():
    """MemAvailable covers the cache already, so only the rest of what BE holds is added back."""
    host = host_of()
    assert capacity(host)["batch_memory"] == 4 * GIB
    etl = replace(host.layout.groups["etl"], jobs=(Job("job", "etl", JobKind.RUN, Cgroup("/x/etl/job")),))
    host = replace(host, layout=replace(host.layout, groups=host.layout.groups | {"etl": etl}))
    reply = capacity(host, be={"/be": CgroupMemory(5 * GIB, cache=3 * GIB, cold=GIB)})
    assert (reply["batch_memory"], reply["memory"]["be_used"]) == (6 * GIB, 4 * GIB)
