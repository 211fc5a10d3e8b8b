"""Adds work that is not running now to the proposal: timers' services, and users' cron jobs."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence

from colod.config.keys import USER
from colod.ctl.init.survey import Seen
from colod.groups.members.timers import Timers
from colod.host.systemd.bus import Systemd

# Upkeep that distributions ship, besides what `sort` leaves to the system anyway.
_UPKEEP = re.compile(
    r"(man-db|e2scrub_all|xfs_scrub_all|exim4-base|phpsessionclean|motd-news|sysstat|ua-timer|update-notifier"
    r"|raid-check|mdmonitor|unbound-anchor|shadow)([-@.].*)?"
)
_MOST_USERS = 20


def timed_services(systemd: Systemd) -> list[Seen]:
    """Each service that a started timer waits to run, as if it were running."""
    timers = (timer for timer in Timers(systemd).matching({"*.timer"}) if timer.started)
    units = dict.fromkeys(timer.unit for timer in timers if not _UPKEEP.fullmatch(timer.unit))
    return [Seen(unit, "root", unit=unit, timed=True) for unit in units]


def cron_groups(jobs: Mapping[str, int], services: Sequence[str], taken: set[str]) -> Iterator[str]:
    """Comments only, since nothing tells what a job does. Root's jobs are of all kinds, and get none."""
    users = [user for user in jobs if user not in ("root", "0") and _is_writable(user)]
    for user in users[:_MOST_USERS]:
        name = f"cron-{re.sub(r'[^A-Za-z0-9_-]+', '-', user)[:32]}"
        while name in taken:
            name += "_"
        taken.add(name)
        yield ""
        yield f"# cron has jobs of user {user}: {jobs[user]}. If they are batch work, use this group."
        yield "# Its rule also takes what that user starts by hand; `exe` or `cmdline` narrows it."
        yield f"# [groups.{name}]"
        yield '# qos = "BE"'
        yield f"# match = [{{ user = {json.dumps(user, ensure_ascii=False)} }}]"
        yield f"# take_from = {json.dumps(list(services) or ['cron.service'])}"
        yield "# evict_exempt = true  # delete this line if colod may end its jobs"


def _is_writable(user: str) -> bool:
    try:
        return user.isprintable() and USER.parse(user) == user
    except ValueError:
        return False
