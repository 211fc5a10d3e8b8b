"""The memory controllers, on a node of 1000 MiB."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from colod.config import Qos, load
from colod.config.memory import Memory, Strategy
from colod.control.memory.ceiling import Level
from colod.control.memory.plan import Circumstances, MemoryPlan, cold_cache, divide, plan
from colod.control.memory.protection import moving_wants, protect
from colod.core.readings.memory import CgroupMemory, MemoryUse, Shortfall
from colod.errors import ConfigError
from colod.host.kernel.memory import meminfo
from colod.model.layout import Cgroup, GroupLayout, HostState, Layout, Machine

MIB = 2**20
FSSR, DYNLEVEL = Memory(), Memory(strategy=Strategy.DYNLEVEL)
HARM = Shortfall("web", 0.3, 0)


def sample(time, others=200, anon=100, cache=0, swap=0, hot=0, harm=None, **rates):
    """`others` is what services and the system cannot give back."""
    use = CgroupMemory((anon + cache) * MIB, cache * MIB, cache * MIB, **rates)
    available = (1000 - others - anon) * MIB
    return MemoryUse(
        time,
        1000 * MIB,
        available,
        available - (cache + hot) * MIB,
        swap * MIB,
        {"/be": use},
        hot * MIB,
        {},
        harm,
    )


class Loop:
    def __init__(self, config, v1=False):
        self.config, self.v1, self.plan, self.time = config, v1, MemoryPlan(), 0.0

    def run(self, seconds=0.2, holding=False, services=True, **load):
        """Returns BE's limit in MiB."""
        given = Circumstances(self.v1, services=services, holding=holding)
        for _ in range(round(seconds / 0.2)):
            self.time += 0.2
            self.plan = plan(self.plan, self.config, sample(self.time, **load), given)
        limit = (self.plan.limits if self.v1 else self.plan.highs).get("/be")
        return limit and round(limit / MIB)


def test_fssr_cuts_at_once_and_gives_back_in_steps_after_calm():
    loop = Loop(FSSR)
    assert loop.run(cache=500) == 700
    assert loop.run(others=600, cache=250) == 300
    assert loop.run(9.6) == 300
    assert loop.run(5.4) == pytest.approx(400, abs=12)
    assert loop.run(30) == pytest.approx(700, abs=10)


def test_the_services_hot_cache_is_not_bes_room():
    assert Loop(FSSR).run(hot=250) == 450


def test_a_harmed_service_cuts_from_actual_use_until_be_refaults():
    loop = Loop(FSSR)
    loop.run(1, cache=200)
    assert loop.run(cache=200, harm=HARM) == 270
    assert loop.run(5, cache=170, harm=HARM, refaults=50 * MIB) == 270
    assert loop.run(5, cache=170, harm=HARM) == 270
    assert loop.run(30, cache=170, harm=HARM) == 110


def test_a_cut_stops_at_anonymous_memory_and_stalls_no_job():
    loop = Loop(FSSR)
    loop.run(anon=400)
    assert loop.run(others=580, anon=400) == 410
    assert loop.run(others=540, anon=440) == 450 and loop.plan.ceiling.limit == 410 * MIB
    assert loop.run(others=580, anon=400, swap=500) == 410 and loop.plan.ceiling.limit == 320 * MIB


@pytest.mark.parametrize("config", [FSSR, DYNLEVEL])
def test_a_ceiling_under_which_be_thrashes_is_lifted_in_time_but_not_for_a_held_job(config):
    loop, thrashing = Loop(config), {"cache": 600, "stall": 0.9, "refaults": 90 * MIB, "thrash": 90 * MIB}
    assert loop.run(29, **thrashing) == 700
    assert loop.run(1.6, **thrashing) is None
    assert loop.run(31, cache=600)
    assert loop.run(90, anon=700, holding=True) and loop.plan.strain.released_until < 70


def test_a_job_stalled_by_slow_recovery_gets_the_room_that_there_is():
    loop = Loop(FSSR)
    assert loop.run() and loop.run(others=700) == 200
    assert loop.run(2.4, anon=210, holding=True) == 700


