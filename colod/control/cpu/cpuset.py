"""Turns a ceiling into a set of CPUs that does not flap."""

import math

import msgspec

from colod.core.readings.cpu import CpuUse
from colod.model.layout import Machine

# A ceiling this little short of a whole CPU still earns it, or the faintest load would cost BE a CPU.
TOLERANCE = 0.1
# BE gains a CPU when the ceiling clears it by this share of the host, or has covered it for this long.
_CLEAR_SHARE = 0.07
HOLD_SECONDS = 10.0


class CpuChoice(msgspec.Struct, frozen=True):
    cpus: tuple[int, ...]  # in the order of their joining; the last to join leaves first
    roomy_since: float | None = None  # since when the ceiling has covered more than these
    roomy_count: int = 0  # the fewest that it has covered in that time


def narrowed(machine: Machine, within: frozenset[int] | None) -> Machine:
    """The host as if it had only these CPUs."""
    if within is None or within.isdisjoint(machine.cpus):
        return machine
    cores = tuple(filter(None, (tuple(cpu for cpu in core if cpu in within) for core in machine.cores)))
    return msgspec.structs.replace(
        machine, cpus=tuple(cpu for cpu in machine.cpus if cpu in within), cores=cores
    )


def step(state: CpuChoice | None, machine: Machine, use: CpuUse, ceiling: float) -> CpuChoice:
    total = len(machine.cpus)
    fits = max(1, min(total, math.floor(ceiling + TOLERANCE)))
    if state is None or fits <= len(state.cpus) or ceiling >= total:
        return CpuChoice(_resized(state.cpus if state else (), fits, machine, use))
    since = use.time if state.roomy_since is None else state.roomy_since
    fewest = fits if state.roomy_since is None else min(fits, state.roomy_count)
    count = math.floor(ceiling + TOLERANCE - max(2 * TOLERANCE, total * _CLEAR_SHARE))
    if use.time - since >= HOLD_SECONDS:
        count = max(count, fewest)
    if count > len(state.cpus):
        return CpuChoice(_resized(state.cpus, count, machine, use))
    return CpuChoice(_resized(state.cpus, len(state.cpus), machine, use), since, fewest)


def _resized(held: tuple[int, ...], count: int, machine: Machine, use: CpuUse) -> tuple[int, ...]:
    """Keeps the CPUs that BE has, fills up their cores, then adds the quietest whole cores."""
    online = set(machine.cpus)
    kept = tuple(cpu for cpu in held if cpu in online)
    if len(kept) >= count:
        return kept[:count]
    taken = set(kept)

    def order(core: tuple[int, ...]) -> tuple[bool, float, int]:
        busy = round(sum(use.cpu_busy.get(cpu, 0.0) for cpu in core), 1)
        return taken.isdisjoint(core), busy, -core[0]

    free = (cpu for core in sorted(machine.cores, key=order) for cpu in core if cpu not in taken)
    return (*kept, *free)[:count]
