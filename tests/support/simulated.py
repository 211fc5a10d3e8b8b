"""A made-up host for the slowdown budget's controller, on a clock of its own."""

import bisect
import math
import random
from dataclasses import dataclass, field

import tomli

from colod.config import Config
from colod.config.convert import convert
from colod.control.latency.controller import LatencyController
from colod.core.engine import Engine
from colod.core.harm import Resource
from colod.core.holds import TRIAL
from colod.core.readings.latency import Suspect, Timed, Timings, Totals
from colod.core.readings.links import Side, Traffic, Way
from colod.core.readings.probes import Counters, GroupReading, Probed
from colod.core.snapshot import AT_ONCE, Snapshot, Source
from colod.model.layout import Cgroup, GroupLayout, HostState, Job, JobKind, Layout, is_within

BOUNDS = (0.0, *(1e-5 * 1.19**n for n in range(80)))
TOP = Cgroup("/be", owned=True, be=True)
CPUS = 2.0


@dataclass
class Work:
    """What it adds to a service's response time, as a share: for each core, and by its disk and network use."""

    harm: dict = field(default_factory=dict)
    disk_harm: float = 0.0
    link_harm: float = 0.0
    program: str = ""
    since: float = 0.0
    cores: float = 0.0
    core_seconds: float = 0.0


@dataclass
class Service:
    seconds: float = 200e-6
    rate: float = 1000.0
    rare: float = 1.0  # the share of its requests that bear all the harm
    outliers: float = 0.0  # the share of its requests that take 50 ms more, whatever batch work does
    by_cpi: bool = False
    duty: float = 1.0  # the share of each second into which all its requests fall
    slow_cache: bool = False  # harm builds up in some tenths of a second, and an idle CPU adds a fifth
    harm: float = 0.0
    asked: int = 0
    tried: int = 0  # those that came while batch work was paused
    drift: float = 0.0
    counts: list = field(default_factory=lambda: [0] * (len(BOUNDS) - 1))
    sums: list = field(default_factory=lambda: [0.0] * (len(BOUNDS) - 1))
    kept: list = field(default_factory=list)


