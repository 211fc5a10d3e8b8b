"""Mirrors standing values as runtime properties, so that systemd keeps them and their controllers.

Ceilings go only to the kernel: a property that systemd applied late would undo a newer cut.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from colod.apply.journal import Journal, JournalError, PropertyRecord
from colod.host.cgroups.mounts import Cgroups
from colod.host.systemd.bus import BusError, NoSuchUnitError, Systemd
from colod.model.layout import Cgroup
from colod.model.settings import UINT64_MAX, Property

_DROP_INS = Path("/run/systemd/system.control")
# Leaving the idle class resets the kernel's weight, so systemd must write it again even if it never changed.
_RESET_BY_IDLE = "CPUWeight"
_DEFAULT_WEIGHT = 100


class Properties:
    def __init__(
        self,
        systemd: Systemd,
        journal: Journal,
        cgroups: Cgroups | None = None,
        before: Callable[[], None] = lambda: None,
    ) -> None:
        """`before` is called ahead of each change."""
        self._cgroups = cgroups
        self._before = before
        self._systemd = systemd
        self._journal = journal
        self._confirmed: dict[tuple[str, str], tuple[Cgroup, object]] = {}
        self.problems: list[str] = []
        # How many units of others' making one sync takes. The rest wait for the next.
        self.most_units: int | None = None

    def doubt(self, path: str | None = None) -> None:
        """Has the next sync ask systemd again, about one cgroup's unit or all."""
        self._confirmed = {key: seen for key, seen in self._confirmed.items() if path not in (None, key[0])}

    def sync(self, wanted: Iterable[tuple[Cgroup, Property]]) -> bool:
        """Sets what is wanted and restores the rest. Tells whether systemd was asked to change anything."""
        merged: dict[tuple[str, str], tuple[Cgroup, Property]] = {}
        for cgroup, item in wanted:
            if rival := merged.get((cgroup.path, item.name)):
                item = item._replace(value=item.stands(rival[1].value, item.value))
            merged[cgroup.path, item.name] = cgroup, item
        self._confirmed = {key: seen for key, seen in self._confirmed.items() if key in merged}
        changed, problems = False, []
        for record in self.records():
            if (record.cgroup.path, record.name) not in merged:
                try:
                    changed |= self.restore(record)
                except BusError as error:
                    problems.append(f"{record.cgroup.unit}: {error}")
        due: dict[Cgroup, list[Property]] = {}
        for key, (cgroup, item) in merged.items():
            if cgroup.unit and self._confirmed.get(key) != (cgroup, item.value):
                due.setdefault(cgroup, []).append(item)
        for cgroup in [c for c in due if c.owned] + [c for c in due if not c.owned][: self.most_units]:
            try:
                changed |= self._set(cgroup, cgroup.unit or "", due[cgroup])
                self._confirmed |= {(cgroup.path, item.name): (cgroup, item.value) for item in due[cgroup]}
            except NoSuchUnitError:
                continue
            except (BusError, JournalError) as error:
                problems.append(f"{cgroup.unit}: {error}")
        self.problems = problems
        return changed

    def records(self) -> list[PropertyRecord]:
        """In the order of restoring, with cpusets first.

        Any change to a unit has systemd write its cpuset again, and unsetting that later would not widen it.
        """
        return sorted(self._journal.all(PropertyRecord), key=lambda each: not each.name.startswith("Allowed"))

    def _get(self, unit: str, name: str, load: bool) -> Any:
        """With `load`, also of a service that systemd has unloaded, which still has its runtime properties."""
        try:
            return self._systemd.get(unit, name)
        except NoSuchUnitError:
            if (
                not (load and unit.endswith(".service"))
                or self._systemd.load(unit, "LoadState", "Unit") != "loaded"
            ):
                raise
            return self._systemd.load(unit, name)

    def note_weights(self, cgroups: Iterable[Cgroup]) -> None:
        """Call it before these become idle, which erases their weight in the kernel. `sync` reports any problem."""
        with suppress(BusError, JournalError):
            for cgroup in cgroups:
                if cgroup.unit and not self._journal.get(PropertyRecord, cgroup.path, _RESET_BY_IDLE):
                    with suppress(NoSuchUnitError):
                        ask = self._systemd.load if cgroup.inode else self._systemd.get  # one call, or two
                        weight = ask(cgroup.unit, _RESET_BY_IDLE)
                        drop_in = _new_drop_in(cgroup, _RESET_BY_IDLE)
                        self._journal.put(
                            PropertyRecord(cgroup, _RESET_BY_IDLE, "t", weight, (weight,), drop_in)
                        )

    def _set(self, cgroup: Cgroup, unit: str, items: list[Property]) -> bool:
        """In one call, since each makes systemd look at all the unit's siblings."""
        changes = []
        for number, item in enumerate(items):
            # The first call finds out whether the unit is there.
            current = (
                self._systemd.load(unit, item.name)
                if number
                else self._get(unit, item.name, not cgroup.inode)
            )
            record = self._journal.get(PropertyRecord, cgroup.path, item.name)
            if record and _is_ours(record, current):
                original, drop_in = record.original, record.drop_in
            else:
                original, drop_in = current, _new_drop_in(cgroup, item.directive or item.name)
            value = item.value if cgroup.owned else item.stands(original, item.value)
            if value != current or (not record and item.name == _RESET_BY_IDLE):
                self._journal.put(
                    PropertyRecord(cgroup, item.name, item.signature, original, (current, value), drop_in)
                )
                changes.append(item._replace(value=value))
        if changes:
            self._before()
            self._systemd.set(unit, changes)
        return bool(changes)

    def _reset_cpu(self, weight: PropertyRecord) -> None:
        """For a unit of colod's own, or one that started with these properties: systemd wrote their values last.

        Once its last CPU property is unset, systemd writes no default: it counts on the controller going away.
        """
        if quota := self._journal.get(PropertyRecord, weight.cgroup.path, "CPUQuotaPerSecUSec"):
            self.restore(quota)
        ours = (*weight.ours, _DEFAULT_WEIGHT)
        with suppress(JournalError):  # colod is stopping
            self._journal.put(msgspec.structs.replace(weight, ours=ours))
        self._before()
        self._systemd.set(
            weight.cgroup.unit or "", [Property(weight.name, weight.signature, _DEFAULT_WEIGHT)]
        )

    def restore(self, record: PropertyRecord) -> bool:
        """Puts the original back, unless someone else has set the property since."""
        unit, changed, ours = record.cgroup.unit or "", False, True
        with suppress(NoSuchUnitError):
            # For an unloaded unit without a cgroup, removing a drop-in of colod's own is enough.
            inode = self._cgroups.primary.inode(record.cgroup.path) if self._cgroups else 0
            present = bool(inode)
            current = self._get(unit, record.name, load=present or not record.drop_in)
            ours = _is_ours(record, current)
            preset = present and (record.cgroup.owned or inode != record.cgroup.inode)
            if ours and preset and record.name == _RESET_BY_IDLE and record.original == UINT64_MAX:
                self._reset_cpu(record)
            value = record.original if ours else current
            if value != current or record.name == _RESET_BY_IDLE:
                self._before()
                self._systemd.set(unit, [Property(record.name, record.signature, value)])
                changed = True
        if ours and record.drop_in:
            # Left in place, the file would hide the admin's later edits of the unit until the next boot.
            with suppress(OSError):
                Path(record.drop_in).unlink(missing_ok=True)
                Path(record.drop_in).parent.rmdir()
        self._journal.drop(record)
        return changed


def _is_ours(record: PropertyRecord, current: object) -> bool:
    """The original counts too: a restore may have been killed before it removed the drop-in."""
    return record.cgroup.owned or current == record.original or current in record.ours


def _new_drop_in(cgroup: Cgroup, directive: str) -> str | None:
    """The file that systemd will write for a property, unless it is an admin's already."""
    file = _DROP_INS / f"{cgroup.unit}.d" / f"50-{directive}.conf"
    return None if file.exists() and not cgroup.owned else str(file)
