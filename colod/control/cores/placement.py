"""Gives each LSE and LSR group whole physical cores."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping

import msgspec

from colod.config import Config
from colod.config.cores import Placement
from colod.model.topology import Core, CoreReservation, Topology


class Choice(msgspec.Struct, frozen=True):
    """What is remembered of a reservation."""

    cpus: tuple[int, ...]
    asked: int
    placement: Placement = Placement.PACK


def _cache(core: Core) -> Hashable:
    return core.node, core.cache  # with sub-NUMA clusters, one cache spans several nodes


def _node(core: Core) -> Hashable:
    return core.node


def _socket(core: Core) -> Hashable:
    return core.socket


_LEVELS: tuple[Callable[[Core], Hashable], ...] = (_cache, _node, _socket)


def managed_cores(config: Config, topology: Topology) -> list[Core]:
    if config.node.cpus is None:
        return list(topology.cores)
    parts = ((core, tuple(cpu for cpu in core.cpus if cpu in config.node.cpus)) for core in topology.cores)
    return [msgspec.structs.replace(core, cpus=cpus) for core, cpus in parts if cpus]


class _FreeCores:
    """The cores that nobody holds yet. It never gives away the last CPU of the shared pool."""

    def __init__(self, cores: list[Core], isolated: frozenset[int]) -> None:
        self._free = dict.fromkeys(cores)
        self._isolated = isolated
        self._pool = {cpu for core in cores for cpu in core.cpus} - isolated

    def offered(self) -> list[Core]:
        """What a count may choose from: the kernel balances no load over isolated CPUs."""
        return [core for core in self._free if self._isolated.isdisjoint(core.cpus)]

    def take(self, cores: Iterable[Core]) -> list[Core]:
        """Returns those that could be had."""
        taken = []
        for core in cores:
            if core in self._free and not self._pool <= set(core.cpus):
                del self._free[core]
                self._pool -= set(core.cpus)
                taken.append(core)
        return taken

    def give_back(self, cores: list[Core]) -> None:
        self._free |= dict.fromkeys(cores)
        self._pool.update(cpu for core in cores for cpu in core.cpus)


def place(config: Config, topology: Topology, before: Mapping[str, Choice]) -> dict[str, CoreReservation]:
    """Named CPUs go first, then what groups had `before`, then the rest. A reservation is short if CPUs are."""
    cores, groups = managed_cores(config, topology), config.ranked_groups()
    vacant, reserved = _FreeCores(cores, topology.isolated), {}
    for name, group in groups:
        if isinstance(named := group.cpus, frozenset):
            taken = vacant.take(core for core in reversed(cores) if not named.isdisjoint(core.cpus))
            siblings = {cpu for core in taken for cpu in core.cpus}
            cpus = tuple(sorted(siblings & named))
            reserved[name] = CoreReservation(
                len(named), cpus, frozenset(siblings - topology.isolated).union(cpus), _nodes(taken)
            )
    counts = {name: group.cpus for name, group in groups if isinstance(group.cpus, int)}
    ways = {name: config.groups[name].placement or Placement.PACK for name in counts}
    kept = {}
    for name, count in counts.items():
        old, by_cpu = before.get(name), {cpu: core for core in vacant.offered() for cpu in core.cpus}
        had = old.cpus if old and old.placement is ways[name] else ()
        kept[name] = vacant.take(_enough(dict.fromkeys(by_cpu[cpu] for cpu in had if cpu in by_cpu), count))
    # Large groups choose first, while there are still whole caches to be had.
    for name in sorted(counts, key=lambda name: (config.groups[name].rank, -counts[name])):
        count, taken = counts[name], kept[name]
        choose = _spread if ways[name] is Placement.SPREAD else _pack
        more = choose(vacant.offered(), count - _size(taken), taken)
        if taken and more and choose is _pack and count != before[name].asked:
            # A group that was told to grow moves, if that is what keeps it within one cache or node.
            anew = _pack([*vacant.offered(), *taken], count, [])
            if _reach(anew) < _reach(taken + more):
                vacant.give_back(taken)
                taken, more = [], anew
        taken = taken + vacant.take(more)
        cpus = tuple(cpu for core in taken for cpu in core.cpus)
        reserved[name] = CoreReservation(count, cpus, frozenset(cpus), _nodes(taken))
    return {name: reserved[name] for name in config.groups if name in reserved}


def choices(config: Config, reserved: Mapping[str, CoreReservation]) -> dict[str, Choice]:
    return {
        name: Choice(reservation.cpus, reservation.asked, config.groups[name].placement or Placement.PACK)
        for name, reservation in reserved.items()
    }


def _pack(free: list[Core], need: int, near: list[Core]) -> list[Core]:
    """Beside the cores that the group has, or else in the smallest cache, node or socket that has room."""
    found: list[Core] = []
    for level in _LEVELS if near else ():
        homes, chosen = set(map(level, near)), set(found)
        found += _fill([c for c in free if level(c) in homes and c not in chosen], need - _size(found))
    chosen, need = set(found), need - _size(found)
    free = [core for core in free if core not in chosen]
    for level in _LEVELS if need > 0 else ():
        domains: dict[Hashable, list[Core]] = defaultdict(list)
        for core in free:
            domains[level(core)].append(core)
        if fits := [(_fill(d, need), _size(d)) for d in domains.values() if _size(d) >= need]:
            best, _ = min(fits, key=lambda fit: (any(map(_boots, fit[0])), fit[1], -fit[0][0].cpus[0]))
            return found + best
    return found + _fill(free, need)


def _fill(cores: list[Core], need: int) -> list[Core]:
    """From the largest node and cache down, so that few are touched."""
    sizes: Counter[Hashable] = Counter()
    for core in cores:
        sizes[_node(core)] += len(core.cpus)
        sizes[_cache(core)] += len(core.cpus)
    order = sorted(cores, key=lambda c: (sizes[_node(c)], c.node, sizes[_cache(c)], c.cache, c.cpus))
    return _enough(reversed(order), need)


def _spread(free: list[Core], need: int, near: list[Core]) -> list[Core]:
    """Each core comes from the node, and then the cache, of which the group has least."""
    had = Counter(level(core) for core in near for level in (_node, _cache))
    left, found = list(free), []
    while left and need > 0:
        core = min(left, key=lambda c: (had[_node(c)], had[_cache(c)], -c.cpus[0]))
        left.remove(core)
        found.append(core)
        had.update((_node(core), _cache(core)))
        need -= len(core.cpus)
    return found


def _enough(cores: Iterable[Core], need: int) -> list[Core]:
    found = []
    for core in cores:
        if need <= 0:
            break
        found.append(core)
        need -= len(core.cpus)
    return found


def _boots(core: Core) -> bool:
    """The boot CPU keeps timers and interrupts that cannot be moved."""
    return 0 in core.cpus


def _size(cores: list[Core]) -> int:
    return sum(len(core.cpus) for core in cores)


def _reach(cores: list[Core]) -> tuple[int, int]:
    return len(_nodes(cores)), len(set(map(_cache, cores)))


def _nodes(cores: list[Core]) -> frozenset[int]:
    return frozenset(core.node for core in cores)
