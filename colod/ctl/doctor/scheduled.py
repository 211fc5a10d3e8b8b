"""Checks that the config reaches the cron jobs and timers that it seems to mean."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from colod.config import Config, Group, Qos
from colod.config.schema import DriverName
from colod.ctl.crontabs import jobs_by_user
from colod.ctl.doctor.findings import Finding, Verdict
from colod.ctl.doctor.host import Host
from colod.ctl.schedulers import Scheduler, schedulers
from colod.groups.members.cron import SERVICES
from colod.groups.members.rules import takes_from
from colod.groups.members.timers import Timers
from colod.groups.members.units import selected
from colod.host.process_facts import resolve_users
from colod.host.systemd.bus import Systemd


def scheduled(host: Host, config: Config) -> Iterator[Finding]:
    if host.has("/run/systemd/system"):
        yield from _cron(host, config)
        if config.daemon.driver is not DriverName.CGROUPFS:
            yield from _timers(config)


def _cron(host: Host, config: Config) -> Iterator[Finding]:
    found, jobs = schedulers(host.root), jobs_by_user(host.root)
    for name, group in config.groups.items():
        for verdict, text, remedy in _of_group(name, group, found, jobs):
            yield Finding("scheduled", "cron", verdict, text, remedy)


def _of_group(
    name: str, group: Group, found: list[Scheduler], jobs: dict[str, int]
) -> Iterator[tuple[Verdict, str, str | None]]:
    taken = [each for each in found if any(takes_from(group, f"/{unit}") for unit in each.units)]
    crons = [each.pattern for each in found if each.program == "cron"]
    has_cron = any(each.program == "cron" for each in taken)
    named = [pattern for pattern in group.take_from if pattern in SERVICES]
    uids = resolve_users(rule.user for rule in group.match if rule.user)
    users = [user for user, uid in resolve_users(jobs if uids else ()).items() if uid in uids.values()]
    remedy = f'add "{crons[0]}" to groups.{name}.take_from' if crons else "install cron, or remove it there"
    if named and not has_cron:
        instead = f"; cron's jobs run in {crons[0]}" if crons else ""
        yield (
            Verdict.GAP,
            f"groups.{name}.take_from names {named[0]}, which runs no jobs here{instead}",
            remedy,
        )
    elif crons and users and group.qos is Qos.BE and not has_cron:
        text = f"groups.{name}.match names user {min(users)}, but that user's cron jobs stay in {crons[0]}"
        yield Verdict.GAP, text, remedy
    if taken and not group.match:
        text = f"groups.{name} may take from {taken[0].pattern}, but has no rule that says which jobs"
        yield Verdict.GAP, text, 'add one, such as match = [{ user = "NAME" }]'
    for each in found:
        if each in taken and group.match:
            yield Verdict.OK, f"group {name} takes its matching jobs from {each.pattern}", None
        elif group.match and (has_cron or (named and each.program != "cron")) and not _holds(group, each):
            yield _left_out(name, each, fits_root=0 in uids.values() or not all(r.user for r in group.match))
        if group.qos is Qos.BE and each.pattern in group.units and each.units == (each.pattern,):
            text = f"groups.{name}.units names {each.pattern}, so an eviction would stop it and all its jobs"
            yield Verdict.GAP, text, "use `match` with `take_from` instead"


def _holds(group: Group, scheduler: Scheduler) -> bool:
    return any(fnmatchcase(unit, pattern) for unit in scheduler.units for pattern in group.units)


def _left_out(name: str, scheduler: Scheduler, fits_root: bool) -> tuple[Verdict, str, str]:
    """anacron runs its scripts as root, though they may change user. Nothing says that `at` is used at all."""
    likely = fits_root if scheduler.program == "anacron" else scheduler.program != "atd"
    text = f"{scheduler.jobs} run in {scheduler.pattern}, which groups.{name}.take_from does not name"
    remedy = f'if the group is meant for them too, add "{scheduler.pattern}" there'
    return Verdict.GAP if likely else Verdict.NOTE, text, remedy


def _timers(config: Config) -> Iterator[Finding]:
    source = Timers(Systemd())
    timers = source.matching({pattern for group in config.groups.values() for pattern in group.units})
    if source.problem:
        yield Finding("scheduled", "timer", Verdict.NOTE, source.problem)
        return
    units, claimed = {timer.unit for timer in timers}, set[str]()
    for name, group in config.ranked_groups():
        for pattern in group.units:
            found = set(selected(pattern, units, timers))
            if pattern.endswith(".timer") and not found:
                text = f"groups.{name}.units names {pattern}, but no such timer starts a service"
                yield Finding("scheduled", "timer", Verdict.GAP, text, "see `systemctl list-timers --all`")
            for unit in sorted(found - claimed):
                timer = max((each for each in timers if each.unit == unit), key=lambda each: each.started)
                if timer.started:
                    yield Finding(
                        "scheduled", "timer", Verdict.OK, f"{timer.name} runs {unit} in group {name}"
                    )
                else:
                    text = f"{timer.name} is not started, so it will not run {unit} of group {name}"
                    yield Finding(
                        "scheduled", "timer", Verdict.NOTE, text, f"systemctl enable --now {timer.name}"
                    )
            claimed |= found
