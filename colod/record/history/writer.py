"""Empties the tape, and makes blocks of what was on it. For one thread, which is not the loop's."""

import itertools
import os
import time
from typing import Any

import msgspec

from colod.config import Config
from colod.host.jobs import measure
from colod.apply.context import Context
from colod.record.history import inputs
from colod.record.history import records
from colod.record.history.figures import Step
from colod.record.history.incidents import Incidents
from colod.record.history.records import FORMAT_VERSION
from colod.record.history.records import STREAMS
from colod.record.history.records import Header
from colod.record.history.records import Row
from colod.record.history.store import Store
from colod.record.history.wording import symptom_text
from colod.host.kernel import memory
from colod.model.layout import HostState
from colod.text import printable

BLOCK_SECONDS = 60.0
_FEATURES = ("cpu", "memory", "evict", "io", "net")
# So that a replay can name a victim, jobs are weighed this often while this much of memory is in use.
_WEIGH_SECONDS, _WEIGH_FROM, _MOST_WEIGHED = 60.0, 0.5, 64


class HistoryWriter:
    def __init__(self, context: Context, store: Store, event: int) -> None:
        """It copies the events whose id is above `event`."""
        self._context = context
        self._store = store
        self._started = self._sealed_at = time.monotonic()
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
        self._weigh_at = 0.0

    def work(self, seal: bool = False, last: bool = False) -> None:
        """`seal` hands what there is to the disk at once. `last` also cuts short the step and any incident."""
        now = time.monotonic()
        self._copy_events()
        for entry in self._context.tape.take():
            self._take(*entry)
        for incident in self._incidents.finished(now, last):
            self._publish(incident)
            seal = True
        if last:
            self._copy_events()
            self._end_step()
        if seal or last or now - self._sealed_at >= BLOCK_SECONDS:
            self._seal(self._context.host().config)

    def _take(self, kind: str, then: float, values: tuple[Any, ...]) -> None:
        if kind == "readings":
            for name, reading in values[0]:
                self._step.add_reading(name, reading)
                if (group := self._host.layout.groups.get(name)) and group.qos.is_service:
                    self._incidents.add_reading(name, reading)
            return
        if kind == "breach":
            self._incidents.begin(*values)
            return
        row = self._translator.row((kind, then, values))
        if isinstance(row, records.Tick):
            self._follow(row, values[0])
            self._step.add_use(*values[:2])
            self._incidents.add_tick(*values[1:3])
        elif kind == "disk":
            self._incidents.add_disk(values[2].sample)
        self._step.add(row)
        self._put_input(row)
        if isinstance(row, records.Memory):
            self._incidents.available = row.available_kib << 10
            self._weigh_jobs(row)
        elif (
            isinstance(row, records.Tick)
            and self._step.seconds + row.seconds / 2 >= self._host.config.history.step
        ):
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
        tables = ((name, getattr(self._host.config, name)) for name in _FEATURES)
        return tuple(name for name, table in tables if table.enabled and (paused or table.observe))

    def _end_step(self) -> None:
        step, self._step = self._step, Step(self._step.ceiling)
        for row in step.rows(memory.meminfo(), self._observed(self._paused)):
            self._put("figures", row)
        self._paused = False

    def _weigh_jobs(self, row: records.Memory) -> None:
        host, cgroups = self._host, self._context.cgroups
        full = row.available_kib <= row.usable_kib * (1 - _WEIGH_FROM)
        if full and row.at >= self._weigh_at and host.config.history.inputs:
            self._weigh_at = row.at + _WEIGH_SECONDS
            jobs = itertools.islice(measure.be_jobs(host), _MOST_WEIGHED)
            weighed = [
                measure.candidate(cgroups, host, job, measure.memory_held(cgroups, job)) for job in jobs
            ]
            self._put_input(inputs.jobs(row.at, "memory", weighed))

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

    def _publish(self, incident: records.Incident) -> None:
        when = time.time() - time.monotonic() + incident.at
        incident.id = f"{incident.service}-{incident.kind}-{when:.0f}"
        incident.at = self._translator.at(incident.at)
        self._put("incidents", incident)
        top = incident.suspects[0].name if incident.suspects else None
        self._context.events.record(
            "incident",
            f"{incident.service} {symptom_text(incident.kind, incident.value, incident.mark)}"
            + (f"; the top suspect is {top}" if top else "")
            + f"; see `colodctl incidents {incident.id}`",
            level="debug",
            incident=incident.id,
            service=incident.service,
            trigger=incident.kind,
            suspect=top,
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
