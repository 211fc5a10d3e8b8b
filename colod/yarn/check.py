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
from colod.host.systemd.bus import Systemd
from colod.model.layout import is_within, lineage
from colod.yarn import hook, sizing, sweep
from colod.yarn.cluster import Cluster
from colod.yarn.config import Settings
from colod.yarn.floor import STOCK, Floor
from colod.yarn.hadoop import attempt_of
from colod.yarn.link import Link
from colod.yarn.node import FAR_MS
from colod.yarn.site import LAZY_PREEMPTION, Site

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
    found: list[Finding] = []
    for part in (_hook, _scheduler, _containers, _restarts, _colod, _servers):
        try:
            for finding in part(settings, site):
                found.append(finding)
        except ColodError as error:
            found.append(Finding(PROBLEM, str(error)))
    return list(dict.fromkeys(found))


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
    if site.scheduler() == "FifoScheduler":
        lines = _property("yarn.resourcemanager.scheduler.class", _CAPACITY_SCHEDULER)
        yield Finding(PROBLEM, "FifoScheduler never preempts", _THERE, lines)
    elif site.preempts_lazily():
        text = "with lazy preemption, a smaller node ends no container"
        yield Finding(PROBLEM, text, _QUEUES, _property(LAZY_PREEMPTION, "false"))
    if not (site.counts_vcores() or settings.memory_per_vcore):
        own = site.own_size()
        text = (
            f"the scheduler ignores vcores, so the node offers {own.memory // own.vcores} MB for each at most"
        )
        lines = _property("yarn.scheduler.capacity.resource-calculator", _DOMINANT)
        yield Finding(WARNING, text, _QUEUES, lines)
    if (own := site.own_size()).at_least(STOCK) != own:
        text = (
            f"a NodeManager that restarts offers {own} until the next poll, too little for a stock Spark job"
        )
        yield Finding(
            WARNING, text, _HERE, _property("yarn.nodemanager.resource.memory-mb", str(STOCK.memory))
        )
    if (site.folder / "dynamic-resources.xml").exists():
        yield Finding(WARNING, "a node that dynamic-resources.xml lists keeps the size given there")


def _containers(settings: Settings, site: Site) -> Iterator[Finding]:
    if others := site.other_resources() or site.words("yarn.resource-types"):
        level = PROBLEM if site.other_resources() else WARNING
        yield Finding(level, f"resizing a node takes away its other resources: {', '.join(others)}")
    if runtimes := set(site.words("yarn.nodemanager.runtime.linux.allowed-runtimes")) & {"docker", "runc"}:
        yield Finding(PROBLEM, f"containers that {' or '.join(sorted(runtimes))} runs would stay outside BE")


def _restarts(settings: Settings, site: Site) -> Iterator[Finding]:
    for key, whose, where in (
        ("yarn.nodemanager.recovery.enabled", "NodeManager", _HERE),
        ("yarn.nodemanager.recovery.supervised", "NodeManager by systemd", _HERE),
        ("yarn.resourcemanager.recovery.enabled", "ResourceManager", _THERE),
    ):
        if not site.flag(key):
            yield Finding(WARNING, f"a restart of the {whose} ends containers", where, _property(key, "true"))
    if (unit := _nodemanager_unit()) and (mode := _kill_mode(unit)) not in ("process", "none", None):
        text = f"{unit} has KillMode={mode}, so its restart ends containers"
        yield Finding(
            WARNING, text, f"the unit, by `systemctl edit {unit}`", ("[Service]", "KillMode=process")
        )
    if not re.search(r":0*[1-9][0-9]*$", site.get("yarn.nodemanager.address")):
        lines = _property("yarn.nodemanager.address", "${yarn.nodemanager.hostname}:45454")
        yield Finding(WARNING, "the NodeManager has no fixed port, which recovery needs", _HERE, lines)


def _nodemanager_cgroups() -> list[str]:
    places = []
    for pid in sweep.nodemanagers():
        with suppress(OSError):
            places += [line.split(":", 2)[2] for line in files.read(f"/proc/{pid}/cgroup").splitlines()]
    return places


