"""Placement on random topologies of up to 512 CPUs, what is refused, and what is stored."""

import itertools
import json
import random
from collections import Counter

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from colod.config import Config, Group, Qos, load
from colod.config.cores import Placement
from colod.config.keys import InvalidError
from colod.config.schema import Node
from colod.control.cores.check import check_cores
from colod.control.cores.placement import Choice, choices, place
from colod.errors import ConfigError
from colod.groups.cores.store import Store
from colod.host.cores import sysfs
from colod.model.topology import Core, Topology

SEEDS = st.integers(0, 2**32)


def machine(sockets=2, nodes=1, caches=1, cores=2, threads=2, adjacent=True):
    """Each count is within the one before. Siblings are numbered side by side, or a whole round apart."""
    total, found = sockets * nodes * caches * cores, []
    for index in range(total):
        cpus = (index * threads + t if adjacent else index + t * total for t in range(threads))
        node = index // (caches * cores)
        found.append(Core(tuple(cpus), index // cores, node, node // nodes))
    return Topology(tuple(found), memory_nodes=frozenset(range(sockets * nodes)))


def without(topology, gone):
    parts = (msgspec.structs.replace(c, cpus=tuple(sorted(set(c.cpus) - gone))) for c in topology.cores)
    return msgspec.structs.replace(topology, cores=tuple(core for core in parts if core.cpus))


def random_machine(rng, regular=False):
    shape = [rng.choice(options) for options in ((1, 2, 4), (1, 1, 2, 4), (1, 2, 4))]
    threads = rng.choice((1, 2, 2, 4, 8))
    most = 512 // (shape[0] * shape[1] * shape[2] * threads)
    topology = machine(*shape, rng.choice((most, rng.randint(1, most))), threads, rng.random() < 0.5)
    if regular:
        return topology
    others = sorted(topology.online - {0})
    gone, isolated = (
        set(rng.sample(others, rng.choice((0, len(others) // 16, len(others) // 3)))) for _ in "ab"
    )
    return msgspec.structs.replace(without(topology, gone), isolated=frozenset(isolated))


def config_of(node=None, **asks):
    """Each ask is `cpus`, or that and a placement."""
    pairs = {name: ask if isinstance(ask, tuple) else (ask, None) for name, ask in asks.items()}
    classes = itertools.cycle((Qos.LSE, Qos.LSR))
    groups = {name: Group(next(classes), cpus=cpus, placement=way) for name, (cpus, way) in pairs.items()}
    return Config(node=Node(cpus=node), groups=groups)


def random_config(rng, topology):
    asks, cores, online = {}, rng.sample(topology.cores, len(topology.cores)), sorted(topology.online)
    for index in range(rng.randint(1, 8)):
        if rng.random() < 0.25 and cores:
            cpus = cores.pop().cpus
            asks[f"g{index}"] = frozenset(cpus[: rng.randint(1, len(cpus))])
        else:
            asks[f"g{index}"] = rng.randint(1, max(1, len(online) // 4)), rng.choice(list(Placement))
    node = frozenset(online[: max(1, len(online) * 3 // 4)]) if rng.random() < 0.2 else None
    return config_of(node, **asks)


def check_rules(config, topology, reserved):
    managed = topology.online & (config.node.cpus or topology.online)
    held = [cpu for reservation in reserved.values() for cpu in reservation.held]
    pool = managed - topology.isolated - set(held)
    assert len(held) == len(set(held)) and set(held) <= managed
    assert pool, "a shared pool is always left"
    parts = [set(core.cpus) & managed for core in topology.cores]
    spare = [part for part in parts if part and part <= pool]
    for name, reservation in reserved.items():
        asked, touched = config.groups[name].cpus, [part for part in parts if part & reservation.held]
        assert set(reservation.cpus) <= reservation.held and len(reservation.cpus) == len(
            set(reservation.cpus)
        )
        assert all(part - topology.isolated <= reservation.held for part in touched), "cores are held whole"
        assert reservation.nodes == {
            core.node for core in topology.cores if reservation.held & set(core.cpus)
        }
        if isinstance(asked, frozenset):
            assert set(reservation.cpus) <= asked
            assert set(reservation.cpus) == asked & managed or any(pool <= part for part in parts)
        else:
            assert not reservation.held & topology.isolated
            assert len(reservation.cpus) < asked + max(map(len, touched), default=1), (
                "no core more than it takes"
            )
            assert len(reservation.cpus) >= asked or spare in ([], [pool]), (
                "it is short only if nothing is left"
            )


@given(SEEDS)
def test_seats_are_whole_disjoint_and_leave_a_pool_through_hotplug(seed):
    rng = random.Random(seed)
    topology = random_machine(rng)
    config = random_config(rng, topology)
    reserved = place(config, topology, {})
    check_rules(config, topology, reserved)
    assert place(config, topology, choices(config, reserved)) == reserved

    gone = set(rng.sample(sorted(topology.online - {0}), len(topology.online) // 20))
    moved = place(config, without(topology, gone), choices(config, reserved))
    check_rules(config, without(topology, gone), moved)
    if all(
        len(reservation.cpus) >= reservation.asked for reservation in (*reserved.values(), *moved.values())
    ):
        for name, reservation in reserved.items():
            assert set(reservation.cpus) - gone <= set(moved[name].cpus), (
                "nobody loses a CPU that is still there"
            )
    check_rules(config, topology, place(config, topology, choices(config, moved)))


@given(SEEDS)
def test_adding_or_removing_a_group_moves_no_other(seed):
    rng = random.Random(seed)
    topology = random_machine(rng)
    config = random_config(rng, topology)
    reserved = place(config, topology, {})
    groups = dict(list(config.groups.items())[1:][::-1]) | {"a": Group(Qos.LSE, cpus=rng.randint(1, 16))}
    after = place(msgspec.structs.replace(config, groups=groups), topology, choices(config, reserved))
    for name, reservation in list(reserved.items())[1:]:
        assert after[name] == reservation or len(reservation.cpus) < reservation.asked


@given(SEEDS)
def test_a_group_is_packed_into_one_cache_or_node_if_one_has_room(seed):
    rng = random.Random(seed)
    topology = random_machine(rng)
    config = random_config(rng, topology)
    config = msgspec.structs.replace(config, node=Node())
    reserved, count = place(config, topology, {}), rng.randint(1, max(1, len(topology.online) // 6))
    taken = topology.isolated.union(*(reservation.held for reservation in reserved.values()))
    free = [core for core in topology.cores if taken.isdisjoint(core.cpus)]
    config = msgspec.structs.replace(config, groups=config.groups | {"z": Group(Qos.LSR, cpus=count)})
    held = place(config, topology, choices(config, reserved))["z"].held
    for level in ("cache", "node", "socket"):
        room = Counter(getattr(core, level) for core in free for _ in core.cpus)
        if max(room.values(), default=0) >= count and len(held) >= count:
            assert len({getattr(core, level) for core in free if held & set(core.cpus)}) == 1


@given(SEEDS)
def test_spreading_is_even_and_the_check_refuses_exactly_what_leaves_no_pool(seed):
    rng = random.Random(seed)
    topology = random_machine(rng, regular=True)
    width, total = len(topology.cores[0].cpus), len(topology.online)
    counts = [rng.randint(1, max(1, total * 2 // 3)) for _ in range(rng.randint(1, 3))]
    config = config_of(**{f"g{index}": (count, Placement.SPREAD) for index, count in enumerate(counts)})
    if sum(-(-count // width) * width for count in counts) >= total:
        with pytest.raises(InvalidError, match="no shared pool"):
            check_cores(config, topology, topology.online)
        return
    check_cores(config, topology, topology.online)
    held = place(config_of(a=(counts[0], Placement.SPREAD)), topology, {})["a"].held
    shares = [
        sum(c.cpus[0] in held for c in topology.cores if c.node == node) for node in topology.memory_nodes
    ]
    assert max(shares) - min(shares) <= 1


def test_the_largest_host_is_filled_to_its_last_core():
    topology = machine(4, 2, 4, 8, 2, adjacent=False)
    config = config_of(**{f"g{index}": 2 for index in range(255)})
    reserved = place(config, topology, {})
    check_rules(config, topology, reserved)
    assert topology.online - set().union(*(reservation.held for reservation in reserved.values())) == {0, 256}


def test_a_group_grows_in_place_or_moves_to_stay_on_one_node_and_shrinks_to_its_first_cores():
    topology = machine(cores=4)
    before = {"a": Choice((12, 13), 2), "b": Choice((8, 9, 10, 11), 4)}
    assert place(config_of(a=4, b=4), topology, before)["a"].cpus == (12, 13, 14, 15)
    assert place(config_of(a=6, b=4), topology, before)["a"].nodes == {0}
    assert place(config_of(a=2, b=1), topology, before)["b"].cpus == (8, 9)


def test_a_sibling_that_returns_sends_the_borrowed_core_back():
    topology, config = machine(), config_of(a=2)
    away = place(config, without(topology, {7}), {"a": Choice((6, 7), 2)})
    assert away["a"].cpus == (6, 4, 5)
    assert place(config, topology, choices(config, away))["a"].cpus == (6, 7)


@pytest.mark.parametrize(
    ("asks", "isolated", "words"),
    [
        (("cpus = 3", "cpus = 3"), (), "4 (a, which asks for 3) + 4 (b, which asks for 3) of 8 CPUs"),
        (('cpus = "0,2,4"', "cpus = 1"), (), "6 (a, which asks for 3) + 2 (b, which asks for 1) of 8"),
        (("cpus = 2", "cpus = 2"), (4, 5, 6, 7), "2 (a) + 2 (b) of 4 CPUs (8 less the isolated 4-7)"),
        (("cpus = [2]", "cpus = [3]"), (), "CPUs 2-3 are one physical core, which a and b both name"),
        (('cpus = "2-5"', 'cpus = "4-6"'), (), "CPU 4-5 is reserved twice, by 2-5 (a) and 4-6 (b)"),
        (("cpus = 2", 'cpus = "7-9"'), (), "CPU 8-9 is not managed (hint: choose from 0-7)"),
        (("cpus = 4", "cpus = 4"), (), "4 (a) + 4 (b) of 8 CPUs, which leaves no shared pool"),
        (("cpus = 2", 'cpus = "2-3"\nplacement = "spread"'), (), "only a count"),
        (("cpus = 2", "bind_memory = false"), (), "reserves no CPUs"),
    ],
)
def test_a_reservation_that_does_not_fit_is_refused_with_the_arithmetic(tmp_path, asks, isolated, words):
    file, topology = tmp_path / "c.toml", msgspec.structs.replace(machine(), isolated=frozenset(isolated))
    file.write_text("".join(f'[groups.{n}]\nqos = "LSE"\n{ask}\n' for n, ask in zip("ab", asks, strict=True)))
    with pytest.raises(ConfigError, match=r"c\.toml: groups\.b\.") as caught:
        load(file, topology.online, check=lambda config: check_cores(config, topology, topology.online))
    assert words in str(caught.value)


def test_offline_cpus_do_not_keep_a_config_from_loading():
    topology, config = without(machine(), {4, 5, 6, 7}), config_of(a=frozenset({6, 7}), b=4)
    check_cores(config, topology, frozenset(range(8)))
    assert {name: reservation.cpus for name, reservation in place(config, topology, {}).items()} == {
        "a": (),
        "b": (2, 3),
    }


def test_the_store_has_a_version_survives_damage_and_leaves_a_newer_file_alone(tmp_path):
    file, store = tmp_path / "placement.json", Store(tmp_path)
    store.save()
    assert not file.exists()
    store.choices = {"db": Choice((6, 7, 4, 5), 3)}
    store.save()
    groups = {"db": {"cpus": [6, 7, 4, 5], "asked": 3, "placement": "pack"}}
    assert json.loads(file.read_text()) == {"version": 1, "groups": groups}
    assert Store(tmp_path).choices == store.choices
    file.write_text('{"version": 1, "gro')
    assert Store(tmp_path).choices == {}
    file.write_text('{"version": 2}')
    for folder, word in ((tmp_path, "newer colod"), (file / "below", "cannot write")):
        other = Store(folder)
        other.choices = store.choices
        other.save()
        assert word in other.problem
    assert file.read_text() == '{"version": 2}'


def test_the_topology_is_read_from_sys(tmp_path):
    texts = {"cpu/online": "0-2,4-6", "cpu/isolated": "6", "node/online": "0-2", "node/has_memory": "0,2"}
    texts |= {"node/node0/cpulist": "0-1,4-5", "node/node1/cpulist": "2,6", "node/node2/cpulist": ""}
    for cpu in (0, 1, 2, 4, 5, 6):
        pair = f"{cpu % 4},{cpu % 4 + 4}"
        texts[f"cpu/cpu{cpu}/topology/thread_siblings_list"] = pair
        texts[f"cpu/cpu{cpu}/topology/physical_package_id"] = "1" if cpu % 4 == 2 else "-1"
        for index, (level, shared) in enumerate(((3, "2,6" if cpu % 4 == 2 else "0-1,4-5"), (1, pair))):
            texts[f"cpu/cpu{cpu}/cache/index{index}/level"] = level
            texts[f"cpu/cpu{cpu}/cache/index{index}/shared_cpu_list"] = shared
    kib = {
        "MemTotal": 8192,
        "MemFree": 100,
        "Inactive(file)": 15,
        "Active(file)": 5,
        "SReclaimable": 3,
        "AnonPages": 7,
    }
    texts["node/node0/meminfo"] = "\n".join(f"Node 0 {name}:   {size} kB" for name, size in kib.items())
    texts["node/node0/hugepages/hugepages-2048kB/nr_hugepages"] = 3
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    found = sysfs.topology(str(tmp_path))
    assert found.cores == (Core((0, 4), 0, 0, 0), Core((1, 5), 0, 0, 0), Core((2, 6), 2, 1, 1))
    assert (found.isolated, found.memory_nodes) == ({6}, {0, 2})
    assert sysfs.node_memory([0, 2], str(tmp_path)) == {0: (2048 << 10, 123 << 10, 7 << 10)}
