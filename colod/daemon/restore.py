"""Undoes what the journal holds. A stop, `--restore` and the clean-up after a crash are all this."""

from colod.apply.net import netcls
from colod.apply import resctrl
from colod.apply.settings.actuator import Actuator
from colod.apply.tasks.cookies import Cookies
from colod.apply.evict.freezer import Freezer
from colod.apply.journal import JobRecord
from colod.apply.journal import Journal
from colod.apply.journal import LinkRecord
from colod.apply.journal import TopRecord
from colod.apply.tasks.masks import Masks
from colod.apply.tasks.pins import BATCH
from colod.apply.tasks.pins import Pins
from colod.apply.tasks.system_cpuset import SystemCpuset
from colod.config.schema import Daemon, DriverName
from colod.daemon.salvage import salvage
from colod.groups.drivers.choose import choose
from colod.errors import ColodError
from colod.model.layout import Cgroup
from colod.host.systemd.bus import Systemd


def restore(daemon: Daemon, journal: Journal, systemd: Systemd, keep_standing: bool = True) -> list[str]:
    """Returns what could not be undone; that stays in the journal for another try."""
    salvage(daemon, journal, systemd)
    cgroups = choose(daemon, journal, systemd).cgroups

    def stays(cgroup: Cgroup) -> bool:
        return keep_standing and cgroup.owned and cgroup.be and cgroups.primary.populated(cgroup.path)

    Freezer(cgroups, journal).thaw_all()
    pins, shelter, cookies = (
        Pins(cgroups, journal, systemd),
        SystemCpuset(cgroups, journal),
        Cookies(cgroups, journal),
    )
    pins.note_again()
    problems = Actuator(cgroups, journal, systemd).undo(stays)
    shelter.dissolve()
    cookies.sync([])
    Masks(journal).sync(frozenset())
    problems += filter(None, (shelter.problem, cookies.problem))
    if any(not (keep_standing and record.stripped) for record in journal.all(LinkRecord)):
        from colod.apply.net import hooks  # It loads pyroute2.

        problems += hooks.undo_all(journal, keep_clsact=keep_standing)
    problems += netcls.undo_all(cgroups, journal)
    problems += resctrl.undo_all(journal)
    for top in journal.all(TopRecord):
        # The top was made by the driver that its record names, whatever the config says now.
        driver = choose(Daemon(prefix=daemon.prefix, driver=DriverName(top.name)), journal, systemd)
        jobs = [
            job.cgroup for job in journal.all(JobRecord) if job.cgroup.path.startswith(f"{top.cgroup.path}/")
        ]
        # On v1, a kill may have left a group in only some hierarchies.
        names = {name for tree in cgroups.trees for name in tree.children(top.cgroup.path)}
        groups = [driver.child(top.cgroup, name) for name in sorted(names)]
        try:
            for cgroup in (*jobs, *groups, top.cgroup):
                driver.remove(cgroup)
        except (ColodError, OSError) as error:
            problems.append(f"cannot remove {top.cgroup.path}: {error}")
    for job in journal.all(JobRecord):
        if not cgroups.primary.has(job.cgroup.path):
            journal.drop(job)
    pins.settle(last=True)
    batch_pins = Pins(cgroups, journal, systemd, BATCH)
    batch_pins.note_again()
    batch_pins.settle(last=True)
    journal.close()
    return problems
