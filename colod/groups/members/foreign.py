"""Finds the cgroups that another scheduler makes for its jobs, and adds them to a layout."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from colod.config import Config
from colod.host.cgroups.listings import Listings
from colod.model.layout import Cgroup, Job, JobKind, Layout, is_within


def expand(pattern: str, children: Callable[[str], Iterable[str]]) -> list[str]:
    """The cgroups that an entry of `cgroups` stands for. Each glob covers one level."""
    paths = [""]
    for part in pattern.split("/")[1:]:
        paths = [
            f"{path}/{name}"
            for path in paths
            for name in sorted(children(path or "/"))
            if fnmatchcase(name, part)
        ]
    return paths


def covers(patterns: Iterable[str], path: str) -> bool:
    """Whether the cgroup is one that the entries stand for."""
    parts = path.split("/")
    globs = (pattern.split("/") for pattern in patterns)
    return any(len(each) == len(parts) and all(map(fnmatchcase, parts, each)) for each in globs)


class Owners:
    """Decides which group gets a scheduler's cgroup. It is held whole, so nothing else may be in or around it."""

    def __init__(self, config: Config, layout: Layout, vital: Iterable[str]) -> None:
        self._groups: dict[str, str] = {}
        self._managers = [group.manager.unit for group in config.groups.values() if group.manager.unit]
        self._taken = dict.fromkeys(vital, "systemd or colod itself")
        self._taken |= {top.path: "colod's own cgroups" for top in (layout.be, layout.ls) if top}
        for name, group in layout.groups.items():
            others = (*group.cgroups, *group.dormant)
            self._taken |= {each.path: f"{os.path.basename(each.path)} of group {name}" for each in others}

    def claim(self, parent: str, group: str) -> str | None:
        """Returns what stands in the way."""
        if self._groups.get(parent) == group:
            return None
        if parent.endswith(".slice"):
            return "it is a slice, whose children `units` selects"
        if any(fnmatchcase(os.path.basename(parent), unit) for unit in self._managers):
            return "it holds a manager"
        for path, what in self._taken.items():
            if is_within(path, parent) or (path != "/" and is_within(parent, path)):
                return f"it overlaps with {what}"
        self._groups[parent], self._taken[parent] = group, f"{parent} of group {group}"
        return None


def named(config: Config) -> Iterator[tuple[str, Sequence[str]]]:
    """The groups that have `cgroups`, with those, in the order in which they claim."""
    if any(group.cgroups for group in config.groups.values()):
        yield from ((name, group.cgroups) for name, group in config.ranked_groups() if group.cgroups)


def amend(config: Config, layout: Layout, listings: Listings, owners: Owners) -> Layout:
    """A parent is held only while it has a job."""
    groups = dict(layout.groups)
    for name, patterns in named(config):
        jobs, parents, notes = {}, {}, []
        for pattern in patterns:
            running = list(filter(listings.populated, expand(pattern, listings.children)))
            notes += [] if running else [f"no cgroup with a process matches {pattern}"]
            for path in running:
                parent, child = os.path.split(path)
                if obstacle := owners.claim(parent, name):
                    notes.append(f"{parent} is left alone, because {obstacle}")
                    continue
                parents[parent] = Cgroup(parent, be=True, inode=listings.inode(parent))
                jobs[path] = Job(
                    child, name, JobKind.CGROUP, Cgroup(path, be=True, inode=listings.inode(path))
                )
        nested = (parent for parent in parents if parent.count("/") > 1)
        notes += [
            f"{each} yields CPU only to the other cgroups in {os.path.dirname(each)}" for each in nested
        ]
        group = groups[name]
        groups[name] = replace(
            group,
            in_place=(*group.in_place, *parents.values()),
            parents=tuple(parents.values()),
            manager=tuple(
                unit for unit in group.manager if not any(is_within(p, unit.path) for p in parents)
            ),
            jobs=(*group.jobs, *jobs.values()),
            notes=(*group.notes, *dict.fromkeys(notes)),
        )
    return replace(layout, groups=groups)
