"""Reads the priority that a workload's owner has given it."""

import os
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

import psutil

from colod.host.kernel import ioprio
from colod.host.systemd.bus import BusError, Systemd

_LOW_NICE = 10
_USUAL_WEIGHT, _USUAL_SHARES, _USUAL_IO_LEVEL = 100, 1024, 4
_UNSET = 2**64 - 1
_POLICIES = {os.SCHED_BATCH: "batch", os.SCHED_IDLE: "idle", os.SCHED_FIFO: "fifo", os.SCHED_RR: "rr"}


class Level(IntEnum):
    LOW = 0  # it is meant to get only the CPU time that is left over
    LOWERED = 1  # by a little, or only for the disk
    RAISED = 2


class Stated(NamedTuple):
    level: Level
    setting: str


def of_process(pid: int) -> Stated | None:
    """Only a lower priority counts, since daemons raise their own for many reasons. Raises OSError."""
    policy = os.sched_getscheduler(pid) & ~os.SCHED_RESET_ON_FORK
    if policy in (os.SCHED_BATCH, os.SCHED_IDLE):
        return Stated(Level.LOW, f"the {_POLICIES[policy]} scheduling policy")
    if (nice := os.getpriority(os.PRIO_PROCESS, pid)) > 0:
        return Stated(Level.LOW if nice >= _LOW_NICE else Level.LOWERED, f"nice {nice}")
    return Stated(Level.LOWERED, "the idle I/O class") if ioprio.get(pid) >= ioprio.IDLE else None


def of_unit(systemd: Systemd, unit: str) -> Stated | None:
    """From its own directives, or else its slice's. Where some raise it and some lower it, it is raised."""
    with suppress(BusError):
        found = _scheduling(systemd, unit) + _weights(systemd, unit)
        if not found and (parent := systemd.load(unit, "Slice")) not in ("system.slice", "-.slice", ""):
            found = [Stated(each.level, f"{each.setting} on {parent}") for each in _weights(systemd, parent)]
        return min(found, key=lambda each: (each.level is not Level.RAISED, each.level), default=None)
    return None


def _scheduling(systemd: Systemd, unit: str) -> list[Stated]:
    found = []
    if nice := systemd.load(unit, "Nice"):
        level = Level.RAISED if nice < 0 else Level.LOW if nice >= _LOW_NICE else Level.LOWERED
        found.append(Stated(level, f"Nice={nice}"))
    if policy := _POLICIES.get(systemd.load(unit, "CPUSchedulingPolicy")):
        level = Level.LOW if policy in ("batch", "idle") else Level.RAISED
        found.append(Stated(level, f"CPUSchedulingPolicy={policy}"))
    io_class = systemd.load(unit, "IOSchedulingClass")
    if io_class == psutil.IOPRIO_CLASS_IDLE:
        found.append(Stated(Level.LOWERED, "IOSchedulingClass=idle"))
    elif io_class == psutil.IOPRIO_CLASS_RT:
        found.append(Stated(Level.RAISED, "IOSchedulingClass=realtime"))
    elif (io_level := systemd.load(unit, "IOSchedulingPriority")) > _USUAL_IO_LEVEL:
        found.append(Stated(Level.LOWERED, f"IOSchedulingPriority={io_level}"))
    return found


def _weights(systemd: Systemd, unit: str) -> list[Stated]:
    found = []
    for name, usual in (
        ("CPUWeight", _USUAL_WEIGHT),
        ("CPUShares", _USUAL_SHARES),
        ("IOWeight", _USUAL_WEIGHT),
    ):
        with suppress(BusError):  # newer versions of systemd have no CPUShares
            if (weight := systemd.load(unit, name)) not in (usual, _UNSET):
                low = weight <= usual / 10 and name != "IOWeight"
                level = Level.RAISED if weight > usual else Level.LOW if low else Level.LOWERED
                found.append(Stated(level, f"{name}={weight or 'idle'}"))
    return found
