"""The slowdown budget's decisions, on a made-up host whose true figures are known."""

import pytest

from colod.control.latency import search
from colod.control.latency.controller import LatencyController
from colod.control.latency.estimate import MEAN, Budget, Effect, Pair, estimate
from colod.core.harm import Resource
from colod.core.holds import NO_HOLDS
from colod.core.readings.latency import Bucket, Served, Suspect
from colod.host.resctrl import read_hardware
from colod.model.layout import Cgroup
from tests.support.resctrl import INTEL, Resctrl
from tests.support.simulated import CPUS, Host, Service
from tests.unit.test_resctrl import on_disk

# The tables that `colodctl init` of 0.1.0 wrote.
PROPOSED = "".join(
    f"[{name}]\nobserve = true\n"
    for name in ("cpu", "cores", "probes", "memory", "evict", "io", "net", "burst", "resctrl", "vendor")
)


def busy(count=3, **options):
    host = Host(**options)
    for number in range(count):
        host.start(f"harmless{number}")
    host.run(15)
    return host


def used(host):
    return sum(job.core_seconds for job in host.jobs.values())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("count", "harm"), [(3, 2.0), (31, 8.0)])
def test_a_new_job_that_does_harm_is_held_alone(seed, count, harm):
    host = busy(count, seed=seed)
    host.start("flood", harm)
    host.run(30, until=host.held)
    host.run(10)
    assert host.held() == {("flood", "cpu")}
    assert host.jobs["flood"].cores * harm < 0.1 and not host.figures()["over_budget"]


@pytest.mark.parametrize("seed", range(2))
def test_jobs_that_were_there_first_and_hide_each_other_are_all_found(seed):
    host = Host(seed=seed)
    for number in range(8):
        host.start(f"job{number}", 3.0 * (number in (2, 7)))
    host.run(60)
    assert host.held() == {("job2", "cpu"), ("job7", "cpu")}


def test_harmless_jobs_lose_little_to_trials_and_are_never_held():
    host = busy(4)
    before = used(host)
    seconds = host.run(600)
    assert not host.said("hold") and used(host) - before > 0.965 * CPUS * seconds
    assert host.figures()["slowdown_range"][0] < 3 and host.figures()["slowdown_range"][1] > -3


def test_the_range_holds_the_truth():
    hits = 0
    for seed in range(20):
        host = Host("[latency]\nmax_slowdown = 100", seed, web=Service(rate=500))
        host.start("job", 0.3)
        host.run(30)
        low, high = host.figures()["slowdown_range"]
        hits += low < 30 < high
        assert high - low < 22
    assert hits >= 17


def test_trials_meet_no_more_of_a_services_requests_because_those_come_in_bursts():
    web = Service(duty=0.25)
    host = busy(4, web=web)
    host.run(30)
    web.asked = web.tried = 0
    host.run(400)
    assert 0 < web.tried < 0.03 * web.asked and host.figures()["slowdown_range"]


@pytest.mark.parametrize("seed", range(3))
def test_harm_that_takes_time_to_come_back_after_a_pause_is_seen(seed):
    host = busy(seed=seed, web=Service(slow_cache=True))
    host.start("flood", 1.6)
    host.run(40, until=host.held)
    assert host.held() == {("flood", "cpu")}


def test_harm_to_a_few_requests_counts_though_the_mean_hides_it():
    host = busy(1, web=Service(rare=0.02))
    host.start("stutter", 0.08)
    host.run(600, until=host.held)
    assert host.held() == {("stutter", "cpu")}


def test_with_too_few_requests_nothing_is_known_and_nothing_is_paused():
    host = Host(web=Service(rate=1))
    host.start("flood", 3.0)
    seconds = host.run(120)
    assert host.figures()["slowdown_percent"] is None and used(host) > 0.99 * seconds
    assert "not known yet" in host.view.status("latency").reason


@pytest.mark.parametrize(("target", "held"), [("20ms", False), ("0.1ms", False), ("1.2ms", True)])
def test_a_target_leaves_batch_work_the_slack_and_one_out_of_reach_costs_it_nothing(target, held):
    host = Host(f'[groups.web]\nlatency_target = "{target}"')
    host.start("flood", 5.0)
    host.run(40)
    assert bool(host.held()) == held


def test_the_worst_off_service_comes_first_and_each_gets_its_own_culprit():
    host = busy(2, web=Service(), db=Service(seconds=1e-3, rate=600))
    host.start("one", {"web": 1.5})
    host.start("two", {"db": 3.0})
    host.run(40)
    assert {(note.data["job"], note.data["service"]) for note in host.said("hold")} == {
        ("one", "web"),
        ("two", "db"),
    }


def test_a_hold_is_just_enough_and_ends_with_the_harm():
    host = busy(1)
    host.start("flood", 0.8)
    host.run(30, until=host.held)
    before = host.jobs["flood"].core_seconds
    seconds = host.run(400)
    assert 0.02 < (host.jobs["flood"].core_seconds - before) / seconds * 0.8 < 0.12
    host.jobs["flood"].harm = {}
    host.run(1500, until=lambda: not host.held())
    assert not host.held() and host.said("release")


