"""Makes blocks of history from the views that the loop has queued. For one thread, which is not the loop's."""

import os
import time
from collections import deque

import msgspec

from colod.apply.context import Context
from colod.config import Config
from colod.control.cpu.controller import CpuController
from colod.control.health.controller import HealthController
from colod.control.io.controller import IoController
from colod.core.engine import View
from colod.core.readings.health import FIGURES
from colod.core.readings.memory import MemoryUse
from colod.core.snapshot import Source
from colod.model.layout import HostState
from colod.record.history import inputs, records
from colod.record.history.figures import Step
from colod.record.history.incidents import Incidents
from colod.record.history.marks import Breach
from colod.record.history.records import FORMAT_VERSION, STREAMS, Header, Row
from colod.record.history.store import Store
from colod.record.history.wording import symptom_text
from colod.text import printable

BLOCK_SECONDS = 60.0
_FEATURES = ("cpu", "memory", "evict", "io", "net")
MOST_QUEUED = 2048


class HistoryWriter:
    def __init__(self, context: Context, store: Store, event: int, started: float) -> None:
        """It copies the events whose id is above `event`."""
        self.queue: deque[tuple[View, list[Breach]]] = deque(maxlen=MOST_QUEUED)
        self._context = context
        self._store = store
        self._started = self._sealed_at = started
        self._run = round(time.time(), 3)
        self._translator = inputs.Translator(self._started)
        self._encoder = msgspec.json.Encoder()
        self._lines = {stream: bytearray() for stream in STREAMS}
        self._step = Step()
        self._incidents = Incidents(context.cgroups)
        self._event = event
        self._host = context.host()
        self._setup: records.Setup | None = None
        self._paused = False
        self._holding = dict.fromkeys(_FEATURES)  # and any other feature that has had a ceiling
        self._memory: MemoryUse | None = None

    def work(self, seal: bool = False, last: bool = False) -> None:
        """`seal` hands what there is to the disk at once. `last` also cuts short the step and any incident."""
        now = time.monotonic()
        self._copy_events()
        for _ in range(len(self.queue)):
            self._take(*self.queue.popleft())
        for incident, stacks in self._incidents.finished(now, last):
            self._publish(incident, stacks)
            seal = True
        if last:
            self._copy_events()
            self._end_step()
        if seal or last or now - self._sealed_at >= BLOCK_SECONDS:
            self._seal(self._context.host().config)

    def _take(self, view: View, breaches: list[Breach]) -> None:
        host, snapshot, self._memory = view.host, view.snapshot, view.snapshot.memory or self._memory
        for name, reading in (
            snapshot.probes.readings if snapshot.probes and Source.PROBES in snapshot.fresh else ()
        ):
            self._step.add_reading(name, reading)
            if host.config.groups[name].qos.is_service:
                self._incidents.add_reading(name, reading)
        if snapshot.health and Source.HEALTH in snapshot.fresh:
            self._incidents.add_health(snapshot.health.time, view.state_of(HealthController).tracks)
        for breach in breaches:
            self._incidents.begin(host, breach)
        self._holding |= {name: None for name in view.stepped if view.outcomes[name].ceilings}
        ticked = None
        for row in self._translator.rows(view):
            if isinstance(row, records.Tick) and snapshot.cpu:
                self._follow(ticked := row, host)
                self._step.add_use(host, snapshot.cpu)
                self._step.latency.add_tick(view, row.seconds)
                self._incidents.add_tick(snapshot.cpu, view.state_of(CpuController).cores)
            elif isinstance(row, records.Memory):
                self._incidents.available = row.available_kib << 10
            self._step.add(row)
            self._put_input(row)
        for disk in view.state_of(IoController).disks.values() if Source.DISKS in snapshot.fresh else ():
            self._incidents.add_disk(disk.sample)
        if ticked and self._step.seconds + ticked.seconds / 2 >= host.config.history.step:
            self._end_step()

    def _follow(self, tick: records.Tick, host: HostState) -> None:
        changed = host.config is not self._host.config
        self._host, self._paused = host, self._paused or tick.paused
        if not tick.batch:
            self._incidents.available = None  # memory is no longer sampled
        if changed or self._setup is None:
            groups = {name: str(group.qos) for name, group in host.config.groups.items()}
            self._setup = records.Setup(tick.at, groups, self._observed(False))
            self._put_input(self._setup)

    def _observed(self, paused: bool) -> tuple[str, ...]:
        tables = ((name, getattr(self._host.config, name)) for name in self._holding)
        return tuple(name for name, table in tables if table.enabled and (paused or table.observe))

    def _end_step(self) -> None:
        step, self._step = self._step, Step(self._step)
        for row in step.rows(self._memory, self._observed(self._paused)):
            self._put("figures", row)
        self._paused = False

    def _copy_events(self) -> None:
        lead = time.time() - (now := time.monotonic())
        for event in self._context.events.since(self._event):
            self._event, then = event.id, event.time - lead
            if not now - BLOCK_SECONDS <= then <= now + 1:
                then = now  # the clock has been set since
            self._put(
                "events", records.Happening(self._translator.at(then), event.kind, event.message, event.data)
            )
            if event.kind != "incident":
                self._incidents.add_action(then, event.kind, event.message)

    def _publish(self, incident: records.Incident, stacks: list[records.Stack]) -> None:
        when = time.time() - time.monotonic() + incident.at
        incident.id = f"{incident.service}-{incident.kind}-{when:.0f}"
        incident.at = self._translator.at(incident.at)
        self._put("incidents", incident)
        if stacks:
            self._put("stacks", records.Blocked(incident.at, incident.id, stacks))
        unusual = list(dict.fromkeys(each.figure for each in incident.health if each.unusual))
        top = incident.suspects[0].name if incident.suspects else None
        self._context.events.record(
            "incident",
            f"{incident.service} {symptom_text(incident.kind, incident.value, incident.mark)}"
            + (f"; the top suspect is {top}" if top else "")
            + (f"; unusual: {', '.join(FIGURES[name].words for name in unusual)}" if unusual else "")
            + f"; see `colodctl incidents {incident.id}`",
            level="debug",
            incident=incident.id,
            service=incident.service,
            trigger=incident.kind,
            suspect=top,
            unusual=unusual,
        )

    def _put_input(self, row: Row) -> None:
        if self._host.config.history.inputs:
            self._put("inputs", row)

    def _put(self, stream: str, row: Row) -> None:
        self._lines[stream] += self._encoder.encode(row) + b"\n"

    def _seal(self, config: Config) -> None:
        self._sealed_at, now = time.monotonic(), time.time()
        origin = round(now - (self._sealed_at - self._started), 4)
        header = Header(FORMAT_VERSION, self._run, origin, printable(os.uname().nodename))
        for stream, lines in self._lines.items():
            if lines:
                self._store.add(stream, self._encoder.encode(header) + b"\n" + lines, now)
                lines.clear()
        self._setup = None  # each block has its own
        self._store.save(config.history)
