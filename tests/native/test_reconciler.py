"""The reconciler alone, a pass at a time, on real cgroups: no loop, no socket and no thread."""

from contextlib import closing

import pytest

from colod.apply.context import Context
from colod.apply.journal import Journal
from colod.apply.settings.actuator import Actuator
from colod.config.reader import load
from colod.control.all import CONTROLLERS
from colod.core.engine import Engine
from colod.daemon.lock import exclusive, journal_folder
from colod.events import Events
from colod.groups.containers.engines import Containers
from colod.groups.drivers.choose import choose
from colod.groups.members.jobs import Jobs
from colod.groups.reconciler import Reconciler
from colod.host.kernel import cpus, memory
from colod.host.kernel.process import identify
from colod.host.systemd.bus import Systemd
from colod.model.layout import JobKind
from tests.support import kernel
from tests.support.colod import CPU_ONLY, SLEEP, Colod
from tests.support.waiting import until

ETL = '[groups.etl]\nqos = "BE"\ncpu_limit = 0.5\n'
WEB = '[groups.web]\nqos = "LS"\n'


class Passes:
    def __init__(self, colod):
        self.colod, self.published = colod, []
        self.config = self._load("")
        journal, systemd = Journal(journal_folder(colod.socket)), Systemd()
        driver = choose(self.config.daemon, journal, systemd)
        actuator = Actuator(driver.cgroups, journal, systemd)
        context = Context(
            driver.cgroups, Events(None), actuator, journal, systemd, None, False, lambda: self.host
        )
        self.jobs, containers = Jobs(driver, journal, actuator), Containers(context, lambda: None)
        self.reconciler = Reconciler(
            self.config, context, driver, self.jobs, Engine(CONTROLLERS), containers, self._publish
        )
        self.close = journal.close

    def _load(self, text):
        self.colod.configure(text)
        return load(str(self.colod.config), cpus.present(), memory.meminfo().usable)

    def _publish(self):
        self.published.append(self.host)

    @property
    def host(self):
        return self.reconciler.host

    def make(self, text=None):
        self.config = self.config if text is None else self._load(text)
        self.reconciler.reconcile(self.config)
        assert self.reconciler.problems == []
        return self.host.layout.groups

    def start_job(self, name):
        child, group = self.colod.spawn(SLEEP), self.host.layout.groups[name]
        return child, self.jobs.start(group, JobKind.RUN, identify(child.pid), self.reconciler.controllers.be)


@pytest.fixture
def passes():
    with (
        closing(Colod('driver = "cgroupfs"\n', forced=CPU_ONLY)) as colod,
        exclusive(colod.socket),
        closing(Passes(colod)) as made,
    ):
        yield made


def test_one_pass_builds_the_groups_with_their_limits_and_the_next_changes_nothing(passes):
    groups = passes.make(ETL + WEB)
    assert kernel.quota(groups["etl"].own.path) == 0.5 and groups["web"].own.inode
    host, count = passes.host, len(passes.published)
    passes.make()
    assert passes.host is host is passes.published[-1] and len(passes.published) == count


def test_a_job_is_listed_while_it_runs_and_its_cgroup_goes_after_it(passes):
    passes.make(ETL)
    child, job = passes.start_job("etl")
    assert passes.make()["etl"].jobs == (job,)
    until(lambda: passes.make() and passes.reconciler.is_settled())
    passes.colod.end(child)
    until(lambda: not passes.reconciler.is_settled())
    until(lambda: passes.make()["etl"].jobs == ())
    assert not kernel.directory("cpu", job.cgroup.path).exists() and passes.jobs.records() == []


def test_a_group_that_leaves_the_config_gives_its_processes_back(passes):
    own = passes.make(ETL + WEB)["etl"].own
    child, _ = passes.start_job("etl")
    assert list(passes.make(WEB)) == ["web"]
    assert child.poll() is None and kernel.cgroup_of(child.pid) == kernel.cgroup_of("self")
    assert not kernel.directory("cpu", own.path).exists()


def test_a_cgroup_that_someone_removed_comes_back_with_its_limit(passes):
    own = passes.make(ETL)["etl"].own
    for mount in kernel.mounts():
        if (folder := mount / own.path[1:]).exists():
            folder.rmdir()
    assert passes.make()["etl"].own.inode != own.inode and kernel.quota(own.path) == 0.5


def test_a_new_layout_shares_the_groups_that_did_not_change(passes):
    before = passes.make(ETL + WEB)
    passes.start_job("etl")
    after = passes.make()
    assert after["web"] is before["web"] and len(after["etl"].jobs) == 1
