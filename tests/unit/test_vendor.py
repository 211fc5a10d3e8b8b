import pytest
from msgspec.structs import replace

from colod.config import Priority, Qos
from colod.config.vendor import VendorFile
from colod.control.vendor.standing import wants
from colod.errors import ConfigError
from colod.model.layout import Cgroup, GroupLayout, HostState, Job, JobKind, Layout, Machine
from colod.model.settings import SETTINGS
from tests.support.vendor import ALIBABA, OPENEULER

FILES = ALIBABA | OPENEULER
KERNEL = Machine(release="5.10.134-16.al8.x86_64")


def group(name, qos, priority):
    be, top = qos is Qos.BE, "/be" if qos is Qos.BE else "/ls"
    unit, job = Cgroup(f"/system/{name}", be=be), Cgroup(f"{top}/{name}/job", owned=True, be=be)
    jobs = Job("job", name, JobKind.RUN, job), Job("unit", name, JobKind.UNIT, unit)
    return GroupLayout(name, qos, priority, Cgroup(f"{top}/{name}", owned=True, be=be), (unit,), jobs)


LAYOUT = Layout(
    Cgroup("/be", owned=True, be=True),
    Cgroup("/ls", owned=True),
    {
        "db": group("db", Qos.LSR, Priority.PROD),
        "api": group("api", Qos.LS, Priority.MID),
        "etl": group("etl", Qos.BE, Priority.BATCH),
        "junk": group("junk", Qos.BE, Priority.FREE),
    },
)


@pytest.fixture
def decide(read_config):
    def values(text="", kernel=KERNEL, lacks=(), one_way=True):
        found, config = {}, read_config(text)
        if one_way:
            config = replace(config, vendor=replace(config.vendor, one_way=True))
        for want in wants(HostState(config, LAYOUT, replace(kernel, lacks=frozenset(lacks)))):
            found.setdefault(want.setting.name, {})[want.cgroup.path] = want.value
        return found

    return values


def test_every_file_has_a_row_whose_values_the_vendors_kernel_takes(decide):
    rows = {row.name: row for row in SETTINGS if row.patch}
    assert rows.keys() == FILES.keys() == set(VendorFile)
    for text in (
        "",
        "[vendor]\nreclaim_percent = 50\nsmt_expeller = false",
        "[vendor]\nreclaim_percent = 99",
    ):
        for name, values in decide(text).items():
            assert (rows[name].patch.allowed, rows[name].default) == FILES[name][:2]
            assert set(values.values()) <= set(FILES[name].allowed)
    assert decide().keys() == FILES.keys()


def test_only_prod_services_expel_and_no_be_unit_outranks_the_system(decide):
    found = decide()
    assert [found["cpu.bvt_warp_ns"][f"/system/{name}"] for name in ("db", "api", "etl")] == [2, 1, -1]
    assert max(decide("[vendor]\nsmt_expeller = false")["cpu.bvt_warp_ns"].values()) == 1
    ranked = {
        path: value for path, value in found["memory.priority"].items() if "etl" in path or "junk" in path
    }
    assert ranked == {"/be/etl": 4, "/be/junk": 0}
    assert found["memory.use_priority_oom"] == {"/be": 1}
    assert all(path.startswith("/be") for path in found["cpu.qos_level"])


def test_a_file_is_left_alone_where_it_is_absent_skipped_switched_off_or_dangerous(decide):
    def left(**arguments):
        return FILES.keys() - decide(**arguments).keys()

    assert left(one_way=False) == {"cpu.qos_level"}
    assert left(lacks=ALIBABA) == ALIBABA.keys()
    assert left(text='[vendor]\nskip = "cpu.qos_level"') == {"cpu.qos_level"}
    assert left(text="[cpu]\nobserve = true") == {"cpu.qos_level", "cpu.bvt_warp_ns"}
    assert left(kernel=Machine(release="5.10.0", switched_off={"vm.memcg_qos_enable"})) == {
        "memory.qos_level"
    }
    assert left(kernel=Machine(release="4.19.91-25.1.al7.x86_64")) == {"cpu.bvt_warp_ns"}
    assert left(kernel=Machine(release="4.19.91-25.6.al7.x86_64")) == set()


def test_an_unknown_file_is_refused_with_the_choices(read_config):
    with pytest.raises(ConfigError, match=r"vendor\.skip.*cpu\.bvt_warp_ns"):
        read_config('[vendor]\nskip = ["cpu.bvt"]')
