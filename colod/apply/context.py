"""What the parts of the daemon that change the host have in common. No controller ever sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from colod.apply.journal import Journal
from colod.apply.settings.actuator import Actuator
from colod.events import Events
from colod.host.cgroups.mounts import Cgroups
from colod.host.systemd.bus import Systemd
from colod.model.layout import HostState


@dataclass(frozen=True)
class Context:
    cgroups: Cgroups
    events: Events
    actuator: Actuator
    journal: Journal
    systemd: Systemd
    state_dir: Path | None  # None in a dry run
    dry_run: bool
    host: Callable[[], HostState]  # the newest, for threads that are not handed one
