"""Assembles the daemon, runs it until it is told to stop, and reloads its config."""

import gc
import resource
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import structlog

from colod import __version__
from colod.api.messages import Route
from colod.api.server import Server
from colod.apply.context import Context
from colod.apply.journal import Journal
from colod.apply.settings.actuator import Actuator
from colod.config import Config, load
from colod.config.cpu import Mode
from colod.control.all import CONTROLLERS
from colod.control.capacity.controller import CapacityController, CapacityState
from colod.control.cpu.controller import CpuController
from colod.core.engine import Engine, View
from colod.core.snapshot import Source
from colod.daemon.jobs.entry import Entry
from colod.daemon.jobs.line import Line
from colod.daemon.jobs.retries import Retries
from colod.daemon.loop import Loop
from colod.daemon.parts import Parts
from colod.daemon.pause import Pause
from colod.daemon.reconciler_thread import ReconcilerThread
from colod.daemon.report import Reporter
from colod.daemon.routes import evictions
from colod.daemon.routes.capacity import CapacityRoutes
from colod.daemon.routes.general import Ranks, routes
from colod.daemon.routes.jobs import routes as job_routes
from colod.daemon.routes.managers import manager_routes
from colod.daemon.routes.topology import topology_route
from colod.errors import ColodError, ConfigError
from colod.events import Events
from colod.groups.containers.engines import Containers
from colod.groups.drivers.choose import choose
from colod.groups.members.dropins import drop_ins
from colod.groups.members.jobs import Jobs
from colod.groups.reconciler import Reconciler
from colod.host.cores.sysfs import check_host
from colod.host.kernel import cpus, memory
from colod.host.systemd import signals
from colod.host.systemd.bus import Systemd
from colod.host.systemd.notify import Notifier
from colod.record.explain.routes import Explainer
from colod.record.history.recorder import HistoryRecorder
from colod.record.kills import KillRecorder
from colod.record.metrics.exporter import Exporter
from colod.record.recent import Recent

_NEED_RESTART = ("socket", "state_dir", "prefix", "driver")
# A reconciler that has been silent for this long no longer counts as progress.
_RECONCILER_SECONDS = 120.0
_STOP_SECONDS = 10.0
_DESCRIPTORS = 65536
# How long another thread may keep the interpreter while the loop waits for it.
_SWITCH_SECONDS = 0.001

log = structlog.get_logger()