def test_a_hold_rests_while_the_service_is_quiet():
    host = busy(1)
    host.start("flood", 2.0)
    host.run(30, until=host.held)
    host.services["web"].rate = 0
    host.run(20)
    assert host.holds is NO_HOLDS and host.figures()["slowdown_percent"] is None
    host.services["web"].rate = 1000
    assert host.run(30, until=host.held) < 3


@pytest.mark.parametrize("harm", [2.0, 0.0])
def test_a_programs_next_run_starts_with_its_verdict_and_is_then_tried(harm):
    host = busy(1)
    host.start("first", 2.0, program="dump")
    host.run(30, until=host.held)
    host.end("first")
    host.run(3)
    host.start("second", harm, program="dump")
    assert host.run(30, until=host.held) <= 1.1
    host.run(12)
    assert bool(host.held()) == bool(harm)


@pytest.mark.parametrize(
    ("harm", "resource"),
    [
        ({"disk_harm": 2.0}, "disk"),
        ({"link_harm": 2.0}, "network"),
        ({"link_harm": 2.0, "disk_harm": 0.001}, "network"),
        ({"link_harm": 0.001, "disk_harm": 0.001, "harm": 2.0}, "cpu"),
    ],
)
def test_a_job_is_held_only_on_the_resource_by_which_it_does_harm(harm, resource):
    host = busy(1)
    host.start("scan", **harm)
    host.run(40)
    assert host.held() == {("scan", resource)}


@pytest.mark.parametrize("resource", [Resource.NETWORK, Resource.CACHE, Resource.BANDWIDTH])
def test_what_cannot_be_held_by_job_is_held_for_all_of_be(tmp_path, resource):
    host, path = Host('[resctrl]\nmode = "feedback"'), on_disk(tmp_path, Resctrl(INTEL))
    host.hardware, host.shared_harm = (
        read_hardware(path, f"resctrl {path} resctrl rw 0 0\n", ""),
        {resource: 1.0},
    )
    host.start("job")
    host.run(20)
    assert host.held() == {(None, resource)}


def test_cpi_stands_in_for_a_service_without_requests():
    host = busy(2, web=Service(by_cpi=True))
    host.start("flood", 2.0)
    host.run(30)
    assert host.held() == {("flood", "cpu")}
    assert (host.figures()["latency_source"], host.figures()["latency_p50_us"]) == ("cpi", None)


@pytest.mark.parametrize(
    "config", [PROPOSED, "[latency]\nobserve = true"], ids=["0.1.0's proposal", "observe"]
)
def test_an_observer_measures_and_runs_no_trial(config):
    host = Host(config)
    host.start("flood", 3.0)
    assert host.run(30, until=lambda: host.holds is not NO_HOLDS) >= 30
    assert host.view.status("latency").state == "observing"
    assert host.figures()["latency_p50_us"] and host.figures()["slowdown_percent"] is None


@pytest.mark.parametrize(("config", "moves"), [("", True), ('[groups.web]\nrunq_target = "1ms"', False)])
def test_a_slow_service_within_its_budget_gets_a_higher_mark_unless_it_has_its_own(config, moves):
    host = busy(1, config=config, web=Service(seconds=0.002))
    assert not host.holds.marks
    host.configure(config + "\n[latency]\nmax_slowdown = 100")
    host.services["web"].seconds = 0.02
    host.run(600, until=lambda: host.holds.marks)
    assert bool(host.holds.marks) == moves


@pytest.mark.parametrize(("other", "raised"), [(Service(0.1, 100), True), (Service(), False)])
def test_the_disks_mark_rises_only_as_far_as_every_service_can_bear(other, raised):
    host = busy(web=Service(0.1, 100), other=other)
    host.run(120)
    room = host.holds.disk_room
    assert (0.002 < room.mark(100) < 0.01) == raised
    assert room.mark(5000) < 0.001


def test_slow_requests_that_no_pause_causes_do_not_keep_trials_stopped():
    host = Host(web=Service(outliers=0.003))
    host.start("harmless")
    host.start("flood", 3.0)
    host.run(60, until=host.held)
    assert host.held() == {("flood", "cpu")}


def test_many_harmless_runs_of_a_convicted_program_are_each_held_once_at_most():
    host = busy(1)
    host.start("first", 2.0, program="dump")
    host.run(30, until=host.held)
    host.end("first")
    for number in range(4):
        host.start(f"run{number}", program="dump")
    host.run(300, until=lambda: len(host.said("release")) == 5)
    host.run(30)
    assert not host.held() and len(host.said("hold")) == 5


def test_a_hold_ends_although_the_service_gets_too_few_requests_for_a_trial():
    host = busy(1)
    host.start("flood", 2.0)
    host.run(30, until=host.held)
    host.services["web"].rate = 2
    host.run(2400, until=lambda: host.said("release"))
    assert host.said("release") and not host.held()


