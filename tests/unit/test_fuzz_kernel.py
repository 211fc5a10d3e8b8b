"""The readers of what the kernel writes, against its formats with any figure and any name that a user can choose."""

import math
import os
import socket
import struct
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from colod.core.readings.resctrl import Unit
from colod.groups.members.registry import LABEL, label_of
from colod.host.cgroups.mounts import Cgroups, parse_mounts
from colod.host.cgroups.tree import Tree
from colod.host.cores.locality import parse_pages
from colod.host.disks import counters
from colod.host.disks.devices import Devices
from colod.host.kernel import connector, files, memory, process
from colod.host.kernel.held import Held
from colod.host.net import sockets
from colod.host.resctrl import read_hardware
from colod.model import codecs
from colod.model.schemata import difference, format_schemata, parse_schemata
from colod.model.settings import SETTINGS, named

U32, U64, PID = st.integers(0, 2**32 - 1), st.integers(0, 2**64 - 1), st.integers(1, 2**22)
DEVICE = st.builds("{}:{}".format, st.integers(0, 4095), st.integers(0, 2**20 - 1))
# Python takes more characters for spaces and line ends than the kernel escapes.
_TRAPS = (
    b") ",
    b"(",
    b" - ",
    b"\n",
    b"\r",
    b"\x0b",
    b"\x1c",
    b"\xc2\x85",
    b"\xc2\xa0",
    b"\\040",
    b":",
    b"\xff",
)
_WORDS = (b"cgroup2", b"resctrl", b"mba_MBps", b"Uid:\t0\t0", b"Z", b"1")
NAME = st.lists(st.sampled_from(_TRAPS + _WORDS) | st.binary(max_size=2), max_size=6).map(
    lambda parts: b"".join(parts).replace(b"\0", b"").replace(b"/", b"") or b"a"
)
PATH = NAME.map(lambda name: "/" + os.fsdecode(name))