class App:
    def __init__(self, path: str, config: Config, journal: Journal, systemd: Systemd, dry_run: bool) -> None:
        self._path, self._dry_run = path, dry_run
        self._notifier = Notifier()
        self._driver = choose(config.daemon, journal, systemd)
        cgroups, state_dir = self._driver.cgroups, None if dry_run else Path(config.daemon.state_dir)
        self._events = Events(state_dir, verbose=dry_run)
        actuator, pause = Actuator(cgroups, journal, systemd), Pause(state_dir, self._events)
        context = Context(
            cgroups,
            self._events,
            actuator,
            journal,
            systemd,
            state_dir,
            dry_run,
            lambda: self._reconciler.host,
        )

        parts = self._parts = Parts(context, lambda: self._reconciler.deferred)
        engine = Engine(CONTROLLERS, dry_run)
        engine.seed(CapacityController, CapacityState(parts.forecast.load()))
        loop = self._loop = Loop(parts.sampler, engine, parts.backends, self._events, lambda: pause.active)

        jobs = Jobs(self._driver, journal, actuator)
        containers = self._containers = Containers(context, lambda: self._reconciling.look_again())
        self._reconciler: Reconciler = Reconciler(
            config, context, self._driver, jobs, engine, containers, loop.wake
        )
        reconciling = ReconcilerThread(context, self._reconciler, jobs, pause)
        self._reconciling: ReconcilerThread = reconciling

        recent, capacity = Recent(), CapacityRoutes(context, lambda: loop.view)
        history = self._history = HistoryRecorder(context)
        metrics = Exporter(context, lambda: (self._reporter.status(), capacity.capacity()))
        ledger, line = parts.ledger, Line(parts.ledger, lambda: loop.view)
        self._line, retries = line, Retries(context, ledger, line, parts.evict.steps.is_stopping)
        kills = KillRecorder(context, parts.evict)
        self._recorders = [
            each.record for each in (recent, history, metrics, capacity, kills, ledger, retries)
        ]
        others = {"history": history.status, "containers": containers.status, "metrics": metrics.status}
        self._reporter: Reporter = Reporter(
            context,
            self._driver.name,
            reconciling,
            loop,
            parts.backends,
            others,
            containers,
            recent,
            pause,
            ledger.store,
        )

        explainer = Explainer(context, self._driver, self._reporter.status, recent.cpu, containers.running)
        needed = partial(reconciling.call, lambda: drop_ins(self._reconciler.host, systemd))
        served = [
            *routes(self._reporter, self._events, reconciling, loop, pause, self._reload),
            Route("GET", "/v1/drop-ins", lambda _: needed()),
            *manager_routes(context, reconciling, parts.evict),
            *evictions.routes(context, parts.evict, lambda: loop.view),
            *job_routes(
                context,
                ledger,
                line,
                Entry(reconciling, line, ledger, lambda: loop.view),
                retries,
                lambda: loop.view,
            ),
            topology_route(lambda: loop.view),
            *(route for each in (explainer, capacity, history, metrics) for route in each.routes()),
        ]
        self._server = Server(config.daemon.socket, served, Ranks(context, reconciling).of)

    def run(self) -> None:
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # A full collection holds up every thread. Now it skips all that was imported.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
        signal.set_wakeup_fd(self._parts.sampler.wakeup.write_fd)
        signal.signal(signal.SIGTERM, lambda *_: self._loop.stop())
        signal.signal(signal.SIGINT, lambda *_: self._loop.stop())
        signal.signal(signal.SIGHUP, lambda *_: self._reconciling.call(self._reload))
        try:
            self._reconciling.start()
            if self._driver.name == "systemd":
                signals.listen(
                    self._reconciling.look_again, self._reconciling.distrust, self._reconciler.timers.doubt
                )
            self._loop.run(lambda: self._reconciler.host, [*self._recorders, self._ticked])
        finally:
            self._notifier.send("STOPPING=1")
            self._server.close()
            self._reconciling.stop(_STOP_SECONDS)
            self._events.record("stop", "stopping")
            for part in (
                self._parts.sampler,
                self._parts.backends,
                self._containers,
                self._history,
                self._parts.ledger,
            ):
                part.close()
            self._events.flush(1.0)

    def _ticked(self, view: View) -> None:
        if view.snapshot.cpu is None or Source.CPU not in view.snapshot.fresh:
            return  # if that lasts, the watchdog ends the daemon
        now = view.snapshot.time
        if self._loop.ticks == 1:
            self._line.open()
            self._listen()
            host = self._reconciler.host
            self._events.record(
                "start",
                f"colod {__version__} manages {len(host.config.groups)} groups on {len(host.machine.cpus)} CPUs, "
                f"with cgroup {host.machine.cgroups} and the {self._driver.name} driver",
            )
            self._notifier.send("READY=1")
        lifted = view.host.config.cpu.mode is Mode.THRESHOLD and view.state_of(CpuController).cores is None
        if lifted != self._reconciler.ceiling_lifted:
            self._reconciler.ceiling_lifted = lifted
            self._reconciling.look_again()
        if now - self._reconciling.alive_at < _RECONCILER_SECONDS:
            self._notifier.feed(now)

    def _listen(self) -> None:
        """A dry run holds no lock, so it answers only where no other daemon does, and yields to one."""
        if not self._dry_run:
            self._server.start()
            return
        with socket.socket(socket.AF_UNIX) as probe, suppress(ColodError):
            if probe.connect_ex(self._reconciler.host.config.daemon.socket) != 0:
                self._server.start()

    def _reload(self) -> bool:
        """Tells whether the config has changed.

        Runs in the reconciler's thread. Nothing changes until the whole config has been accepted.
        """
        try:
            config, running = (
                load(self._path, cpus.present(), memory.meminfo().usable, check_host),
                self._reconciler.host.config,
            )
            for key in _NEED_RESTART:
                if getattr(config.daemon, key) != getattr(running.daemon, key):
                    raise ConfigError(
                        f"{self._path}: daemon.{key}: a reload cannot change it", "restart colod"
                    )
            changed = self._reconciling.apply(config)
        except Exception as error:
            cause = str(error) if isinstance(error, ColodError) else f"applying it failed with {error!r}"
            self._reporter.reload_error = cause
            self._events.record("reload.refused", f"keeping the old config: {cause}", level="error")
            raise
        self._loop.settle()
        self._reporter.reload_error = None
        self._events.record(
            "reload", f"reloaded {self._path}, with {len(config.groups)} groups", changed=changed
        )
        return changed
