"""The arithmetic of the CPU loop, on made-up loads."""

import itertools
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from colod.config import Config, Group, Priority, Qos
from colod.config.cpu import Cpu, Policy
from colod.control.cpu import ceiling
from colod.control.cpu.plan import CpuPlan, plan
from colod.core import shares
from colod.core.readings.cpu import CpuUse
from colod.model.layout import Cgroup, GroupLayout, HostState, Job, JobKind, Layout, Machine
from colod.model.settings import CPU_MAX

TICK = 0.2


def host_of(cpus, policy=Policy.CFS_QUOTA, in_place=(), **priorities):
    groups = {}
    for name, priority in (priorities or {"etl": Priority.BATCH}).items():
        own = Cgroup(f"/be/{name}", owned=True, be=True)
        units = (Cgroup(f"/system.slice/{name}.service", be=True),) * (name in in_place)
        groups[name] = GroupLayout(name, Qos.BE, priority, own, units, (Job("j", name, JobKind.RUN, own),))
    cores = tuple((cpu, cpu + cpus // 2) for cpu in range(cpus // 2))
    config = Config(cpu=Cpu(policy=policy), groups=dict.fromkeys(groups, Group(Qos.BE)))
    machine = Machine(tuple(range(cpus)), cores, controllers={"cpu": 2, "cpuset": 2})
    return HostState(config, Layout(Cgroup("/be", owned=True, be=True), None, groups), machine)


def follow(host, loads):
    """The ceiling and the plan after each tick."""
    state, planned, steps = None, CpuPlan(), []
    for index, load in enumerate(loads):
        snapshot = CpuUse(index * TICK, TICK, load)
        state = ceiling.step(state, host.config.cpu, len(host.machine.cpus), snapshot, 65)
        planned = plan(planned, host, snapshot, state.cores, "test")
        steps.append((state.cores, planned))
    return steps


def resizes(values):
    return len(list(itertools.groupby(values))) - 1


def test_it_cuts_at_once_returns_slowly_and_keeps_a_floor():
    cores = [c for c, _ in follow(host_of(8), [1] * 10 + [4] * 10 + [8] * 10 + [1] * 50)]
    assert cores[9] == pytest.approx(4.2)
    assert cores[10] == pytest.approx(1.2)
    assert cores[20] == pytest.approx(0.4)
    assert max(b - a for a, b in itertools.pairwise(cores)) <= 8 * 0.1 * TICK + 1e-9
    assert cores[-1] == pytest.approx(4.2, abs=0.04)


def test_noise_in_the_readings_neither_biases_nor_shakes_the_ceiling():
    noise = random.Random(1)
    cores = [c for c, _ in follow(host_of(2), [0.5 + noise.uniform(-0.05, 0.05) for _ in range(300)])][10:]
    assert all(abs(value - 0.8) < 0.05 for value in cores)
    assert resizes(cores) < 30


@given(
    st.sampled_from([2, 8, 64]), st.sampled_from(Policy), st.lists(st.floats(0, 1), min_size=1, max_size=40)
)
def test_the_limit_stays_between_the_floor_and_the_threshold(cpus, policy, loads):
    for cores, planned in follow(host_of(cpus, policy), [load * cpus for load in loads]):
        assert cpus * 0.05 - 1e-9 <= cores <= cpus * 0.65 + 1e-9
        limit = min(
            planned.quotas.get("/be", math.inf), len(planned.choice.cpus) if planned.choice else math.inf
        )
        assert cpus * 0.05 * 0.75 <= limit <= cores + 0.11


@pytest.mark.parametrize("cpus", [8, 64])
@pytest.mark.parametrize("ticks_per_swing", [1, 5, 20])
@pytest.mark.parametrize("first", [1, -1])
def test_a_wobble_at_a_core_boundary_does_not_flap_but_a_spike_cuts(cpus, ticks_per_swing, first):
    boundary = cpus * 0.65 - 3
    wobble = [boundary + first * 0.03 * cpus * (-1) ** (n // ticks_per_swing) for n in range(600)]
    *sets, after_spike = [p.choice.cpus for _, p in follow(host_of(cpus, Policy.CPUSET), [*wobble, cpus])]
    assert resizes(sets) <= 2
    assert all(
        set(later) <= set(earlier) or set(earlier) <= set(later)
        for earlier, later in itertools.pairwise(sets)
    )
    assert len(after_spike) == max(1, int(cpus * 0.05))


def test_a_cpuset_grows_back_in_whole_cores_and_keeps_what_it_had():
    sets = [p.choice.cpus for _, p in follow(host_of(8, Policy.CPUSET), [4.1] * 5 + [1.15] * 100)]
    assert (sets[0], sets[-1]) == ((3,), (3, 7, 2, 6))


def test_a_two_cpu_host_is_suppressed_below_one_cpu_under_cpuset():
    (_, idle), (_, busy) = follow(host_of(2, Policy.CPUSET), [0, 1])
    assert (len(idle.choice.cpus), idle.quotas) == (1, {})
    assert busy.quotas["/be"] == pytest.approx(0.3)


def settle(host, limit, appetite):
    """Plays the kernel: each cgroup takes what it wants, within its own quota and the top's."""
    planned, used = CpuPlan(), dict.fromkeys(appetite, 0.0)
    for index in range(80):
        planned = plan(planned, host, CpuUse(index * TICK, TICK, 0, used=used), limit, "test")
        quotas = {want.cgroup.path: want.value.cores for want in planned.wants if want.setting is CPU_MAX}
        used = {path: min(wish, quotas.get(path, math.inf)) for path, wish in appetite.items()}
        inside = sum(cores for path, cores in used.items() if path.startswith("/be/"))
        scale = min(1, quotas["/be"] / inside) if inside else 1
        used = {path: cores * scale if path.startswith("/be/") else cores for path, cores in used.items()}
    return used


def test_priorities_are_served_in_order_whatever_their_appetite():
    host = host_of(16, m=Priority.MID, b=Priority.BATCH, f=Priority.FREE)
    used = settle(host, 4, {"/be/m": 1, "/be/b": 8, "/be/f": 16})
    assert used["/be/m"] == pytest.approx(1, abs=0.02)
    assert used["/be/b"] > 2.8
    assert 0.04 < used["/be/f"] <= 0.05
    assert settle(host, 4, {"/be/m": 0, "/be/b": 0, "/be/f": 16})["/be/f"] == pytest.approx(4)


def test_fifty_groups_in_place_share_one_ceiling():
    names = [f"g{n}" for n in range(50)]
    host = host_of(16, in_place=names, **dict.fromkeys(names, Priority.BATCH))
    used = settle(host, 4, {f"/system.slice/{name}.service": 2 for name in names} | {"/be/g0": 2})
    assert sum(used.values()) == pytest.approx(4, abs=0.15)
    assert min(used.values()) > 0.05


@pytest.mark.parametrize("light", [0, 0.1])
def test_units_in_place_stay_under_the_ceiling_when_they_wake_together(light):
    names = [f"g{n}" for n in range(8)]
    host = host_of(16, in_place=names, **dict.fromkeys(names, Priority.BATCH))
    used = {f"/system.slice/{name}.service": light for name in names}
    quotas = plan(CpuPlan(), host, CpuUse(0, TICK, 0, used=used), 4, "test").quotas
    assert sum(quotas[path] for path in (*used, "/be")) == pytest.approx(4)


def test_a_unit_that_wakes_beside_busy_ones_has_its_share_within_a_second():
    host = host_of(16, in_place="mb", m=Priority.MID, b=Priority.BATCH)
    paths, planned, used = ("/system.slice/m.service", "/system.slice/b.service"), CpuPlan(), {}
    for appetite in [(0, 16)] * 20 + [(3, 16)] * 5:
        planned = plan(planned, host, CpuUse(0, TICK, 0, used=used), 4, "test")
        used = {path: min(wish, planned.quotas[path]) for path, wish in zip(paths, appetite, strict=True)}
    assert used[paths[0]] == 3


@given(st.floats(0.05, 64), st.lists(st.tuples(st.integers(1, 3), st.floats(0, 8)), min_size=1, max_size=20))
def test_shares_never_promise_more_than_there_is(supply, wishes):
    claimants = [shares.Claimant(str(n), rank, used) for n, (rank, used) in enumerate(wishes)]
    caps = shares.divide(supply, claimants)
    assert sum(caps.values()) <= max(supply, shares.LEAST * len(claimants)) + 1e-6
    assert min(caps.values()) >= shares.LEAST


def test_a_short_cut_is_one_write_however_many_priorities_there_are():
    host = host_of(16, m=Priority.MID, b=Priority.BATCH, f=Priority.FREE)
    short, long = (plan(CpuPlan(), host, CpuUse(0, TICK, 0), 1, "test", by_quota=x) for x in (True, False))
    assert (short.quotas, len(long.quotas)) == ({"/be": 1}, 4)