def escaped(path):
    return "".join(f"\\{ord(char):03o}" if char in " \t\n\\" else char for char in path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("kernel")


@given(NAME)
def test_no_name_that_a_process_takes_changes_its_other_facts(name):
    comm, pid = Path("/proc/self/comm"), os.getpid()
    before, own = process.identify(pid), comm.read_bytes()[:-1]
    try:
        comm.write_bytes(name)
        assert process.identify(pid) == before._replace(comm=os.fsdecode(name[:15]))
        assert (process.uids(pid), process.leader(pid)) == ((os.getuid(), os.geteuid()), pid)
    finally:
        comm.write_bytes(own)


@given(PATH, PATH, PATH)
def test_no_mount_or_cgroup_name_hides_or_forges_a_hierarchy(folder, point, other, own):
    mountinfo = (
        f"1 0 0:9 / {escaped(other)} rw shared:1 - fuse.{escaped(other[1:])} {escaped(other[1:])} rw,user_id=7\n"
        f"2 0 0:8 / {escaped(point)} rw - cgroup2  rw\n"
        "3 0 0:7 / /cpu rw master:1 shared:2 - cgroup cgroup rw,cpu,cpuacct\n"
    )
    own = own.replace("\n", "")  # which the kernel refuses in a cgroup's name
    membership = f"1:cpu,cpuacct:{own}\n0::{own}\n"
    trees = parse_mounts(mountinfo, membership)
    assert [(tree.mount, tree.key) for tree in trees] == [(point, ""), ("/cpu", "cpu,cpuacct")]
    with patch.object(files, "read", return_value=membership):
        assert Cgroups.locate(SimpleNamespace(trees=trees), 1) == {"": own, "cpu,cpuacct": own}
    with patch.object(files, "read", return_value=mountinfo):
        assert Devices(folder, folder).disks == {}


@given(PATH, st.booleans())
@example("/a\xa0resctrl\xa0mba_MBps", False)
def test_no_mount_name_changes_the_unit_of_memory_bandwidth(folder, point, by_software):
    (info := folder / "resctrl/info/MB").mkdir(parents=True, exist_ok=True)
    (folder / "resctrl/schemata").write_text("MB:0=100\n")
    for name in ("delay_linear", "min_bandwidth", "bandwidth_gran"):
        (info / name).write_text("1\n")
    mounts = f"a {escaped(point)} fuse rw 0 0\nresctrl /r resctrl rw{',mba_MBps' * by_software} 0 0\n"
    unit = read_hardware(str(folder / "resctrl"), mounts, "").unit
    assert unit is (Unit.MIB if by_software else Unit.PERCENT)


def test_cgroups_may_nest_as_deep_as_a_path_is_long():
    tree, deepest = Tree("/", "", frozenset()), "/a" * 2000
    with patch.object(Tree, "children", lambda _, path: {} if path == deepest else {"a": 1}):
        assert list(tree.walk("/a")) == ["/a" * depth for depth in range(2000, 0, -1)]


@given(st.from_regex(LABEL, fullmatch=True), PID, U32, st.sampled_from(["run-{}", "a-run-b-run-{}.scope"]))
def test_a_managers_label_is_found_again_in_its_jobs_name(label, pid, started, form):
    assert label_of(SimpleNamespace(kind="run", name=form.format(f"{label}-{pid}-{started}"))) == label
    assert label_of(SimpleNamespace(kind="run", name=f"run-{pid}-{started}")) is None


def values_of(codec):
    if isinstance(codec, codecs.Bandwidth):
        return st.builds(codecs.Quota, st.none() | st.integers(1000, 2**44), st.integers(1000, 10**6))
    if isinstance(codec, codecs.CpuSet):
        return st.frozensets(st.integers(0, 300))
    if isinstance(codec, codecs.MemoryLimit):
        return st.just(math.inf) | st.integers(0, 2**50).map(lambda pages: pages * memory.PAGE)
    if isinstance(codec, codecs.Limit):
        return st.just(math.inf) | st.integers(1, 2**62)
    if isinstance(codec, codecs.Weight):  # v1's shares, on v2's scale
        return st.integers(1, 400).map(lambda n: n * 25)
    return st.integers(-1, 10**6)


@given(st.sampled_from(SETTINGS), st.booleans(), DEVICE, st.data())
def test_a_setting_reads_back_as_it_was_written(row, v1, device, data):
    setting = row.at(device) if row.field is not None and row.key is None else row
    value, other = data.draw(values_of(row.codec)), data.draw(values_of(row.codec))
    content = setting.spell(row.codec.format(value, v1), v1)
    if setting.key:
        content = f"{row.at(f'1{device}').spell(row.codec.format(other, v1), v1)}\n{content}"
    assert row.codec.parse(setting.pick(content, v1), v1) == value
    assert named(repr(setting)) == setting


@given(st.integers(2, 262144))
def test_any_shares_of_v1_are_written_back_the_same(shares):
    codec = codecs.Weight()
    assert codec.format(codec.parse(str(shares), True), True) == str(shares)


@given(st.dictionaries(st.sampled_from(["L3", "L3CODE", "L2", "MB", "SMBA"]), st.dictionaries(PID, U32)))
def test_schemata_read_back_with_the_kernels_padding_and_beside_unknown_resources(schemata):
    text = "".join(f"   {line.replace('=', '=  ')}\n" for line in format_schemata(schemata).splitlines())
    assert parse_schemata(f"NEW:0=on\n{text}") == schemata
    assert difference(schemata, parse_schemata(text)) == {}


@given(st.dictionaries(DEVICE, st.tuples(*[st.integers(1, 2**64 - 1)] * 11), max_size=3), st.integers(0, 6))
def test_disk_counters_of_old_and_new_kernels(disks, newer_fields):
    stats = io_stat = sizes = counts = ""
    for key, n in disks.items():
        stats += f"   {key.replace(':', '   ')} sda {' '.join(map(str, n))}{' 7' * newer_fields}\n"
        io_stat += (
            f"9:9999999 {key} rbytes={n[0]} wbytes={n[1]} rios={n[2]} wios={n[3]} dbytes=0 cost.usage=5\n"
        )
        sizes += f"{key} Read {n[0]}\n{key} Write {n[1]}\n{key} Sync 9\n{key} Total 9\n"
        counts += f"{key} Read {n[2]}\n{key} Write {n[3]}\n"
    expected = {key: n[:4] for key, n in disks.items()}
    assert counters.parse_io_stat(io_stat) == expected
    assert counters.parse_throttle_stats(f"{sizes}Total 9", f"{counts}Total 9") == expected
    assert counters.parse_diskstats(f"{stats} 9 9999999 other 1\n", disks) == {
        key: ((n[2] * 512, n[6] * 512, n[0] + n[1], n[4] + n[5]), (n[0], n[4]), (n[3], n[7]), n[9], n[8])
        for key, n in disks.items()
    }


@given(st.dictionaries(st.integers(0, 1023), st.tuples(U32, U32, U32), min_size=1, max_size=3))
def test_pages_by_node_on_v1_and_v2(nodes):
    def line(name, figure):
        return name + "".join(f" N{node}={figure(*n)}" for node, n in nodes.items()) + "\n"

    v2 = (
        line("anon", lambda a, f, s: a)
        + line("file", lambda a, f, s: f + s)
        + line("shmem", lambda a, f, s: s)
    )
    v2 += line("file_mapped", lambda *_: 1) + line("active_anon", lambda *_: 1)
    assert parse_pages(v2, False)[:2] == (
        {k: a + s for k, (a, _, s) in nodes.items()},
        {k: n[1] for k, n in nodes.items()},
    )
    v1 = line("anon=1", lambda *_: 1) + line("hierarchical_anon=9", lambda a, f, s: a)
    assert parse_pages(v1, True).anonymous == {k: n[0] * memory.PAGE for k, n in nodes.items()}


@given(st.tuples(U32, U32, U32, U32), U64, st.randoms())
def test_memory_files_in_any_order_and_with_any_figures(folder, figures, stalled, random):
    available, free, other, huge = figures
    kib = {"MemTotal": available + other + huge, "MemAvailable": available, "MemFree": free, "Hugetlb": huge}
    kib |= {"Shmem": 1, "SwapFree": 2, "ShmemHugePages": 3, "Active(anon)": 4, "HugePages_Total": 5}
    lines = [f"{name}: {value:8} kB\n" for name, value in kib.items()]
    (folder / "meminfo").write_text("".join(random.sample(lines, len(lines))))
    assert memory.meminfo(str(folder))[:5] == tuple(
        n * 1024 for n in (available + other, available, free, 1, 2)
    )
    (folder / "pressure").write_text(
        f"some avg10=0.00 avg60=0.00 avg300=0.00 total={stalled}\nfull total=1\n"
    )
    assert memory.stalled_seconds(Held(), str(folder / "pressure")) == stalled / 1e6
    assert files.keyed("".join(f"{name} {value}\n" for name, value in kib.items())) == kib


def netlink(datagrams):
    """Stands in for the next socket that is made."""
    fake = MagicMock()
    fake.__enter__.return_value = fake
    fake.recv.side_effect = [*datagrams, BlockingIOError]
    return patch.object(socket, "socket", return_value=fake)


FORK, EXEC, UID, SID, COMM, EXIT = 0x1, 0x2, 0x4, 0x80, 0x200, 0x8000_0000


@given(
    st.lists(st.tuples(st.sampled_from([0, FORK, EXEC, UID, SID, COMM, EXIT]), PID, PID, st.booleans())),
    st.binary(max_size=51),
    st.booleans(),
)
def test_process_events_as_cn_proc_h_lays_them_out(events, runt, births):
    datagrams, expected = [runt], []
    for what, tgid, child, is_thread in events:
        event = struct.pack("=IIQIIII8x", what, 1, 2**60, tgid + 1, tgid, child + is_thread, child)
        message = struct.pack("=IIIIHH", 1, 1, 5, 0, len(event), 0) + event
        datagrams.append(struct.pack("=IHHII", 16 + len(message), 3, 0, 5, 0) + message)
        born = births and what == FORK and not is_thread
        expected += [tgid] if what in (EXEC, UID, COMM) else [child] if born else []
    # The kernel runs the feed's filter on a socket of any kind.
    sender, receiver = socket.socketpair(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    unbound = MagicMock(wraps=receiver, bind=MagicMock(), send=MagicMock())
    in_host = patch.object(connector, "_HOST_PID_NAMESPACE", os.stat("/proc/self/ns/pid").st_ino)
    with sender, receiver, in_host, patch.object(socket, "socket", return_value=unbound):
        feed = connector.ProcessEvents(births)
        for datagram in datagrams:
            sender.send(datagram)
        assert feed.drain() == (expected, False)


ATTRIBUTES = st.lists(st.tuples(st.integers(1, 20), st.binary(max_size=9)), max_size=3)


@given(st.lists(st.tuples(U32, U64, U64, st.integers(0, 65535), ATTRIBUTES), max_size=4), st.integers(0, 4))
def test_sockets_as_inet_diag_h_lays_them_out(listed, cut):
    messages = []
    for inode, cookie, cgroup, port, others in listed:
        body = struct.pack("=BBxx2s38xQ16xI", 2, 10 if port else 1, port.to_bytes(2, "big"), cookie, inode)
        for kind, value in others + [(21, struct.pack("=Q", cgroup))] * bool(cgroup):
            body += struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)
        messages.append(struct.pack("=IHHII", 16 + len(body), 20, 2, 0, 0) + body)
    done, wanted = struct.pack("=IHHIIi", 20, 3, 2, 0, 0, 0), {each[0] for each in listed[::2]}
    with netlink([b"".join(messages[:cut]), b"".join(messages[cut:]) + done]):
        found = list(sockets.dump(socket.AF_INET, socket.IPPROTO_TCP, wanted))
    assert found == [each[:4] for each in listed if each[0] in wanted or each[3]]
