"""Rebuilds damaged undo records as far as the host allows, so that no ceiling or freeze outlives one.

A record's file is named by a digest of its cgroup and name. So that much is found again by trying all that exist.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import structlog

from colod.apply.journal import (
    FreezeRecord,
    Journal,
    JournalError,
    NetClassRecord,
    Record,
    SystemCpusetRecord,
    TopRecord,
    ValueRecord,
)
from colod.apply.settings import cpusets
from colod.config.schema import Daemon
from colod.groups.drivers.base import Driver
from colod.groups.drivers.choose import choose
from colod.host.cgroups.tree import Tree
from colod.host.systemd.bus import Systemd
from colod.model.layout import Cgroup, is_within
from colod.model.settings import CPU_MAX, CPUSET, IO_MAX, MEMORY_HIGH, MEMORY_MAX, Setting

_CEILINGS: tuple[Setting[Any], ...] = (CPU_MAX, CPUSET, MEMORY_HIGH, MEMORY_MAX, *IO_MAX)

log = structlog.get_logger()


def salvage(daemon: Daemon, journal: Journal, systemd: Systemd) -> None:
    if not journal.damaged:
        return
    driver = choose(daemon, journal, systemd)
    for record in filter(journal.lost, _candidates(driver, journal)):
        path = record.cgroup.path
        if isinstance(record, ValueRecord) and not record.cgroup.owned:
            remedy = "`systemctl daemon-reload` writes a unit's own limits again"
            log.warning("the original is lost", cgroup=path, setting=record.name, remedy=remedy)
            continue
        try:
            journal.put(record)
            log.info("rebuilt an undo record", record=type(record).__name__, cgroup=path, name=record.name)
        except JournalError as error:
            log.warning("cannot rebuild an undo record", cgroup=path, cause=str(error))
    journal.damaged.clear()


def _candidates(driver: Driver, journal: Journal) -> Iterator[Record]:
    primary = driver.cgroups.primary
    for be in (True, False):
        yield TopRecord(driver.top(be), driver.name)
    for path in primary.walk("/"):
        yield FreezeRecord(Cgroup(path, inode=primary.inode(path)), "")
    for kind, controller in ((NetClassRecord, "net_cls"), (SystemCpusetRecord, "cpuset")):
        if tree := driver.cgroups.tree(controller):
            yield from (kind(Cgroup(f"/{name}", owned=True), "") for name in tree.children("/"))
    for tree in driver.cgroups.trees:
        for path in tree.walk("/"):
            yield from _ceilings(tree, _cgroup(driver, path))
    if any(name.startswith("link-") for name in journal.damaged):
        from colod.apply.net import hooks  # It loads pyroute2.

        yield from hooks.possible_records(driver.prefix)


def _cgroup(driver: Driver, path: str) -> Cgroup:
    """Ceilings of colod's own are on BE's top and groups. Anything deeper may be someone's unit."""
    return Cgroup(path, owned=is_within(path, driver.top(True).path) and path.count("/") <= 2, be=True)


def _ceilings(tree: Tree, cgroup: Cgroup) -> Iterator[ValueRecord]:
    for row in (row for row in _CEILINGS if row.controller in tree.controllers and row.files(tree.v1)):
        with suppress(OSError):
            content = " ".join(tree.read(cgroup.path, name) for name in row.files(tree.v1))
            devices = [line.split()[0] for line in content.splitlines()]
            for setting in map(row.at, devices) if row.field else [row]:
                unset = (
                    cpusets.everything(row, tree) if row is CPUSET else row.codec.format(row.default, tree.v1)
                )
                current = setting.pick(content, tree.v1)
                yield ValueRecord(cgroup, repr(setting), tree.inode(cgroup.path), unset, (current,))
