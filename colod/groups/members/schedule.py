"""What status notes about a group's timers, and about the services that it takes jobs from. No I/O."""

from collections.abc import Collection

from colod.config import Group
from colod.groups.members.units import TimerClaims, selected
from colod.model.layout import Cgroup


def schedule_notes(
    group: Group, own: Cgroup | None, timed: TimerClaims, name: str, running: Collection[str]
) -> list[str]:
    started = {timer.unit for timer in timed.timers[name] if timer.started}
    notes = [
        f"{timer.name} is not started, so it will not run {timer.unit}"
        for timer in timed.timers[name]
        if timer.unit not in started
    ]
    if own and (own.be or group.cpus):
        loss = "yield CPU only to the other units of its slice" if own.be else "not get the reserved cores"
        notes += [
            f"{cgroup.unit} will run outside its group's slice, so it will {loss}; "
            f"give it a drop-in with [Service] Slice={own.unit} (`colodctl drop-ins`)"
            for cgroup in timed.dormant[name]
        ]
    if group.take_from and not any(selected(pattern, running, ()) for pattern in group.take_from):
        notes.append(f"no running service matches take_from ({', '.join(group.take_from)})")
    return notes
