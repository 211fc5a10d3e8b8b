"""Which cores and nodes BE gets, on made-up loads; and the commands that show and complete it."""

import msgspec
import pytest

from colod.apply.tasks.masks import hex_mask
from colod.config import Config, Group, Qos
from colod.config.cores import Cores, Smt
from colod.config.cpu import Cpu, Policy
from colod.control.cores import allowed, binding, lending, nodes, standing
from colod.control.cores.allowed import AllowedCpus, Load, Why
from colod.control.cores.lending import Lending
from colod.control.cores.nodes import Node, Shortage
from colod.control.cores.placement import place
from colod.control.cpu.plan import CpuPlan, plan
from colod.core.readings.cpu import CpuUse
from colod.ctl import dropins
from colod.ctl.main import main as colodctl
from colod.ctl.topology import draw
from colod.host.cores.locality import parse_pages
from colod.host.kernel.memory import PAGE
from colod.model.layout import Cgroup, GroupLayout, HostState, Layout, Machine, Reservations
from colod.model.settings import CPUSET, Manager
from colod.model.standing import CgroupControllers, Standing
from tests.unit.test_placement import machine

ALL = set(range(16))


def host_of(topology=None, cpu=None, reserved=None, **keys):
    topology = topology or machine(cores=4)
    groups = {"web": Group(Qos.LS), "etl": Group(Qos.BE)} | (reserved or {})
    config = Config(cpu=cpu or Cpu(), cores=Cores(**keys), groups=groups)
    layouts = {name: GroupLayout(name, g.qos, None, Cgroup(f"/x/{name}")) for name, g in groups.items()}
    cores = tuple(core.cpus for core in topology.cores)
    found = Machine(tuple(sorted(topology.online)), cores, controllers={"cpuset": 2})
    reservations = Reservations(topology, place(config, topology, {}))
    return HostState(config, Layout(Cgroup("/be"), Cgroup("/ls"), layouts), found, reservations)


def rooms(host, loads, lent=(), short=()):
    """BE's room after each tick of 0.2 s."""
    state, found, core_map = AllowedCpus(), [], allowed.core_map(host)
    for index, others in enumerate(loads):
        load = others if isinstance(others, Load) else Load(others, sum(others.values()))
        state = allowed.step(
            state, host.config, core_map, index * 0.2, load, frozenset(lent), frozenset(short)
        )
        found.append(state)
    return found


def test_a_plain_host_without_reservations_is_left_alone():
    host = host_of(machine(sockets=1, threads=1))
    assert standing.controllers(host.config, host.cores.topology) == CgroupControllers()
    assert (standing.standing(host), standing.batch_wants(host)) == (Standing(), [])


def test_core_scheduling_takes_the_place_of_the_cpuset_only_on_request():
    topology = msgspec.structs.replace(machine(sockets=1), core_scheduling=True)
    methods = [standing.smt_method(host_of(topology, smt=smt).config, topology) for smt in Smt]
    assert methods == ["cpuset", "cpuset", "core_scheduling", None]
    assert (
        "cpuset" not in standing.controllers(host_of(topology, smt=Smt.CORE_SCHEDULING).config, topology).be
    )


def test_isolated_cpus_stay_with_the_system_and_out_of_the_pools():
    topology = msgspec.structs.replace(machine(), isolated=frozenset({6, 7}))
    host = host_of(topology, reserved={"db": Group(Qos.LSE, cpus=2)})
    reservations = msgspec.structs.replace(host.cores, neighbours=(Cgroup("/system.slice"),))
    wants = standing.standing(msgspec.structs.replace(host, cores=reservations)).wants
    sets = {want.cgroup.path: want.value for want in wants if want.setting is CPUSET}
    assert (sets["/x/db"], sets["/x/web"], sets["/system.slice"]) == (
        {4, 5},
        {0, 1, 2, 3},
        {0, 1, 2, 3, 6, 7},
    )
    assert standing.for_batch(host) == {0, 1, 2, 3}


def test_cores_are_lent_after_a_quiet_and_recalled_at_the_first_busy_reading():
    host = host_of(reserved={"db": Group(Qos.LSR, cpus=8), "hot": Group(Qos.LSE, cpus=2)})
    reserved, state, lent = {"db": host.cores.reserved["db"]}, Lending(), []
    for second, used in enumerate([0.0, 0.0, 0.4, 0.6, 0.0, 0.0, None]):
        state = lending.step(state, host.config.cores, reserved, second, {} if used is None else {"db": used})
        lent.append("db" in state.lent)
    assert lent == [False, False, True, False, False, True, False]
    open_to_be = ALL - host.cores.reserved["hot"].held
    assert rooms(host, [{}], lent=["db"])[0].cpus == open_to_be
    assert rooms(host, [{}])[0].cpus == open_to_be - reserved["db"].held


