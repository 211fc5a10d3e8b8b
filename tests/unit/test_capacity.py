"""What the capacity feature counts as taken, on made-up hosts."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from colod.host.cgroups.tree import Tree
from colod.config import Group, Qos
from colod.config.capacity import Capacity
from colod.events import Events
from colod.host.kernel import memory
from colod.core.readings.cpu import CpuUse
from colod.control.capacity.controller import OfferFeature
from tests.unit.test_cores import host_of

GIB = 2**30


@pytest.fixture
def capacity(tmp_path, monkeypatch):
    """The reply after five steady seconds, on 16 CPUs and with 4 of 10 GiB available."""
    meminfo = memory.meminfo()._replace(available=4 * GIB)
    monkeypatch.setattr(memory, "meminfo", lambda: meminfo)
    tree = Tree(str(tmp_path), "", frozenset({"memory"}))
    cgroups = SimpleNamespace(tree=lambda _: tree, unified=None)

    def after(host, used=None):
        table = Capacity(
            cpu_percent=50, memory_percent=100, peak_period=1, forecast_after=1, margin_percent=0
        )
        host = replace(
            host, config=replace(host.config, capacity=table), machine=replace(host.machine, memory=10 * GIB)
        )
        context = SimpleNamespace(cgroups=cgroups, state_dir=None, events=Events(None), host=lambda: host)
        feature, used = OfferFeature(context), used or {}
        for tick in range(25):
            feature.tick(host, CpuUse(tick / 5, 0.2, sum(used.values()), used=used), False)
        return feature.capacity()

    return after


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
def test_idle_lse_cores_are_not_offered(capacity, qos, keys, used, batch):
    reply = capacity(host_of(reserved={"db": Group(qos, cpus=4)}, **keys), {"/x/web": 1, "/x/db": used})
    assert (reply["batch_cpu"], reply["cpu"]["others_now"]) == (batch, 1 + used)
    assert batch - 0.25 <= reply["mid_cpu"] <= batch


def test_bes_cache_is_not_offered_twice(capacity, tmp_path):
    """MemAvailable covers the cache already, so only the rest of what BE holds is added back."""
    assert capacity(host_of())["batch_memory"] == 4 * GIB
    (tmp_path / "be").mkdir()
    (tmp_path / "be/memory.current").write_text(str(5 * GIB))
    (tmp_path / "be/memory.stat").write_text(f"anon {2 * GIB}\nactive_file {2 * GIB}\ninactive_file {GIB}\n")
    reply = capacity(host_of())
    assert (reply["batch_memory"], reply["memory"]["be_used"]) == (6 * GIB, 4 * GIB)
