"""Tells of what happens to BE's ceiling on a disk."""

from colod.control.io.disk import DiskState
from colod.control.io.status import disk_figures
from colod.core.controller import Note, act_note

_EVENT_SECONDS = 1.0


def tell(disk: str, old: DiskState, new: DiskState, cut_told_at: float) -> Note | None:
    now, ceiling, level = new.sample.time, new.ceiling, "debug"
    if new.relief.until != old.relief.until:
        kind, level = "relief", "warning"
        rest = (
            f"BE's limits on {disk} for {new.relief.seconds:g} s: an ext4 commit has waited "
            f"{new.relief.stuck_for * 1000:.0f} ms, while requests take {new.relief.slowest * 1000:.1f} ms"
        )
    elif new.bypass.since is not None:
        if old.bypass.since is not None:
            return None
        kind = "bypass"
        rest = (
            f"BE's ceiling on {disk} for a moment: a service has been blocked for "
            f"{(now - new.bypass.since) * 1000:.0f} ms, while requests take {new.bypass.wait * 1000:.1f} ms"
        )
    elif ceiling.units is not None and ceiling.cut_at == now:
        if old.ceiling.units is not None and now - cut_told_at < _EVENT_SECONDS:
            return None
        kind = "cut"
        rest = (
            f"BE to {100 * ceiling.units / ceiling.peak:.0f}% of {disk}: "
            f"it adds {ceiling.delay * 1000:.1f} ms to a request, and {ceiling.allowed * 1000:.1f} ms is allowed"
        )
    elif ceiling.units is None and old.ceiling.units is not None:
        kind, rest = (
            "lift",
            f"BE's ceiling on {disk}: other work last used it {now - ceiling.active_at:.1f} s ago",
        )
    else:
        return None
    verb, past = ("cut", "cut") if kind == "cut" else ("lift", "lifted")
    return act_note(f"io.{kind}", verb, past, rest, level, **disk_figures(disk, new))
