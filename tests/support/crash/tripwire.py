"""Has a forked daemon send itself SIGKILL at a chosen side effect. The product has no hook for this."""

import functools
import mmap
import os
import re
import signal
import threading
from pathlib import Path
from typing import NamedTuple

_CUTS = {"cpu": ("cpu.max",), "memory": ("memory.high", "memory.max"), "disk": ("io.max riops",)}
_PAGE = 1 << 17
_END = "the phase is over"


class Trap(NamedTuple):
    phase: str
    step: int = 1  # the kill follows this side effect of the phase, or its last
    delay: float = 0.0  # seconds later, unless the phase ends sooner
    only: str = ""  # if given, only the side effects that match it count
    cut: str = ""  # the resource whose cut is the phase


class Tripwire:
    """`install` runs in the fork. The trace lies in memory that both processes share."""

    def __init__(self, trap):
        self._trap = trap
        self._page = mmap.mmap(-1, _PAGE)
        self._page.seek(1)
        self._inside = self._count = 0
        self._lock = threading.Lock()

    def arm(self):
        self._page[0] = 1

    def trace(self):
        """The side effects from the start of the phase to the kill, or None if the phase never began."""
        lines = self._page[1:].rstrip(b"\0").decode().splitlines()
        return lines[1:] if lines else None

    def outlasted(self):
        """Whether the phase had fewer steps than the trap waited for, so the kill came at its very end."""
        return _END in self.trace()

    def install(self):
        self._watch_effects()
        getattr(self, f"_mark_{self._trap.phase}")()

    def _note(self, text):
        self._page.write(text[:200].replace("\n", " ").encode() + b"\n")

    def _enter(self):
        with self._lock:
            self._inside = self._page[0]
            if self._inside:
                self._note("the phase begins")
        return self._inside

    def _leave(self):
        with self._lock:
            self._note(_END)
            _die()

    def _effect(self, text):
        with self._lock:
            if not self._inside:
                return
            self._note(text)
            if re.search(self._trap.only, text):
                self._count += 1
                if self._count == self._trap.step and not self._trap.delay:
                    _die()
                if self._count == self._trap.step:
                    threading.Timer(self._trap.delay, _die).start()

    def _after(self, owner, name, describe):
        """`describe` takes the call's arguments, and gives None for a call that changes nothing."""
        real = getattr(owner, name)

        @functools.wraps(real)
        def call(*arguments, **options):
            result = real(*arguments, **options)
            if text := describe(*arguments):
                self._effect(text)
            return result

        setattr(owner, name, call)

    def _after_netlink(self, owner, name):
        real = getattr(owner, name)

        async def call(route, command, *arguments, **options):
            result = await real(route, command, *arguments, **options)
            if command not in ("get", "dump", "modules"):
                self._effect(f"netlink {name} {command} {arguments}")
            return result

        setattr(owner, name, call)

    def _watch_effects(self):
        from pyroute2.iproute import AsyncIPRoute

        from colod.apply.journal import Journal
        from colod.apply.net import tc
        from colod.host.cgroups.tree import Tree
        from colod.host.kernel import files, ioprio
        from colod.host.probes.maps import Map
        from colod.host.systemd.bus import Systemd

        self._after(
            Tree, "write", lambda tree, path, name, text: tree.v1 and f"write {tree.key}:{path}/{name} {text}"
        )
        self._after(files, "write", lambda path, text: f"write {path} {text}")
        self._after(ioprio, "put", lambda tid, priority: f"ioprio {tid} {priority}")
        self._after(signal, "pidfd_send_signal", lambda _, sign: f"signal {sign}")
        self._after(Map, "set", lambda *_: "set a BPF map")
        self._after(Path, "write_bytes", lambda path, _: f"draft {path.name}")
        self._after(
            Journal,
            "_store",
            lambda _, file, data: f"journal {data.decode().partition('record')[2].rstrip()}",
        )
        self._after(
            Systemd, "call", lambda _, method, *rest: method[:3] != "Get" and f"bus {method} {rest[1:]}"
        )
        for name in ("mkdir", "rmdir", "unlink"):
            self._after(os, name, lambda path, *_, name=name: f"{name} {path}")
        self._after(
            tc, "change_htb_class", lambda index, _, owned, *__: f"tc change-class {index} {owned.rate}"
        )
        for name in ("tc", "link"):
            self._after_netlink(AsyncIPRoute, name)

    def _around(self, owner, name, counts=lambda *_: True):
        """Makes each call of a function the phase."""
        real = getattr(owner, name)

        def call(*arguments, **options):
            entered = counts(*arguments) and not self._inside and self._enter()
            result = real(*arguments, **options)
            if entered:
                self._leave()
            return result

        setattr(owner, name, call)

    def _mark_start(self):
        """It lasts until the first tick has set its ceilings."""
        from colod.events import Events

        self._enter()
        self._after(Events, "record", lambda _, kind, *rest: kind == "start" and self._leave())

    def _mark_reload(self):
        from colod.daemon.app import App

        self._around(App, "_reload")

    def _mark_cut(self):
        from colod.apply.net.queue import Queue
        from colod.apply.settings.channel import Channel
        from colod.control.io.plan import COUNTING_IOPS

        def lowers(channel, tree, change, text):
            if not repr(channel.setting).startswith(_CUTS[self._trap.cut]) or text == str(COUNTING_IOPS):
                return False
            codec = channel.setting.codec
            old, new = (codec.parse(each, tree.v1) for each in (change.current, text))
            return codec.tightest(old, new) != old

        if self._trap.cut == "net":
            self._around(Queue, "limit", lambda queue, rate, _: rate < queue.rate - 8)
        else:
            self._around(Channel, "_commit", lowers)

    def _mark_eviction(self):
        from colod.apply.evict.freezer import Freezer
        from colod.apply.evict.steps import Steps

        self._around(Steps, "evict")
        self._around(Freezer, "freeze")

    def _mark_network(self):
        """On v1, it goes on until BE's processes have their class."""
        from colod.apply.net.members import Sweeper
        from colod.apply.net.shaper import Shaper
        from tests.support import kernel

        if kernel.V2:
            self._around(Shaper, "_hook")
            return
        hook = Shaper._hook
        Shaper._hook = lambda *arguments: (self._enter(), hook(*arguments))[1]
        self._after(Sweeper, "sync", lambda *_: self._leave())

    def _mark_restore(self):
        from colod.daemon import main

        self._around(main, "restore")


def _die():
    os.kill(os.getpid(), signal.SIGKILL)
