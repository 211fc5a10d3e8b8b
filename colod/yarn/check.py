"""`colod-yarn check`: names what would stop the bridge from working, and the lines that mend it."""

import getpass
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

from colod.errors import ColodError
from colod.groups.members.registry import in_unit
from colod.host.kernel import files
from colod.model.layout import is_within, lineage
from colod.yarn import hook, sizing, sweep
from colod.yarn.cluster import Cluster
from colod.yarn.config import Settings
from colod.yarn.link import Link
from colod.yarn.node import FAR_MS
from colod.yarn.site import Site

OK, WARNING, PROBLEM = "ok", "warning", "problem"
_CAPACITY_SCHEDULER = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacityScheduler"
_DOMINANT = "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator"
_HERE = "yarn-site.xml on this host, then restart the NodeManager"
_THERE = "yarn-site.xml of each ResourceManager"
_QUEUES = "capacity-scheduler.xml, here and on each ResourceManager"
_COLOD = "colod.toml, then run `colodctl reload`"


class Finding(NamedTuple):
    level: str
    text: str
    where: str = ""  # the file that takes the lines
    lines: tuple[str, ...] = ()


def _property(name: str, value: str) -> tuple[str, ...]:
    return (f"<property><name>{name}</name><value>{escape(value)}</value></property>",)


def check(settings: Settings, site: Site) -> list[Finding]:
    found = [*_hook(settings, site), *_scheduler(settings, site), *_containers(site), *_colod(settings, site)]
    try:
        found += _servers(settings, site, Cluster(settings, site))
    except ColodError as error:
        found.append(Finding(PROBLEM, str(error)))
    return found


def report(findings: list[Finding]) -> Iterator[str]:
    yield from (f"{finding.level:<8} {finding.text}" for finding in findings)
    for where in dict.fromkeys(finding.where for finding in findings if finding.lines):
        yield from ("", f"Add to {where}:")
        yield from (f"  {line}" for each in findings if each.where == where for line in each.lines)


def _hook(settings: Settings, site: Site) -> Iterator[Finding]:
    path, name = site.bash_env(), "yarn.nodemanager.admin-env.BASH_ENV"
    if not path:
        text = f"{name} is not set, so containers would start outside BE"
        yield Finding(PROBLEM, text, _HERE, _property(name, hook.DEFAULT_FILE))
    path = path or hook.DEFAULT_FILE
    remedy = f"run `colod-yarn example hook > {path}`"
    try:
        current = hook.script(settings).encode() in Path(path).read_bytes()
    except OSError as error:
        yield Finding(PROBLEM, f"cannot read the hook {path}: {error.strerror}; {remedy}")
    else:
        if current:
            yield Finding(OK, f"the hook {path} fits this config")
        else:
            yield Finding(PROBLEM, f"{path} does not hold the hook for this socket and group; {remedy}")
    if not os.access(hook.CURL, os.X_OK):
        yield Finding(PROBLEM, f"the hook needs {hook.CURL}; install curl")


def _scheduler(settings: Settings, site: Site) -> Iterator[Finding]:
    lazy = "yarn.scheduler.capacity.lazy-preemption-enabled"
    if site.scheduler() == "FifoScheduler":
        lines = _property("yarn.resourcemanager.scheduler.class", _CAPACITY_SCHEDULER)
        yield Finding(PROBLEM, "FifoScheduler never preempts", _THERE, lines)
    elif site.scheduler() != "FairScheduler" and site.flag(lazy):
        text = "with lazy preemption, a smaller node ends no container"
        yield Finding(PROBLEM, text, _QUEUES, _property(lazy, "false"))
    if not (site.counts_vcores() or settings.memory_per_vcore):
        own = site.own_size()
        text = (
            f"the scheduler ignores vcores, so the node offers {own.memory // own.vcores} MB for each at most"
        )
        lines = _property("yarn.scheduler.capacity.resource-calculator", _DOMINANT)
        yield Finding(WARNING, text, _QUEUES, lines)
    if not (settings.min_memory or settings.min_vcores):
        text = (
            "YARN refuses a request that no node is large enough for; if every node of the cluster can shrink, "
            "set min_memory and min_vcores to the largest container"
        )
        yield Finding(WARNING, text)
    if (site.folder / "dynamic-resources.xml").exists():
        yield Finding(WARNING, "a node that dynamic-resources.xml lists keeps the size given there")


