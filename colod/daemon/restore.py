"""Undoes what the journal holds. A stop, `--restore` and the clean-up after a crash are all this."""

from colod.apply.backend import Backend
from colod.apply.evict.backend import EvictBackend
from colod.apply.journal import JobRecord, Journal, TopRecord
from colod.apply.net.backend import NetBackend
from colod.apply.quotas.backend import QuotaBackend, quota_journal
from colod.apply.resctrl.backend import ResctrlBackend
from colod.apply.settings.backend import SettingsBackend
from colod.apply.tasks.pins import BATCH, Pins
from colod.apply.tuning import TuningBackend
from colod.config.schema import Daemon, DriverName
from colod.daemon.salvage import salvage
from colod.errors import ColodError
from colod.groups.drivers.choose import choose
from colod.groups.members.mirrors import Mirrors
from colod.host.systemd.bus import Systemd

# Frozen jobs come first, since nothing else can be done for them until they are thawed.
_BACKENDS: tuple[type[Backend], ...] = (
    EvictBackend,
    SettingsBackend,
    NetBackend,
    ResctrlBackend,
    TuningBackend,
)


def restore(daemon: Daemon, journal: Journal, systemd: Systemd, keep_standing: bool = True) -> list[str]:
    """Returns what could not be undone; that stays in the journal for another try."""
    salvage(daemon, journal, systemd)
    cgroups = choose(daemon, journal, systemd).cgroups
    pins = Pins(cgroups, journal, systemd)
    pins.note_again()  # before any cpuset changes
    problems = [
        problem for each in _BACKENDS for problem in each.undo(cgroups, journal, systemd, keep_standing)
    ]
    problems += QuotaBackend.undo(cgroups, quota_journal(daemon.state_dir), systemd, keep_standing)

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
    Mirrors(cgroups, journal).remove(only_empty=True)
    pins.settle(last=True)
    batch_pins = Pins(cgroups, journal, systemd, BATCH)
    batch_pins.note_again()
    batch_pins.settle(last=True)
    journal.close()
    return problems