def test_be_loses_a_whole_core_at_once_and_a_wobble_does_not_give_it_back():
    wobble = [{3: 0.25 + 0.03 * (-1) ** tick} for tick in range(50)]
    steps = rooms(host_of(numa=False), [{}, *wobble, *[{}] * 11])
    assert [step.cpus for step in steps[:52]] == [ALL] + [ALL - {2, 3}] * 51
    assert (steps[1].closed, steps[-1].cpus) == ({2: Why.SMT}, ALL)


def test_system_work_alone_costs_be_nothing():
    assert rooms(host_of(), [Load({3: 1.0, 4: 1.0}, services=0.0)])[0].cpus == ALL
    assert rooms(host_of(), [Load({3: 1.0, 12: 1.0}, 1.0, located={12: 1.0})])[0].cpus >= set(range(8))


def test_be_keeps_a_floor_that_does_not_wander():
    loads = [dict.fromkeys(ALL, 0.9) | {tick % 16: 0.8} for tick in range(40)]
    assert {step.cpus for step in rooms(host_of(), loads)} == {frozenset({0, 1})}


def test_be_gets_only_the_headroom_of_a_node_where_services_are_busy():
    (step,) = rooms(host_of(smt=Smt.OFF), [{8: 1.0, 9: 1.0, 10: 0.2}])  # 8 x 80% - 2.2 = 4.2
    assert step.cpus >= set(range(8)) and len(step.cpus) == 12 and step.closed[8] is Why.NODE_CPU
    assert rooms(host_of(), [{}], short=[1])[0].cpus == set(range(8))


def test_the_cpuset_policy_chooses_among_the_cpus_that_are_left():
    host, snapshot = host_of(cpu=Cpu(policy=Policy.CPUSET)), CpuUse(0.0, 0.2, 0.0)
    first = plan(CpuPlan(), host, snapshot, 4.0, "")
    left = frozenset(ALL - set(first.choice.cpus[:2]))
    second = set(plan(first, host, snapshot, 4.0, "", within=left).choice.cpus)
    assert len(second) == 4 and set(first.choice.cpus[2:]) < second < left


@pytest.mark.parametrize(
    ("headrooms", "serves", "batch", "emptied", "avoided"),
    [
        ((5, 60), True, 30, {0}, set()),
        ((5, 30), True, 30, set(), {0}),  # BE's pages would fill the other node
        ((5, 9), True, 0, set(), set()),  # the whole host is short
        ((5, 60), False, 30, set(), set()),
        ((11, 60), True, 30, set(), set()),
    ],
)
def test_a_short_node_is_closed_only_as_far_as_the_others_have_room(
    headrooms, serves, batch, emptied, avoided
):
    seen = {0: Node(100, headrooms[0], serves), 1: Node(100, headrooms[1], False)}
    after = nodes.step(Shortage(), Config(), 0.0, seen, {0: batch})
    assert (after.emptied, after.avoided) == (emptied, avoided)


@pytest.mark.parametrize(
    ("headrooms", "batch", "emptied"),
    [((10, 200, 200), 0.4, {0}), ((10, 200, 200), 40, set()), ((10, 200, 25.7), 0.4, set())],
)
def test_only_few_pages_move_and_only_if_they_fit_on_any_node(headrooms, batch, emptied):
    seen = {n: Node(256 << 30, int(gib * 2**30), n == 0) for n, gib in enumerate(headrooms)}
    after = nodes.step(Shortage(), Config(), 0.0, seen, {0: int(batch * 2**30)})
    assert (after.emptied, after.avoided) == (emptied, {0} - emptied)


def test_a_node_reopens_with_two_reserves_or_when_the_others_fill_up():
    def emptied(*steps):
        state = Shortage()
        for second, (first, other) in enumerate(steps):
            state = nodes.step(
                state, Config(), second, {0: Node(100, first, True), 1: Node(100, other, True)}, {}
            )
        return state.emptied

    assert emptied((5, 60), *[(15, 60)] * 9) == emptied((5, 60), (25, 60)) == {0}
    assert emptied((5, 60), (25, 60), (25, 60)) == emptied((5, 60), (5, 10)) == set()