def test_a_job_may_grow_into_its_room_while_a_service_is_harmed():
    loop = Loop(FSSR)
    assert loop.run(5, harm=HARM) < 120
    assert loop.run(3, anon=130, harm=HARM, holding=True) > 150


def test_streaming_at_the_ceiling_is_no_stall_but_thrashing_is():
    loop = Loop(FSSR)
    loop.run(60, cache=600, stall=0.6, refaults=90 * MIB)
    assert loop.plan.strain.stalled_for(loop.time) == 0
    loop.run(5, cache=600, stall=0.6, refaults=90 * MIB, thrash=90 * MIB)
    assert loop.plan.strain.stalled_for(loop.time) > 4


def test_dynlevel_climbs_at_once_and_steps_down_with_hysteresis():
    loop = Loop(DYNLEVEL)

    def level(seconds=0.2, **load):
        return loop.run(seconds, **load), loop.plan.ceiling.level

    assert level() == (None, Level.NONE)
    assert level(cache=500) == (700, Level.SOFT)
    assert level(60, cache=440) == (700, Level.SOFT)
    assert level(others=400, cache=440) == (110, Level.RECLAIM)
    assert level(others=870) == (110, Level.HARD)
    assert loop.plan.limits == {"/be": 130 * MIB}
    assert [level(10.2)[1] for _ in range(3)] == [Level.RECLAIM, Level.SOFT, Level.NONE]
    assert not loop.plan.limits


def test_a_full_cache_never_brings_the_hard_limit():
    loop = Loop(DYNLEVEL)
    loop.run(cache=695)
    assert (loop.plan.ceiling.level, loop.plan.limits) == (Level.RECLAIM, {})


def test_none_sets_nothing_and_reclaims_nothing():
    config = Memory(strategy=Strategy.NONE)
    assert Loop(config).run(others=800, cache=90, harm=HARM) is None
    assert cold_cache(MemoryPlan(), config, sample(0, cache=690)) == {}


def test_cold_cache_goes_only_while_little_is_free_and_be_does_not_miss_it():
    def taken(**load):
        now = sample(0, **load)
        return cold_cache(plan(MemoryPlan(), FSSR, now, Circumstances()), FSSR, now)

    assert taken(cache=400) == taken(cache=600, refaults=9 * MIB) == taken(others=790, cache=5) == {}
    assert taken(cache=600) == {"/be": 20 * MIB}


def test_v1s_hard_limit_takes_cache_but_stays_above_anonymous_memory():
    loop = Loop(FSSR, v1=True)
    assert loop.run(cache=500) == 700
    assert loop.run(others=680, anon=300) == 350
    assert loop.run(anon=300, cache=50) == 500
    assert loop.run(anon=300) == 700  # with no cache to hold back, a job may take all the room at once
    assert loop.run(anon=300, harm=HARM) == 500
    assert not loop.plan.highs
    assert loop.run(anon=300, services=False) is None


@given(
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 400)), min_size=1, max_size=6),
    st.integers(1, 1000),
)
def test_units_in_place_share_one_ceiling(sizes, limit):
    uses = {f"/{index}": CgroupMemory(fixed + cache, cache) for index, (fixed, cache) in enumerate(sizes)}
    whole = MemoryUse(0, 1000, 0, be=uses)
    parts = divide(limit, whole)
    assert sum(parts.values()) == pytest.approx(limit)
    assert limit < whole.be_fixed or all(parts[path] >= use.fixed for path, use in uses.items())


def test_huge_pages_are_not_usable_and_zfs_cache_is_available(tmp_path):
    lines = "MemTotal: 1000 kB\nMemFree: 20 kB\nMemAvailable: 30 kB\nSwapFree: 0 kB\nShmem: 1 kB\n"
    (tmp_path / "meminfo").write_text(lines + "HugePages_Total:     100\nHugepagesize:  2 kB\n")
    assert meminfo(str(tmp_path))[:2] == (800 * 1024, 30 * 1024)
    (tmp_path / "meminfo").write_text(lines + "HugePages_Total: 100\nHugepagesize: 2 kB\nHugetlb: 300 kB\n")
    (tmp_path / "spl/kstat/zfs").mkdir(parents=True)
    arc = "13 1 0x01 123 33456 1 2\nname  type data\nc_min  4  102400\nsize  4  614400\ndata_size  4  9\n"
    (tmp_path / "spl/kstat/zfs/arcstats").write_text(arc + "mfu_size  4  409600\nmfu_ghost_size  4  1\n")
    found = meminfo(str(tmp_path))
    assert (found.usable, found.available, found.zfs_hot) == (700 * 1024, 530 * 1024, 300 * 1024)