def _containers(site: Site) -> Iterator[Finding]:
    limits = (f"yarn.nodemanager.resource.{kind}.enabled" for kind in ("cpu", "memory"))
    handler = site.get("yarn.nodemanager.linux-container-executor.resources-handler.class")
    if handler.endswith("CgroupsLCEResourcesHandler") or any(map(site.flag, limits)):
        text = "containers leave YARN's own cgroups for BE, so YARN's limits on them would no longer bind"
        yield Finding(WARNING, text)
    if others := site.other_resources() or site.words("yarn.resource-types"):
        level = PROBLEM if site.other_resources() else WARNING
        yield Finding(level, f"resizing a node takes away its other resources: {', '.join(others)}")
    if runtimes := set(site.words("yarn.nodemanager.runtime.linux.allowed-runtimes")) & {"docker", "runc"}:
        yield Finding(PROBLEM, f"containers that {' or '.join(sorted(runtimes))} runs would stay outside BE")
    for name, whose, where in (
        ("nodemanager", "NodeManager", _HERE),
        ("resourcemanager", "ResourceManager", _THERE),
    ):
        if not site.flag(key := f"yarn.{name}.recovery.enabled"):
            yield Finding(WARNING, f"a restart of the {whose} ends containers", where, _property(key, "true"))
    if not re.search(r":0*[1-9][0-9]*$", site.get("yarn.nodemanager.address")):
        lines = _property("yarn.nodemanager.address", "${yarn.nodemanager.hostname}:45454")
        yield Finding(WARNING, "the NodeManager has no fixed port, which recovery needs", _HERE, lines)


def _nodemanager_cgroups() -> list[str]:
    places = []
    for pid in sweep.nodemanagers():
        with suppress(OSError):
            places += [line.split(":", 2)[2] for line in files.read(f"/proc/{pid}/cgroup").splitlines()]
    return places


def _colod(settings: Settings, site: Site) -> Iterator[Finding]:
    places, table = _nodemanager_cgroups(), f"[groups.{settings.group}]"
    unit = next((part for place in places for part in place.split("/") if part.endswith(".service")), None)
    try:
        view = Link(settings.socket, settings.group).view()
    except ColodError as error:
        user = settings.user or ("yarn" if os.getuid() == 0 else getpass.getuser())
        keys = [f"user = {json.dumps(user)}", *([f"unit = {json.dumps(unit)}"] if unit else [])]
        manager = f"manager = {{ {', '.join(keys)}, kill_starved = false }}"
        yield Finding(PROBLEM, str(error), _COLOD, (table, 'qos = "BE"', 'on_starvation = "evict"', manager))
        return
    yield Finding(OK, f"colod has the group {settings.group}, managed by {view.manager.user}")
    if any(is_within(place, lineage(view.cgroup)[0]) for place in places):
        yield Finding(
            PROBLEM, "the NodeManager runs in BE; exclude it from the rule or slice that puts it there"
        )
    elif view.manager.unit and places and not any(in_unit(place, view.manager.unit) for place in places):
        text = f"the NodeManager runs in {unit or 'no unit'}, but the manager's unit is {view.manager.unit}"
        yield Finding(PROBLEM, text)
    as_job_users = site.get("yarn.nodemanager.container-executor.class").endswith("LinuxContainerExecutor")
    if as_job_users and not view.manager.unit:
        yield Finding(PROBLEM, "containers run as other users, so the group's manager needs a unit")
    if view.on_starvation == "freeze":
        yield Finding(
            WARNING, 'a frozen task times out, which counts as a failure; use on_starvation = "evict"'
        )
    elif view.on_starvation == "evict" and view.manager.kill_starved:
        text = (
            "colod kills a starved container if YARN is away; add kill_starved = false to the group's manager"
        )
        yield Finding(WARNING, text)


def _servers(settings: Settings, site: Site, cluster: Cluster) -> Iterator[Finding]:
    manager, name = cluster.resourcemanager, None
    try:
        name = cluster.nodemanager.node_id()
        yield Finding(OK, f"the NodeManager at {cluster.nodemanager.url} is the node {name}")
    except ColodError as error:
        yield Finding(PROBLEM, f"the NodeManager: {error}")
    version = manager.version()
    if tuple(map(int, re.findall(r"[0-9]+", version)[:2])) < (3, 3):
        yield Finding(PROBLEM, f"the ResourceManager is Hadoop {version}, and resizing a node needs 3.3")
        return
    if (scheduler := manager.scheduler()) and scheduler.scheduler_type.startswith("Fifo"):
        yield Finding(PROBLEM, f"{manager.url} runs FifoScheduler, which never preempts")
    if name and not (site.other_resources() or site.words("yarn.resource-types")):
        # The scheduler ignores an update to the same size, so this tries only the login.
        manager.resize(name, size := manager.node(name).size, FAR_MS)
        least = sizing.floor(settings, cluster.minimum())
        yield Finding(OK, f"{manager.url} (Hadoop {version}) lets this user resize the node")
        yield Finding(OK, f"the node offers {size}, and its floor is {least}")