class Host:
    def __init__(self, config="", seed=0, **services):
        self.services = services or {"web": Service()}
        self.dice, self.now, self.jobs, self.events = random.Random(seed), 100.0 + seed, {}, []
        self.engine, self.view, self.paused = Engine([LatencyController()]), None, False
        self.shared_harm, self.hardware = {}, None
        self._tick = self.now
        self.configure(config)

    def configure(self, text):
        raw = tomli.loads(text)
        groups = {name: {"qos": "LS"} | raw.get("groups", {}).get(name, {}) for name in self.services}
        self.config = convert(Config, raw | {"groups": groups | {"etl": {"qos": "BE"}}})
        self._lay_out()

    def start(self, name, harm=0.0, **more):
        self.jobs[name] = Work(harm if isinstance(harm, dict) else {"web": harm}, since=self.now, **more)
        self._lay_out()

    def end(self, name):
        del self.jobs[name]
        self._lay_out()

    def _lay_out(self):
        def group(name, parent, jobs):
            own, config = Cgroup(f"{parent}/{name}"), self.config.groups[name]
            made = tuple(Job(job, name, JobKind.RUN, Cgroup(f"{own.path}/{job}")) for job in jobs)
            return GroupLayout(name, config.qos, config.effective_priority, own, jobs=made)

        groups = {name: group(name, "/ls", ["main"]) for name in self.services}
        self.host = HostState(
            self.config, Layout(TOP, Cgroup("/ls"), groups | {"etl": group("etl", "/be", self.jobs)})
        )

    @property
    def holds(self):
        return self.view.outcomes["latency"].holds

    def held(self):
        return {(hold["job"], hold["resource"]) for hold in self.view.status("latency").figures["holds"]}

    def figures(self, service="web"):
        return self.view.group_figures(service)

    def said(self, kind):
        return [note for note in self.events if note.kind == f"latency.{kind}"]

    def run(self, seconds, until=lambda: False):
        """Returns the seconds that have passed."""
        began = self.now
        while self.now < began + seconds and not (self.view and until()):
            hurried = AT_ONCE in self.engine.needs.values()
            then = self.now + 1e-4 if hurried else max(self.now + 1e-4, min(self.engine.wake, self._tick))
            if self.view:
                self._work(then - self.now)
            self.now, ticked = then, then >= self._tick
            self._tick += ticked
            self.view = self.engine.step(self.host, self._snapshot(ticked, hurried), self.paused)
            self.events += self.view.notes
        return self.now - began

    def _work(self, seconds):
        caps = {
            name: min(
                [1.0, *(cap.cores for cap in self.holds.cpu if is_within(f"/be/etl/{name}", cap.cgroup.path))]
            )
            for name in self.jobs
        }
        left = CPUS
        for number, name in enumerate(sorted(caps, key=caps.get)):
            job = self.jobs[name]
            job.cores = min(caps[name], left / (len(caps) - number))
            job.core_seconds, left = job.core_seconds + job.cores * seconds, left - job.cores
        disks = {
            cap.cgroup.path: cap.iops / 1000 for cap in sorted(self.holds.disk, key=lambda cap: -cap.iops)
        }
        common = sum(job.disk_harm * disks.get(f"/be/etl/{name}", 1.0) for name, job in self.jobs.items())
        links = {
            cap.cgroup.path: cap.bits / 1e8 for cap in sorted(self.holds.links, key=lambda cap: -cap.bits)
        }
        common += sum(job.link_harm * links.get(f"/be/etl/{name}", 1.0) for name, job in self.jobs.items())
        common += sum(harm * self.holds.levels.get(what, 1.0) for what, harm in self.shared_harm.items())
        for name, service in self.services.items():
            harm = common + sum(job.harm.get(name, 0.0) * job.cores for job in self.jobs.values())
            if service.slow_cache:
                service.harm += (harm - service.harm) * (
                    1 - math.exp(-seconds / (0.3 if harm > service.harm else 0.03))
                )
                harm = service.harm + 0.2 * (left > 1)
            # The machine's speed wanders by a factor of about three, and by a tenth from one turn to the next.
            kept = math.exp(-seconds / 3)
            service.drift = service.drift * kept + self.dice.gauss(0, 0.3) * math.sqrt(1 - kept * kept)
            before, after = (int(t) + min(t % 1 / service.duty, 1) for t in (self.now, self.now + seconds))
            count = int(service.rate * (after - before) + self.dice.random())
            service.asked += count
            service.tried += count * any(cap.reason == TRIAL for cap in self.holds.cpu)
            for _ in range(count):
                took = service.seconds * self.dice.lognormvariate(service.drift, 0.3)
                took *= 1 + harm / service.rare * (self.dice.random() < service.rare)
                took += 0.005 * (self.dice.random() < 0.002)
                took += 0.05 * bool(service.outliers and self.dice.random() < service.outliers)
                bucket = min(bisect.bisect(BOUNDS, took), len(service.counts)) - 1
                service.counts[bucket] += 1
                service.sums[bucket] += took

    def _snapshot(self, ticked, hurried):
        last = self.view.snapshot if self.view else Snapshot()
        found = {name: getattr(last, name) for name in ("responses", "cycles", "suspects")}
        fresh = {Source.RESPONSES, Source.CYCLES} if ticked or hurried else set()
        if fresh:
            timed, counted = {}, {}
            for name, each in self.services.items():
                totals = Totals(
                    self.now, sum(each.counts), sum(each.sums), BOUNDS, list(each.counts), list(each.sums)
                )
                each.kept = [*each.kept[-10:], totals] if ticked else each.kept
                if each.by_cpi:
                    totals = Totals(self.now, totals.requests * 1e6, totals.seconds * 1e9)
                (counted if each.by_cpi else timed)[name] = Timed(totals, each.kept[0])
            found |= {"responses": Timings(timed), "cycles": Timings(counted)}
        if ticked and Source.SUSPECTS in self.engine.needs:
            fresh.add(Source.SUSPECTS)
            found["suspects"] = tuple(map(self._suspect, self.jobs))
        busy = (GroupReading(self.now, 1.0, counters=Counters(1.0, 1e9, 1e9)),)
        probed = Probed(None, recent={name: busy for name, each in self.services.items() if each.by_cpi})
        traffic = (
            {Side(1, Way.EGRESS): Traffic(self.now, 1e8, 1e6)}
            if Resource.NETWORK in self.shared_harm or self._sends()
            else None
        )
        return Snapshot(
            self.now, frozenset(fresh), probes=probed, traffic=traffic, resctrl=self.hardware, **found
        )

    def _sends(self):
        return any(job.link_harm for job in self.jobs.values())

    def _suspect(self, name):
        job, cgroup = self.jobs[name], Cgroup(f"/be/etl/{name}")
        disk, iops = (cgroup, {"8:0": 1000.0}) if job.disk_harm else (None, {})
        cores, bits = min(1.0, CPUS / len(self.jobs)), 1e8 * self._sends()
        return Suspect(name, "etl", cgroup, cgroup, disk, cores, iops, job.program, job.since, bits)