def _nodemanager_unit() -> str | None:
    parts = (part for place in _nodemanager_cgroups() for part in place.split("/"))
    return next((part for part in parts if part.endswith(".service")), None)


def _kill_mode(unit: str) -> str | None:
    with suppress(ColodError):
        return str(Systemd().get(unit, "KillMode"))
    return None


def _colod(settings: Settings, site: Site) -> Iterator[Finding]:
    places, unit, table = _nodemanager_cgroups(), _nodemanager_unit(), f"[groups.{settings.group}]"
    in_place = [f"cgroups = {json.dumps([f'{cgroup}/*'])}" for cgroup in filter(None, [site.cgroup()])]
    try:
        view = Link(settings.socket, settings.group).view()
    except ColodError as error:
        user = settings.user or ("yarn" if os.getuid() == 0 else getpass.getuser())
        keys = [f"user = {json.dumps(user)}", *([f"unit = {json.dumps(unit)}"] if unit else [])]
        manager = f"manager = {{ {', '.join(keys)}, kill_starved = false }}"
        yield Finding(
            PROBLEM, str(error), _COLOD, (table, 'qos = "BE"', 'on_starvation = "evict"', manager, *in_place)
        )
        return
    yield Finding(OK, f"colod has the group {settings.group}, managed by {view.manager.user}")
    if any(is_within(place, lineage(view.cgroup)[0]) for place in places):
        yield Finding(
            PROBLEM, "the NodeManager runs in BE; exclude it from the rule or slice that puts it there"
        )
    elif view.manager.unit and places and not any(in_unit(place, view.manager.unit) for place in places):
        text = f"the NodeManager runs in {unit or 'no unit'}, but the manager's unit is {view.manager.unit}"
        yield Finding(PROBLEM, text)
    if not view.manager.unit:
        yield Finding(
            WARNING, "without the manager's unit, the shuffle is outside BE's disk and network ceilings"
        )
    if site.job_users() and not view.manager.unit:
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
    Cluster(settings, site).require_cgroup(settings.group, view.cgroups)


def _servers(settings: Settings, site: Site) -> Iterator[Finding]:
    cluster = Cluster(settings, site)
    manager, name = cluster.resourcemanager, None
    try:
        name = cluster.nodemanager.node_id()
        yield Finding(OK, f"the NodeManager at {cluster.nodemanager.url} is the node {name}")
    except ColodError as error:
        yield Finding(PROBLEM, f"the NodeManager: {error}")
    scheduler = cluster.scheduler()
    if not (scheduler.minimum_known or settings.min_memory):
        text = (
            f"{manager.url} does not tell this user its minimum allocation, so the node never offers less than "
            "its size in yarn-site.xml; set min_memory and min_vcores to that minimum"
        )
        yield Finding(WARNING, text)
    if scheduler.most_memory:
        text = f"under FairScheduler the node offers no more than the {scheduler.most_memory} MB in yarn-site.xml"
        yield Finding(OK, text)
    if name and not (site.other_resources() or site.words("yarn.resource-types")):
        # The scheduler ignores an update to the same size, so this tries only the login.
        manager.resize(name, size := manager.node(name).size, FAR_MS)
        least = sizing.floor(settings, scheduler.minimum)
        largest = Floor(settings, manager).largest_request().at_least(least)
        yield Finding(OK, f"{manager.url} (Hadoop {manager.version()}) lets this user resize the node")
        more = f", or {largest} while it is the cluster's largest" * (largest != least)
        yield Finding(OK, f"the node offers {size}, and its floor is {least}{more}")
    running = (
        [each.id for each in cluster.nodemanager.containers() if each.state == "RUNNING"] if name else []
    )
    if any(manager.masters(attempt) is None for attempt in set(map(attempt_of, running))):
        text = "ACLs hide applications from this user, so their containers are all spared like ApplicationMasters"
        yield Finding(WARNING, f"{text}; add the user to yarn.admin.acl")
