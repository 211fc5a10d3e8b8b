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
from colod.apply.settings.actuator import Actuator
from colod.apply.journal import Journal
from colod.api.messages import Route
from colod.api.server import Server
from colod.config import Config, load
from colod.config.cpu import Mode
from colod.groups.containers.feature import ContainersFeature
from colod.host.cores.sysfs import check_host
from colod.control.cpu.controller import CpuFeature
from colod.control.all import build_features
from colod.daemon.reconciler_thread import ReconcilerThread
from colod.daemon.loop import Loop
from colod.daemon.routes.managers import manager_routes
from colod.daemon.pause import Pause
from colod.groups.reconciler import Reconciler
from colod.daemon.report import Reporter
from colod.daemon.routes.general import Ranks
from colod.daemon.routes.general import routes
from colod.groups.drivers.choose import choose
from colod.errors import ColodError, ConfigError
from colod.events import Events
from colod.record.explain.routes import Explainer
from colod.apply.context import Context
from colod.host.kernel import cpus
from colod.host.kernel import memory
from colod.groups.members.dropins import drop_ins
from colod.groups.members.jobs import Jobs
from colod.record.metrics.exporter import MetricsFeature
from colod.host.cpu import Sensor
from colod.host.systemd import signals
from colod.host.systemd.bus import Systemd
from colod.host.systemd.notify import Notifier

_NEED_RESTART = ("socket", "state_dir", "prefix", "driver")
# A keeper that has been silent for this long no longer counts as progress.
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
        self._actuator = Actuator(cgroups, journal, systemd)
        pause = Pause(state_dir, self._events)
        self._loop = Loop(Sensor(cgroups), self._actuator.values, lambda: pause.active)
        context = Context(
            cgroups,
            self._events,
            self._loop,
            self._actuator,
            journal,
            systemd,
            state_dir,
            dry_run,
            lambda: self._reconciler.host,
        )
        containers = ContainersFeature(context, lambda: self._reconciling.look_again())
        self._features = [*build_features(context), containers]
        self._features.append(
            MetricsFeature(context, lambda: (self._reporter.status(), self._reporter.capacity()))
        )
        self._cpu = next(feature for feature in self._features if isinstance(feature, CpuFeature))
        jobs = Jobs(self._driver, journal, self._actuator)
        self._reconciler = Reconciler(config, context, self._driver, jobs, self._features)
        self._reconciling = ReconcilerThread(context, self._reconciler, jobs, pause)
        self._reporter = Reporter(
            context, self._features, self._driver.name, self._reconciler, self._reconciling, self._loop, pause
        )
        served = routes(self._reporter, self._events, self._reconciling, self._loop, pause, self._reload)
        needed = partial(self._reconciling.call, lambda: drop_ins(self._reconciler.host, systemd))
        served.append(Route("GET", "/v1/drop-ins", lambda _: needed()))
        served += manager_routes(context, self._reconciling, self._features)
        explainer = Explainer(
            context, self._driver, self._reporter.status, self._loop.recent, containers.running
        )
        served += explainer.routes()
        served += [route for feature in self._features for route in feature.routes()]
        self._server = Server(config.daemon.socket, served, Ranks(context, self._reconciling).of)

    def run(self) -> None:
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # A full collection holds up every thread. Now it skips all that was imported.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
        signal.set_wakeup_fd(self._loop.wakeup.write_fd)
        signal.signal(signal.SIGTERM, lambda *_: self._loop.stop())
        signal.signal(signal.SIGINT, lambda *_: self._loop.stop())
        signal.signal(signal.SIGHUP, lambda *_: self._reconciling.call(self._reload))
        try:
            self._reconciling.start()
            if self._driver.name == "systemd":
                signals.listen(self._reconciling.look_again, self._reconciling.distrust, self._reconciler.timers.doubt)
            self._loop.run(self._features, lambda: self._reconciler.host, self._ticked)
        finally:
            self._notifier.send("STOPPING=1")
            self._server.close()
            self._reconciling.stop(_STOP_SECONDS)
            self._events.record("stop", "stopping")
            for feature in self._features:
                feature.close()
            self._actuator.values.flush(_STOP_SECONDS)
            self._events.flush(1.0)

    def _ticked(self, now: float) -> None:
        if self._loop.ticks == 1:
            self._listen()
            host = self._reconciler.host
            self._events.record(
                "start",
                f"colod {__version__} manages {len(host.config.groups)} groups on {len(host.machine.cpus)} CPUs, "
                f"with cgroup {host.machine.cgroups} and the {self._driver.name} driver",
            )
            self._notifier.send("READY=1")
        lifted = self._reconciler.host.config.cpu.mode is Mode.THRESHOLD and self._cpu.ceiling is None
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

    def _reload(self) -> None:
        """Runs in the keeper's thread. Nothing changes until the whole config has been accepted."""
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
            self._reconciling.apply(config)
        except Exception as error:
            cause = str(error) if isinstance(error, ColodError) else f"applying it failed with {error!r}"
            self._reporter.reload_error = cause
            self._events.record("reload.refused", f"keeping the old config: {cause}", level="error")
            raise
        self._reporter.reload_error = None
        self._events.record("reload", f"reloaded {self._path}, with {len(config.groups)} groups")
