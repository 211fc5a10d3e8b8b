"""The engine with the real controllers, on a made-up host and a clock that the test sets."""

import pytest
from msgspec.structs import replace

from colod.control.all import CONTROLLERS
from colod.control.evict.actions import End, Evicting
from colod.control.net.desired import Counting, LinkLimits, Queueing
from colod.core.controller import Controller, Decision
from colod.core.engine import ERROR_SECONDS, Engine
from colod.core.readings.cpu import CpuUse
from colod.core.readings.jobs import Evictions, JobFigures, JobUse
from colod.core.readings.memory import CgroupMemory, MemoryUse
from colod.core.readings.probes import Alarm, Probed
from colod.core.snapshot import AT_ONCE, AT_REST, EACH_TICK, Snapshot, Source
from colod.model.settings import CPU_MAX
from colod.model.status import FeatureStatus, State
from tests.support.made_up import GIB, host_of, job

GROUPS = '[groups.web]\nqos = "LS"\n[groups.etl]\nqos = "BE"\n'
FIXED = '[cpu]\nmode = "threshold"\nthreshold_percent = 50\n'


class Rig:
    def __init__(self, config, controllers=CONTROLLERS, dry_run=False):
        self.host, self.engine = host_of(config, ("big", "small")), Engine(controllers, dry_run)
        self.snapshot, self.paused = Snapshot(), False

    def step(self, now, **fresh):
        self.snapshot = replace(self.snapshot, time=now, fresh=frozenset(map(Source, fresh)), **fresh)
        self.view = self.engine.step(self.host, self.snapshot, self.paused)
        return self.view

    def tick(self, now, services=0.5, **fresh):
        used = {"/ls/web": services, "/be": 1.0, "/be/etl": 1.0}
        return self.step(now, cpu=CpuUse(now, 0.2, services + 1, 1.0, used=used), **fresh)

    def fill(self, now, percent):
        """Memory is this full, and nearly all of it is BE's."""
        used = GIB * percent // 10
        return self.step(
            now, memory=MemoryUse(now, 10 * GIB, 10 * GIB - used, be={"/be": CgroupMemory(used - GIB)})
        )

    def weigh(self, now):
        jobs = {job("etl", "big"): JobUse(memory=8 * GIB), job("etl", "small"): JobUse(memory=GIB // 100)}
        return self.step(now, jobs=JobFigures(now, jobs))

    @property
    def quotas(self):
        return [want.value.cores for want in self.view.outcomes["cpu"].desired if want.setting is CPU_MAX]


@pytest.mark.parametrize(
    ("keys", "dry_run", "quotas", "state", "words"),
    [
        ("", False, [1.5], State.ACTIVE, "cut BE's ceiling"),
        ("observe = true", False, [], State.OBSERVING, "would cut BE's ceiling"),
        ("", True, [], State.OBSERVING, "would cut BE's ceiling"),
        ("enabled = false", False, [], State.OFF, None),
    ],
)
def test_only_a_feature_that_acts_reaches_the_kernel(read_config, keys, dry_run, quotas, state, words):
    rig = Rig(read_config(f"{GROUPS}{FIXED}{keys}"), dry_run=dry_run)
    view = rig.tick(1.0)
    assert (rig.quotas, view.status("cpu").state) == (quotas, state)
    told = [
        (note.message.partition(" from")[0], note.data["applied"])
        for note in view.notes
        if note.kind == "cpu.cut"
    ]
    assert told == ([(words, bool(quotas))] if words else [])


def test_a_pause_lifts_the_ceiling_and_its_end_brings_it_back(read_config):
    rig = Rig(read_config(GROUPS + FIXED))
    rig.tick(1.0, memory=MemoryUse(1.0, 10 * GIB, 5 * GIB))
    rig.paused = True
    view = rig.step(1.1)
    assert (rig.quotas, view.status("cpu").reason, view.outcomes["evict"].desired) == ([], "paused", [])
    assert view.status("capacity").state is State.ACTIVE
    rig.paused = False
    assert rig.step(1.2).outcomes["evict"].desired == [Evicting(False)] and rig.quotas == [1.5]


@pytest.mark.parametrize(
    ("keys", "paused", "dry_run", "kinds"),
    [
        ("", False, False, [Counting, Queueing, LinkLimits]),
        ("", True, False, [Counting, Queueing]),
        ("observe = true", False, False, [Counting]),
        ("", False, True, []),
    ],
)
def test_what_lasts_through_a_pause_and_what_an_observer_keeps(read_config, keys, paused, dry_run, kinds):
    rig = Rig(read_config(f"{GROUPS}[net]\n{keys}"), dry_run=dry_run)
    rig.paused = paused
    assert list(map(type, rig.tick(1.0).outcomes["net"].desired)) == kinds


def test_an_alarm_is_harm_with_a_likely_job_and_cuts_until_the_engine_is_woken(read_config):
    rig = Rig(read_config(GROUPS))
    jobs = {job("etl", "small"): JobUse(cores=0.1), job("etl", "big"): JobUse(cores=0.9)}
    rig.tick(1.0, probes=Probed(None), jobs=JobFigures(1.0, jobs))
    assert rig.quotas == [] and rig.engine.needs[Source.CPU] == AT_REST

    view = rig.step(1.1, probes=Probed(None, alarms=[Alarm("web", 1.05, 1.1, 4, 12000, 1000)]))
    assert [(h.service, h.resource, h.size, h.job.name) for h in view.harm] == [("web", "cpu", 3, "big")]
    assert rig.quotas == [pytest.approx(4 * rig.host.config.cpu.min_percent / 100)]
    assert view.stepped == ["probes", "cpu", "health"] and rig.engine.wake == pytest.approx(1.14)
    assert rig.step(1.12).stepped == []
    assert rig.step(1.141).stepped == ["cpu"] and rig.quotas == []


def test_a_lasting_ceiling_is_followed_at_each_tick(read_config):
    rig = Rig(read_config(GROUPS + FIXED))
    rig.tick(1.0)
    assert rig.engine.needs[Source.CPU] == EACH_TICK


@pytest.mark.parametrize(
    ("keys", "ends"), [("", True), ("[evict]\nobserve = true", False), ("[memory]\nobserve = true", False)]
)
def test_a_victim_is_chosen_only_from_figures_that_are_newer_than_the_need(read_config, keys, ends):
    rig = Rig(read_config(GROUPS + keys))
    rig.weigh(0.5)
    assert rig.fill(1.0, 96).actions == [] and rig.engine.needs[Source.JOBS] == AT_ONCE
    ((_, end, applied),) = rig.weigh(1.01).actions
    assert (type(end), end.victim.job.name, applied and not end.advisory) == (End, "big", ends)
    assert rig.engine.needs[Source.JOBS] != AT_ONCE


def test_no_second_job_goes_during_an_eviction_nor_on_a_reading_from_before_its_end(read_config):
    rig = Rig(read_config(GROUPS))
    rig.fill(1.0, 96)
    assert rig.weigh(1.01).actions
    rig.step(1.02, evictions=Evictions(current=job("etl", "big")))
    assert not rig.fill(3.0, 96).actions and not rig.weigh(3.01).actions
    assert (
        not rig.step(3.1, evictions=Evictions(ended_at=3.1, sufficed=True)).actions
        and not rig.weigh(3.11).actions
    )
    assert (
        not rig.fill(3.2, 92).actions and not rig.weigh(3.21).actions
    )  # over the low mark, but that job was enough
    rig.fill(3.4, 96)
    assert rig.weigh(3.41).actions


def test_a_controller_that_fails_loses_its_ceilings_and_the_others_go_on(read_config):
    class Brittle(Controller):
        name = "brittle"

        def start(self):
            return None

        def needs(self, state, host, snapshot):
            return {Source.CPU: AT_REST}

        def step(self, state, inputs):
            return Decision(None, [1 / inputs.snapshot.cpu.others_used])

        def measuring(self, host, snapshot):
            return ["counter"]

        def lasting(self, host, snapshot):
            return ["queue"]

        def status(self, state, host, snapshot):
            return FeatureStatus(State.ACTIVE, "fine")

    rig = Rig(read_config(GROUPS + FIXED), [Brittle(), *CONTROLLERS])
    assert rig.tick(1.0).outcomes["brittle"].desired == ["counter", "queue", 2]
    assert rig.tick(1.2, services=0).outcomes["brittle"].desired == ("counter", "queue") and rig.quotas
    view = rig.tick(1.4)
    assert view.outcomes["brittle"].desired[-1] == 2 and "ZeroDivisionError" in view.status("brittle").reason
    assert rig.tick(1.3 + ERROR_SECONDS).status("brittle").reason == "fine"