def test_a_hold_is_loosened_while_other_jobs_come_and_go():
    host = busy(1, web=Service(rate=700))
    host.start("flood", 2.0)
    host.run(30, until=host.held)
    host.jobs["flood"].harm = {}
    for number in range(100):
        host.start(f"brief{number}")
        host.run(2)
        host.end(f"brief{number}")
    assert host.said("loosen")


@pytest.mark.parametrize("seed", range(1, 4))
def test_searches_among_jobs_that_come_and_go_and_each_do_some_harm_leave_most_of_the_time_alone(seed):
    web = Service(rate=600, slow_cache=True)
    host = Host(seed=seed, web=web)
    for number in range(36):
        host.start(f"job{number}", 0.2 if number % 5 else 0.8)
        if number >= 10:
            host.end(f"job{number - 10}")
        host.run(8)
    assert host.said("hold") and web.tried < 0.3 * web.asked


def test_a_search_leaves_out_a_job_that_has_ended_and_tries_a_new_one_first_if_the_service_has_slowed():
    gone, old, new = (Suspect("", "etl", Cgroup(f"/{at}"), None, None, since=at) for at in (1, 2, 20))
    begun = search.begin("web", Effect(MEAN, 1.0, 0.5, 0.1, 9, 0.1), [gone, old], (), frozenset(), 10.0)
    for rose_at, order in ((21, [(new,), (old,)]), (60, [(old,), (new,)])):
        after = search.follow(begun, {old.cgroup, new.cgroup}, [new], rose_at)
        assert [trial.suspects for trial in after.queue] == order


@pytest.mark.parametrize("seed", range(4))
def test_a_job_that_does_great_harm_is_found_although_searches_have_used_up_their_time(seed):
    host = Host(seed=seed)
    for number in range(10):
        host.start(f"job{number}", 0.12)
    host.run(40)
    host.start("flood", 15.0)
    host.run(30, until=lambda: ("flood", "cpu") in host.held())
    assert ("flood", "cpu") in host.held()


def test_a_slow_search_for_one_service_does_not_keep_another_waiting():
    host = Host(web=Service(), db=Service())
    for number in range(10):
        host.start(f"job{number}", 0.12)
    host.run(200, until=lambda: (found := host.view.state_of(LatencyController).search) and found.owed[1])
    assert host.view.state_of(LatencyController).search.service == "web"
    host.start("flood", {"db": 15.0})
    host.run(30, until=lambda: ("flood", "cpu") in host.held())
    assert ("flood", "cpu") in host.held()


def test_no_slowdown_is_claimed_while_jobs_cannot_be_paused_on_the_cpu():
    host = Host("[cpu]\nobserve = true")
    host.start("flood", 3.0)
    host.run(20)
    assert (
        host.figures()["slowdown_percent"] is None
        and "[cpu] does not act" in host.view.status("latency").reason
    )


def test_a_job_that_does_harm_both_ways_is_held_on_both():
    host = busy(1)
    host.start("scan", 1.5, disk_harm=3.0)
    host.run(120)
    assert host.held() == {("scan", "disk"), ("scan", "cpu")}


@pytest.mark.parametrize("seed", range(2))
def test_a_job_that_still_does_harm_at_its_floor_is_not_searched_for_without_end(seed):
    host = busy(2, seed=seed, web=Service(rate=300))
    host.start("scan", disk_harm=20.0)
    host.run(300)
    before = used(host)
    seconds = host.run(300)
    assert ("scan", "disk") in host.held() and len(host.said("hold")) <= 2
    assert used(host) - before > 0.9 * CPUS * seconds


def test_a_few_slow_requests_of_a_quiet_service_count_in_full():
    calm = Served(5, 0.005, (Bucket(0.0, 0.002, 5, 0.005),))
    hurt = Served(5, 0.104, (Bucket(0.0, 0.002, 4, 0.004), Bucket(0.09, 0.11, 1, 0.1)))
    pairs = [Pair(calm if number % 4 else hurt, calm, number) for number in range(60)]
    assert estimate(pairs, Budget(0.1, 0.02)).worst.added == pytest.approx(0.05)


def test_a_verdict_on_the_network_waits_until_the_next_run_sends():
    host = busy(1)
    host.start("copy", link_harm=2.0, program="rsync")
    host.run(40, until=host.held)
    host.end("copy")
    host.start("again", program="rsync")
    host.run(20)
    host.jobs["again"].link_harm = 2.0
    assert host.run(20, until=lambda: host.held() and host.holds.links) < 2.5


def test_a_budget_that_is_raised_frees_the_job():
    host = busy(1)
    host.start("flood", 0.5)
    host.run(30, until=host.held)
    host.run(5)
    host.configure("[latency]\nmax_slowdown = 100")
    host.run(10)
    assert not host.held()
