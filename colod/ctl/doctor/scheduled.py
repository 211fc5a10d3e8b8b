"""Checks that the config reaches the cron jobs and timers that it seems to mean."""

from collections.abc import Iterator

from colod.config import Config, Qos
from colod.config.schema import DriverName
from colod.ctl.crontabs import cron_service, jobs_by_user
from colod.ctl.doctor.findings import Finding, Verdict
from colod.ctl.doctor.host import Host
from colod.members.cron import SERVICES
from colod.members.facts import resolve_users
from colod.members.rules import takes_from
from colod.members.timers import Timers
from colod.members.units import selected
from colod.systemd.bus import Systemd


def scheduled(host: Host, config: Config) -> Iterator[Finding]:
    if host.has("/run/systemd/system"):
        yield from _cron(host, config)
        if config.daemon.driver is not DriverName.CGROUPFS:
            yield from _timers(config)


def _cron(host: Host, config: Config) -> Iterator[Finding]:
    service, jobs = cron_service(host.root), jobs_by_user(host.root)
    for name, group in config.groups.items():
        taken = service is not None and takes_from(group, f"/{service}")
        named = [pattern for pattern in group.take_from if pattern in SERVICES]
        uids = resolve_users(rule.user for rule in group.match if rule.user)
        users = [user for user, uid in resolve_users(jobs if uids else ()).items() if uid in uids.values()]
        remedy = (
            f'add "{service}" to groups.{name}.take_from' if service else "install cron, or remove it there"
        )
        if named and not taken:
            text = f"groups.{name}.take_from names {named[0]}, which this host does not have"
            yield Finding("scheduled", "cron", Verdict.GAP, text, remedy)
        elif taken and not group.match:
            text = f"groups.{name} may take from {service}, but has no rule that says which jobs"
            yield Finding(
                "scheduled", "cron", Verdict.GAP, text, 'add one, such as match = [{ user = "NAME" }]'
            )
        elif taken:
            yield Finding(
                "scheduled", "cron", Verdict.OK, f"group {name} takes its matching jobs from {service}"
            )
        elif service and users and group.qos is Qos.BE:
            text = f"groups.{name}.match names user {min(users)}, but that user's cron jobs stay in {service}"
            yield Finding("scheduled", "cron", Verdict.GAP, text, remedy)
        if service and group.qos is Qos.BE and service in group.units:
            text = f"groups.{name}.units names {service}, so evicting it would stop cron and all its jobs"
            yield Finding("scheduled", "cron", Verdict.GAP, text, "use `match` with `take_from` instead")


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
