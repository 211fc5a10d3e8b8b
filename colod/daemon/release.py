"""`colod --restore --all`: leaves the host as if colod had never run, even while its jobs still do."""

import structlog

from colod.apply.journal import Journal, TopRecord
from colod.apply.settings.actuator import Actuator
from colod.config.schema import Daemon, DriverName
from colod.daemon.restore import restore
from colod.errors import ColodError
from colod.groups.drivers.base import Driver
from colod.groups.drivers.choose import choose
from colod.groups.members.jobs import Jobs
from colod.groups.members.mirrors import Mirrors
from colod.groups.members.survey import jobs_under
from colod.host.systemd.bus import Systemd
from colod.model.layout import Cgroup, Job

log = structlog.get_logger()


def release_all(daemon: Daemon, journal: Journal, systemd: Systemd) -> list[str]:
    """Returns what could not be undone; that stays in the journal for another try."""
    # Values go first: a process's own are found through the cgroup that it is still in.
    restore(daemon, journal, systemd, keep_standing=False)
    Mirrors(choose(daemon, journal, systemd).cgroups, journal).remove()
    problems = []
    for top in journal.all(TopRecord):
        driver = choose(Daemon(prefix=daemon.prefix, driver=DriverName(top.name)), journal, systemd)
        try:
            problems += _empty(
                driver, Jobs(driver, journal, Actuator(driver.cgroups, journal, systemd)), top.cgroup
            )
        except (ColodError, OSError) as error:
            problems.append(f"cannot empty {top.cgroup.path}: {error}")
    return problems + restore(daemon, journal, systemd, keep_standing=False)


def _empty(driver: Driver, jobs: Jobs, top: Cgroup) -> list[str]:
    for job in _jobs(driver, top):
        if job.cgroup.owned:
            jobs.dissolve(job.cgroup)
    left = [job for job in _jobs(driver, top) if driver.cgroups.primary.populated(job.cgroup.path)]
    for job in left:
        if not job.cgroup.owned:
            log.warning("this unit stays in a slice without settings until it restarts", unit=job.name)
    # On v1, such a unit has also been put into hierarchies that systemd does not know.
    problems = driver.align(top, {job.cgroup.path: {} for job in left}, frozenset())
    return problems + [f"cannot move every process out of {j.cgroup.path}" for j in left if j.cgroup.owned]


def _jobs(driver: Driver, top: Cgroup) -> list[Job]:
    groups = (driver.child(top, name) for name in driver.cgroups.primary.children(top.path))
    return [job for group in groups for job in jobs_under(driver, "", group)]