def test_the_mark_for_refaults_grows_with_the_host_unless_it_is_set():
    assert [FSSR.refault_mark(gib << 30) // MIB for gib in (1, 64, 2048)] == [4, 4, 128]
    assert Memory(refault_rate=MIB).refault_mark(2 << 40) == MIB


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[evict]\nlow_percent = 95", r"evict.low_percent: .* below high_percent \(94%\)"),
        ("[evict]\nhigh_percent = 99", r"evict.high_percent: .* above critical_percent"),
        ("[memory]\nreclaim_percent = 30", r"memory.reclaim_percent: .* below soft_percent"),
        ("[memory]\nhard_percent = 9", r"memory.hard_percent: .* below reclaim_percent"),
        ("[memory]\nmin_percent = 95", r"memory.min_percent: .* below backstop_percent"),
        ('[memory]\ndefault_low = "2G"', r"memory.default_low: it protects 2 GiB"),
        ('[evict]\nhook = "notify --now"', r"evict.hook: .* not an absolute path"),
        ('[evict]\nhook = "/bin/echo \'a"', r"evict.hook: .*quotation"),
        ("[evict]\nhook = ['/bin/echo', 1]", r"evict.hook: .* list of texts"),
        ('[groups.a]\nqos = "BE"\nmemory_low = "1M"', r"groups.a.memory_low: only services"),
        ('[groups.a]\nqos = "LS"\non_starvation = "evict"', r"groups.a.on_starvation: only BE"),
        (
            '[groups.a]\nqos = "LS"\nmemory_min = "600M"\n[groups.b]\nqos = "LS"\nmemory_low = "50%"',
            r"groups.b.memory_low: protection adds up to 600 MiB \(a\) \+ 500 MiB \(b\), and this host has 1000",
        ),
    ],
)
def test_bad_settings_are_refused_by_name(tmp_path, text, complaint):
    (tmp_path / "colod.toml").write_text(text)
    with pytest.raises(ConfigError, match=complaint):
        load(tmp_path / "colod.toml", memory=1000 * MIB)


def test_protection_follows_the_working_set_and_leaves_the_system_its_share(read_config):
    config = read_config('[groups.web]\nqos = "LS"\n[groups.db]\nqos = "LS"\nmemory_low = "200M"')
    groups = {
        name: GroupLayout(name, Qos.LS, None, in_place=(Cgroup(f"/system.slice/{name}.service"),))
        for name in config.groups
    }
    host = HostState(config, Layout(groups=groups), Machine(usable_memory=1000 * MIB))

    def protected(hot, available, huge=0, unowned=0):
        uses = {
            "/system.slice/web.service": CgroupMemory(600 * MIB, 500 * MIB, hot=hot * MIB, huge=huge * MIB),
            "/system.slice/db.service": CgroupMemory(250 * MIB, 100 * MIB, huge=huge * MIB),
        }
        found = protect(host, uses, available * MIB, v1=False, unowned=unowned * MIB)
        lows = {want.cgroup.path: round(want.value / MIB) for want in moving_wants(host, found.lows)}
        return found.cache // MIB, lows

    assert protected(300, 700) == (350, {"/system.slice": 610, "/system.slice/web.service": 410})
    assert protected(0, 700) == (50, {"/system.slice": 310, "/system.slice/web.service": 110})
    assert protected(300, 200)[0] == 150
    assert protected(0, 700, unowned=300) == (350, protected(0, 700)[1])
    units = {"/system.slice/web.service": 1410, "/system.slice/db.service": 1200}
    assert protected(300, 700, huge=1000) == (350, {"/system.slice": 2610, **units})