@pytest.mark.parametrize(
    ("pages", "headrooms", "bound"),
    [
        ({0: 10}, (50, 5, 4, 14, 15, 5), [True, True, False, False, True, True]),  # others fill its node
        ({0: 10, 1: 20}, (25, 24, 34, 35), [True, False, False, True]),  # its remote pages need room too
        ({0: 70}, (20, 4, 20), [True, False, False]),  # it is too large to be bound again
        ({0: 50, 1: 31}, (50,), [False]),
    ],
)
def test_memory_is_unbound_from_a_node_that_runs_short_until_that_has_real_room(pages, headrooms, bound):
    found = [True]
    for headroom in headrooms:
        found.append(binding.fits(pages, frozenset({0}), 100, headroom, found[-1]))
    assert found[1:] == bound


def test_pages_are_read_from_either_versions_numa_stat():
    v2 = "anon N0=10 N1=20\nfile N0=7 N1=0\nshmem N0=2 N1=0\nanon_thp N0=99 N1=99\nfile_mapped N0=1 N1=1"
    assert parse_pages(v2, v1=False)[:2] == ({0: 12, 1: 20}, {0: 5, 1: 0})
    v1 = "file=0 N0=0\nanon=0 N0=0\nhierarchical_file=3 N0=3\nhierarchical_anon=4 N0=4"
    assert parse_pages(v1, v1=True) == ({0: 4 * PAGE}, {0: 3 * PAGE}, {0: 3 * PAGE})
    assert parse_pages("anon N0=1\nfile N0=9\nfile_mapped N0=4", v1=False).movable == {0: 5}


def test_masks_are_spelled_as_the_kernel_and_systemd_do():
    assert hex_mask(frozenset({0, 33, 64})) == "1,2,1"
    ours = CPUSET.property(frozenset({0, 1, 64}), Manager(252, v1=False))
    assert ours.value == [3, *[0] * 7, 1, *[0] * 7]
    assert (ours.stands([], ours.value), ours.stands([6], ours.value)) == (ours.value, [2, *[0] * 7])


def test_the_drawing_names_the_holder_of_each_core():
    def core(first, group=None, be=False, closed=None):
        holder = {"group": group, "qos": group and "LSR", "be": be, "closed": closed}
        return {"cpus": [first, first + 8], "socket": 0, "cache": 0, "managed": True} | holder

    cores = [core(0, be=True), core(1, be=True), core(2, closed="smt"), core(3, "db", True), core(4)]
    node = {"node": 0, "cpu_count": 10, "cpu_headroom": 6.5, "memory": 2**30, "memory_headroom": 2**29}
    nodes = [node | {"be_memory_closed": False, "cores": cores}]
    lines = draw({"applied": True, "offline": [5], "isolated": [4, 12], "nodes": nodes, "groups": []})
    assert lines[:6] == [
        "node 0: 10 CPUs, headroom 6.5; 1 GiB, headroom 512 MiB",
        "  socket 0, cache of CPUs 0-4,8-12",
        "    [0 8] [1 9]  shared, open to BE",
        "    [2 10]       shared, closed to BE: a service is busy on it",
        "    [3 11]       db (LSR), lent to BE",
        "    [4 12]       isolated",
    ]
    assert lines[-2:] == ["Offline: 5", "Isolated: 4,12"]


def test_drop_ins_are_written_only_where_asked_and_spare_other_files(tmp_path, monkeypatch, capsys):
    names = ["a.service", "b@1.service"]
    entry = {"group": "g-1", "slice": r"colod_be-g\x2d1.slice", "running": True}
    monkeypatch.setattr("colod.host.systemd.dropins.UNIT_DIR", tmp_path)
    monkeypatch.setattr(
        dropins,
        "call",
        lambda *_: {"units": [entry | {"unit": name} for name in names], "kept": [], "own_proc": []},
    )
    assert colodctl(["drop-ins"]) == 0 and colodctl(["drop-ins", "--install", "a", "typo"]) == 2
    assert "typo.service needs no drop-in" in capsys.readouterr().err and not list(tmp_path.iterdir())
    assert colodctl(["drop-ins", "--install", "a"]) == colodctl(["drop-ins", "--install", "a"]) == 0
    (file,) = tmp_path.glob("*/*")
    assert file.read_text().endswith("[Service]\nSlice=colod_be-g\\x2d1.slice\n")
    names.append("../c.service")
    assert colodctl(["drop-ins", "--install"]) == 1
    (theirs := file.with_name("override.conf")).touch()
    assert colodctl(["drop-ins", "--remove"]) == 0
    assert list(tmp_path.glob("*/*")) == [theirs]
