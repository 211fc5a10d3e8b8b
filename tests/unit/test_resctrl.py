import pytest
from hypothesis import given
from hypothesis import strategies as st

from colod.config.resctrl import Share
from colod.control.resctrl.shares import schemata
from colod.core.readings.resctrl import Hardware, Unit
from colod.errors import ColodError
from colod.host.resctrl import read_hardware
from colod.model.schemata import format_schemata, parse_schemata
from tests.support.resctrl import AMD, INTEL, Resctrl

GB = 8 * 10**9


def on_disk(folder, tree):
    for path in tree._files():
        (folder / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        (folder / path[1:]).write_text(tree.read(path))
    return str(folder)


@pytest.mark.parametrize(
    ("cpu", "options", "expected"),
    [
        (INTEL, "rw", "L3:0=7;1=7\nMB:0=30;1=30\n"),
        (
            INTEL._replace(masks=("L3CODE", "L3DATA")),
            "rw,cdp",
            "L3CODE:0=7;1=7\nL3DATA:0=7;1=7\nMB:0=30;1=30\n",
        ),
        (
            INTEL._replace(masks=("L2", "L3"), least_ways=4),
            "rw",
            "L2:0=7ff;1=7ff\nL3:0=f;1=f\nMB:0=30;1=30\n",
        ),
        (INTEL._replace(bandwidth=range(10, 2**32, 10)), "rw,mba_MBps", "L3:0=7;1=7\nMB:0=9540;1=9540\n"),
        (AMD._replace(caches=(0, 4)), "rw", "L3:0=f;4=f\nMB:0=80;4=80\n"),
    ],
)
def test_a_share_is_spelled_in_the_units_of_each_cpu(tmp_path, cpu, options, expected):
    root = on_disk(tmp_path, Resctrl(cpu))
    hardware = read_hardware(root, f"proc /proc proc rw 0 0\nresctrl {root} resctrl {options} 0 0\n", "")
    assert format_schemata(schemata(hardware, Share(30, 25), 40 * GB, be=True)) == expected


def test_unlimited_is_never_written_as_the_value_that_some_kernels_wrap():
    hardware = Hardware({"MB": {0: 2**32 - 1}}, unit=Unit.MIB, least_bandwidth=10, bandwidth_step=10)
    assert schemata(hardware, Share(), GB, be=True) == {"MB": {0: 4294967290}}


def test_resources_of_other_hardware_are_left_out():
    assert parse_schemata("  L3PRI:0=x\n     MB:0=2048;1=  16\n") == {"MB": {0: 2048, 1: 16}}


def test_each_way_of_lacking_resctrl_has_its_own_cause(tmp_path):
    for filesystems, cause in (("nodev\tproc\n", "has no resctrl"), ("nodev\tresctrl\n", "mount -t resctrl")):
        with pytest.raises(ColodError, match=cause):
            read_hardware(str(tmp_path), "", filesystems)
    (tmp_path / "info/L3_MON").mkdir(parents=True)
    with pytest.raises(ColodError, match="only monitor"):
        read_hardware(str(tmp_path), "", "")


@given(
    st.sampled_from([INTEL, INTEL._replace(ways=20, least_ways=2), AMD]),
    st.integers(0, 4),
    st.integers(0, 4),
    st.floats(1, 100),
    st.floats(1, 100),
    st.integers(GB, 1000 * GB),
)
def test_the_kernel_takes_every_share_as_it_is_and_none_exceeds_the_default_groups(
    cpu, below, above, cache, bandwidth, total
):
    tree, whole = Resctrl(cpu), (2 ** (cpu.ways - above - below) - 1) << below
    tree.write("/schemata", f"L3:0={whole:x}\nMB:1={cpu.bandwidth[-1] // 2}\n")
    default, rates = tree.values[""], cpu.bandwidth
    unit = Unit.PERCENT if cpu.linear else Unit.EIGHTH_GB
    hardware = Hardware(default, cpu.least_ways, unit, rates.start, rates.step)
    for group, share in (("/be", Share(cache, bandwidth)), ("/ls", Share(max(1, 100 - cache)))):
        tree.mkdir(group)
        wanted = schemata(hardware, share, total, be=group == "/be")
        tree.write(f"{group}/schemata", format_schemata(wanted))
        assert parse_schemata(tree.read(f"{group}/schemata")) == wanted
        assert wanted["L3"][0] and not wanted["L3"][0] & ~whole
        assert all(0 < wanted["MB"][domain] <= default["MB"][domain] for domain in cpu.caches)
    be, ls = (tree.values[group]["L3"][0] for group in ("/be", "/ls"))
    assert not be & ls or min(be.bit_count(), ls.bit_count()) == max(1, cpu.least_ways)
