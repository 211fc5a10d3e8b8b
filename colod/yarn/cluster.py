"""Joins the bridge's config and the site's into what all commands work with, and refuses what is not safe."""

import re
from typing import NamedTuple

from colod.errors import UsageError
from colod.groups.members.foreign import covers
from colod.yarn import sizing
from colod.yarn.config import Settings
from colod.yarn.hadoop import NodeManager, ResourceManager
from colod.yarn.site import MINIMUM_KEYS, Site
from colod.yarn.sizing import Size
from colod.yarn.web import Web


class Scheduler(NamedTuple):
    fair: bool
    minimum: Size  # a NodeManager that registers with less is shut down
    counts_vcores: bool
    minimum_known: bool = True  # if not, it is `min_memory`, or the size that the NodeManager starts with
    # A NodeManager that restarts has its own size again, and FairScheduler would mark what did not fit in that.
    most_memory: int | None = None


class Cluster:
    def __init__(self, settings: Settings, site: Site) -> None:
        web, own = Web(settings, site), site.own_size()
        self.nodemanager = NodeManager(web, settings.nodemanager or site.nodemanager())
        self.resourcemanager = ResourceManager(web, settings.resourcemanagers or site.resourcemanagers())
        self.mb_per_vcore = None if site.counts_vcores() else own.memory / own.vcores
        if settings.memory_per_vcore:
            self.mb_per_vcore = settings.memory_per_vcore / sizing.MB
        self._stated = Size(*(site.number(keys[1], 1) for keys in MINIMUM_KEYS))
        self._guessed = (
            sizing.floor(settings, site.minimum()) if settings.min_memory else own.at_least(site.minimum())
        )
        self._own_memory = None if site.sizes_itself() else own.memory
        self._counts_vcores = site.counts_vcores()
        self._cgroup = site.cgroup()

    def require_cgroup(self, group: str, named: list[str]) -> None:
        """A container that YARN has given a cgroup can be managed only where it is."""
        if self._cgroup and not covers(named, f"{self._cgroup}/container_1_0001_01_000001"):
            raise UsageError(
                f"containers run in YARN's own cgroup {self._cgroup}, where group {group} does not look for them",
                f'add cgroups = ["{self._cgroup}/*"] to groups.{group} in colod.toml',
            )

    def scheduler(self) -> Scheduler:
        """Asks the ResourceManager, whose files may differ from those on this host."""
        manager = self.resourcemanager
        version = manager.version()
        if tuple(map(int, re.findall(r"[0-9]+", version)[:2])) < (3, 3):
            cause = f"the ResourceManager is Hadoop {version}, and resizing a node needs 3.3"
            raise UsageError(cause, "upgrade it, or give the node a fixed size")
        name, reported = manager.scheduler()
        if name.startswith("fifo"):
            cause = f"{manager.url} runs FifoScheduler, which never preempts"
            raise UsageError(cause, "use CapacityScheduler or FairScheduler")
        own = [[manager.setting(key) or "" for key in keys] for keys in MINIMUM_KEYS]
        stated = Size(*(max([1, *(int(text) for text in texts if text.isdecimal())]) for texts in own))
        known = reported is not None or all(texts[0].isdecimal() for texts in own)
        least = reported or (self._stated if known else self._guessed)
        fair = name.startswith("fair")
        return Scheduler(
            fair,
            stated.at_least(least),
            fair or self._counts_vcores,
            known,
            self._own_memory if fair else None,
        )
