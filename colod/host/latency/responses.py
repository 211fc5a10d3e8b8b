"""Reads the response times that the kernel has counted for each service.

This needs a v2 tree. colod mounts none, since that would change every process's /proc/PID/cgroup until the next boot.
"""

import math
from functools import partial

from msgspec.structs import replace

from colod.config.schema import MAX_GROUPS
from colod.core.readings.latency import Timed, Timings, Totals
from colod.host.cgroups.mounts import Cgroups
from colod.host.cgroups.tree import Tree
from colod.host.latency.listeners import OldListeners
from colod.host.latency.programs import LEFT_OUT, Programs, Role
from colod.host.latency.window import Window
from colod.host.reader import Reader, Request
from colod.model.layout import Cgroup, GroupLayout, HostState
from colod.model.status import Problem
from colod.worker import Worker

_LISTENERS_SECONDS, _YOUNG_SECONDS = 10.0, 5.0
# Above this many requests a second, only a sample is counted, so that CPUs do not queue for the counters.
_MOST_COUNTED = 50_000
_NO_V2 = "the kernel can time requests only where cgroup v2 is mounted"


class _Service:
    def __init__(self, slot: int) -> None:
        self.slot = slot
        self.empty_since = math.inf  # while it has had no traffic at all
        self.head: list[int] = []
        self.totals: Totals | None = None
        self.window = Window[tuple[Totals, list[int]]]()


class ResponsesReader(Reader[Timings]):
    """A worker loads and attaches the programs. A reading is a look at shared memory."""

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._worker = Worker("responses")
        self._host: HostState | None = None
        self._due = 0.0
        self._services: dict[str, _Service] = {}
        self._seen_at: dict[Cgroup, float] = {}
        # The worker's. It replaces the last two whole.
        self._listeners: OldListeners | None = None
        self._programs: Programs | None = None
        self._findings = Timings()

    def read(self, request: Request) -> Timings | None:
        now, last, programs = request.now, request.snapshot.responses, self._programs
        if (tree := self._cgroups.unified) is None:
            return None if last else Timings(absent=_NO_V2)
        if request.host is not self._host or now >= self._due:
            self._follow(request.host, tree, now)
        timed = {
            name: found
            for name, service in self._services.items()
            if programs and (found := _read(programs, service, now))
        }
        timings = replace(self._findings, services=timed)
        return None if timings == last and not request.urgent else timings

    def _follow(self, host: HostState, tree: Tree, now: float) -> None:
        groups = [g for g in host.layout.service_groups() if not host.config.groups[g.name].latency_from.url]
        kept = {group.name: self._services[group.name] for group in groups if group.name in self._services}
        taken = {service.slot for service in kept.values()}
        free = (slot for slot in range(MAX_GROUPS) if slot not in taken)
        self._services = {group.name: kept.get(group.name) or _Service(next(free)) for group in groups}
        self._seen_at = {job.cgroup: self._seen_at.get(job.cgroup, now) for g in groups for job in g.jobs}
        young = {cgroup for cgroup, at in self._seen_at.items() if now < at + _YOUNG_SECONDS}
        self._host, self._due = host, now + (_YOUNG_SECONDS / 2 if young else _LISTENERS_SECONDS)
        slots = {name: service.slot for name, service in self._services.items()}
        self._worker.submit(
            partial(self._attach, host, tree, [g for g in groups if g.jobs], slots, young), "change"
        )

    def _attach(
        self,
        host: HostState,
        tree: Tree,
        groups: list[GroupLayout],
        slots: dict[str, int],
        young: set[Cgroup],
    ) -> None:
        if not groups:
            self._unload()
            return
        try:
            programs = self._programs = self._programs or (None if self._findings.absent else Programs())
        except OSError as error:
            self._findings = Timings(absent=f"the kernel cannot time requests ({error.strerror})")
            return
        if programs is None:
            return
        problems, self._listeners = {}, self._listeners or OldListeners(tree)
        try:
            old = self._listeners.find(groups, young)
        except OSError as error:
            old, problems[""] = {}, Problem(f"cannot list the listening sockets: {error.strerror}")
        ids: dict[tuple[int, ...], int] = {(c.inode,): slots[g.name] for g in groups for c in g.cgroups}
        programs.assign(ids, {key: slots[name] for key, name in old.items()})
        tops = [host.layout.ls, *(cgroup for group in groups for cgroup in group.in_place)]
        roles = (
            (Role.SERVICES, tops),
            (Role.BATCH, host.layout.be_tops()),
            (Role.OLD_LISTENERS, [Cgroup("/")] * bool(old)),
        )
        places = {(role, tree.directory(c.path), c.inode) for role, cgroups in roles for c in cgroups if c}
        for (_, directory, _), refusal in programs.attach(places).items():
            remedy = "give the service latency_from, or have other BPF programs there attached with BPF_F_ALLOW_MULTI"
            problems[""] = Problem(f"cannot time requests in {directory}: {refusal.strerror}", remedy)
        self._findings = Timings(problems=problems)

    def _unload(self) -> None:
        programs, self._programs, self._findings = self._programs, None, Timings()
        if programs:
            programs.close()

    def close(self) -> None:
        self._host, self._services = None, {}
        self._worker.submit(self._unload, "change")


def _read(programs: Programs, service: _Service, now: float) -> Timed | None:
    """None for a service that has had no traffic of late."""
    head, totals = programs.head(service.slot), service.totals
    if not any(head):  # totals for hundreds of such groups would take megabytes
        service.empty_since = min(service.empty_since, now)
        return None
    if totals is None or totals.run != programs.run:
        service.window, totals = Window(), programs.totals(service.slot, now)
        service.window.fill(service.empty_since, now, lambda at: (programs.no_totals(at), [0] * len(head)))
        service.empty_since = math.inf
    elif head == service.head:
        totals = replace(totals, at=now)
    else:
        totals = programs.totals(service.slot, now)
    earlier, head_then = service.window.oldest(now, (totals, head))
    service.head, service.totals = head, totals
    if head == head_then:
        return None
    rate = (head[0] - head_then[0]) / (now - earlier.at)
    programs.sample(service.slot, 2 ** math.ceil(math.log2(max(1.0, rate / _MOST_COUNTED))))
    left_out = zip(LEFT_OUT, head[1:], head_then[1:], strict=True)
    return Timed(totals, earlier, {kind: new - old for kind, new, old in left_out if new > old})
