"""Keeps the kernel's own work off some CPUs: its threads, its unbound workqueues, and interrupts."""

import os
from collections.abc import Iterator
from contextlib import suppress

import psutil

from colod.apply.journal import Journal, JournalError, MasksRecord
from colod.cpulist import format_cpus, parse_cpus
from colod.host.kernel import cpus, files, process
from colod.model.layout import Cgroup

_WORKQUEUES = "/sys/devices/virtual/workqueue/cpumask"
_IRQ = "/proc/irq"
_NEW_IRQS = f"{_IRQ}/default_smp_affinity"
_THREAD = "thread"


class Masks:
    """A mask only ever loses CPUs. One that would have none left, or that the kernel keeps to itself, stays."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.problem: str | None = None

    def sync(self, closed: frozenset[int], interrupts: bool = True) -> None:
        record, self.problem = self._journal.get(MasksRecord, "/"), None
        if not (closed or record):
            return
        known, online = record.masks if record else {}, cpus.online()
        held: dict[str, tuple[str, ...]] = {}
        due = {}
        for name in _names():
            with suppress(OSError):
                current = _read(name)
                original = _original(name, current, known, online)
                moves = (interrupts or not name.startswith(_IRQ)) and original & (online - closed)
                target = original - closed if moves else original
                if target & online != current & online or (target != current and name in known):
                    due[name] = target
                if target != original or name in due or name.startswith(_IRQ):
                    held[name] = format_cpus(original), format_cpus(current), format_cpus(target)
        if closed and not self._note(held):
            return
        for name, target in due.items():
            with suppress(OSError):
                _write(name, target)
                # The kernel leaves offline CPUs out of a thread's mask, and does not add them when they return.
                held = held | {name: (*held[name], format_cpus(_read(name)))}
        if closed and due:
            self._note(held)
        elif record and not closed:
            self._journal.drop(record)

    def _note(self, masks: dict[str, tuple[str, ...]]) -> bool:
        try:
            self._journal.put(MasksRecord(Cgroup("/"), "", masks))
        except JournalError as error:
            self.problem = str(error)
        return self.problem is None


def _original(
    name: str, current: frozenset[int], known: dict[str, tuple[str, ...]], online: frozenset[int]
) -> frozenset[int]:
    # An interrupt that is new since the last look was born with the default.
    texts = known.get(name) or (known.get(_NEW_IRQS) if name.startswith(_IRQ) else None)
    if texts and current & online in (parse_cpus(text) & online for text in texts[1:]):
        return parse_cpus(texts[0])
    # A thread's mask is shown without the offline CPUs.
    return cpus.present() if name.startswith(_THREAD) and current >= online else current


def _names() -> Iterator[str]:
    yield from (_WORKQUEUES, _NEW_IRQS)
    yield from (f"{_IRQ}/{name}/smp_affinity" for name in files.names(_IRQ) if name.isdecimal())
    for pid in psutil.pids():
        with suppress(OSError):
            # Workers follow their queue's mask.
            if (found := process.identify(pid)).kernel_thread and not found.comm.startswith("kworker/"):
                yield f"{_THREAD} {pid} {found.started}"


def _thread(name: str) -> int:
    pid, started = map(int, name.split()[1:])
    if process.identify(pid).started != started:
        raise ProcessLookupError(pid)
    return pid


def _read(name: str) -> frozenset[int]:
    if name.startswith(_THREAD):
        return frozenset(os.sched_getaffinity(_thread(name)))
    bits = int(files.read(name).replace(",", ""), 16)
    return frozenset(cpu for cpu in range(bits.bit_length()) if bits >> cpu & 1)


def _write(name: str, mask: frozenset[int]) -> None:
    if name.startswith(_THREAD):
        os.sched_setaffinity(_thread(name), mask)
    else:
        files.write(name, hex_mask(mask))


def hex_mask(mask: frozenset[int]) -> str:
    """The kernel reads a mask in words of 32 bits."""
    bits = sum(1 << cpu for cpu in mask)
    return ",".join(
        f"{bits >> shift & 0xFFFF_FFFF:x}" for shift in reversed(range(0, max(mask, default=0) + 1, 32))
    )
