"""One round: brings the daemon to a phase, has it killed there, recovers, and checks the host."""

import os
import signal
import time
from contextlib import suppress

from colod.errors import ColodError
from tests.support import disk, memory
from tests.support.colod import SPIN
from tests.support.crash import state
from tests.support.units import systemctl
from tests.support.waiting import until

_STUBBORN = ["sh", "-c", "trap '' TERM; exec sleep 1000"]


class Round:
    def __init__(self, scene, plan, tripwire):
        self._scene, self._colod, self._plan, self._tripwire = scene, scene.colod, plan, tripwire

    def play(self):
        scene, colod, plan = self._scene, self._colod, self._plan
        getattr(self, f"_{plan.trap.phase}")()
        colod.ends_with(-signal.SIGKILL)
        assert self._tripwire.trace() is not None, "the kill came before the phase"
        print(f"Before the kill:\n{colod.said()}Left by it:", *state.left(colod), sep="\n")
        scene.still()
        scene.check_life()
        if plan.meddling:
            scene.meddle(*plan.meddling)
        occupied = state.occupied(colod.prefix)
        scene.recover(plan.recovery)
        scene.check(occupied)
        if plan.kind == "unit":
            systemctl("stop", "victim")

    def _configure(self, **options):
        self._colod.configure(self._scene.config(**options))

    def _run(self, tripwire, **options):
        self._configure(**options)
        self._colod.launch(tripwire=tripwire)
        self._scene.await_control()

    def _start(self):
        self._configure()
        self._tripwire.arm()
        self._colod.launch(tripwire=self._tripwire)

    _network = _start

    def _reload(self):
        if releases := self._plan.kind == "release":
            matched = self._scene.join_matched()
        self._run(self._tripwire, matching=releases)
        if releases:
            until(lambda: memory.oom_score(matched.pid) == 1000)
        self._configure(released=releases, tight=not releases)
        self._tripwire.arm()
        self._colod.process.send_signal(signal.SIGHUP)

    def _cut(self):
        """A cut is possible only from above the floor, so the load comes and goes until there is one."""
        scene, kind = self._scene, self._plan.kind
        self._run(self._tripwire)
        self._tripwire.arm()
        with open(os.memfd_create("load")) as ballast:
            if kind == "cpu":
                spinner = scene.join("spinner", SPIN)
            elif kind == "disk":
                for group in ("etl", "web"):
                    scene.join(f"{group} reader", disk.reader(scene.drive, "4K"), group)
            for turn in range(300):
                if self._colod.process.poll() is not None:
                    return
                loaded = turn // 15 % 2 == 0
                if kind == "cpu":
                    spinner.send_signal(signal.SIGCONT if loaded else signal.SIGSTOP)
                elif kind == "memory":
                    os.posix_fallocate(ballast.fileno(), 0, min(turn + 1, 10) * 30 * memory.MIB)
                elif kind == "net" and loaded:
                    scene.exchange(30_000, service_only=True)
                time.sleep(0.2)

    def _eviction(self):
        scene, kind = self._scene, self._plan.kind
        if kind == "unit":
            scene.units.start("victim.service")
        self._tripwire.arm()
        self._run(self._tripwire, starving=kind == "freeze")
        if kind == "freeze":
            scene.join("spinner", SPIN, "spare")
            return
        job = "victim" if kind == "unit" else str(scene.join("victim", _STUBBORN, "spare").pid)
        with suppress(ColodError):  # the kill may come before the reply
            self._colod.post("evictions", job=job)

    def _restore(self):
        kind = self._plan.kind
        self._tripwire.arm()
        self._run(self._tripwire if kind == "stopped" else None, starving=kind == "frozen")
        if kind == "stopped":
            self._colod.process.terminate()
            return
        if kind == "frozen":
            self._scene.get_frozen()
        elif kind == "reloaded":
            self._colod.reload(self._scene.config(tight=True))
        self._colod.kill()
        self._colod.launch("--restore", tripwire=self._tripwire)
