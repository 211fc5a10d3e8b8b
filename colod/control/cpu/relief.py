"""Lifts BE's quotas when they seem to stall a service.

A task that is throttled while it holds a kernel lock keeps the lock. The service that needs it then
waits for BE's next period, and for every other BE task in the queue, so a tighter quota hurts it more.
"""

from collections.abc import Mapping

import msgspec

from colod.core.laws import hold_off
from colod.core.readings.cpu import CpuUse
from colod.core.readings.probes import Alarm

FIRST_SECONDS = 60.0
LONGEST_SECONDS = 1800.0
_BINDING_SHARE = 0.7


class Relief(msgspec.Struct, frozen=True):
    alarm: Alarm
    seconds: float

    @property
    def until(self) -> float:
        return self.alarm.until + self.seconds


def binds(quotas: Mapping[str, float], use: CpuUse) -> bool:
    """Whether some cgroup has been using about all of its quota."""
    return any(use.used.get(path, 0.0) >= cores * _BINDING_SHARE for path, cores in quotas.items())


def grant(last: Relief | None, alarm: Alarm, throttled_at: float) -> Relief | None:
    """A new relief, if a quota was binding during this wait for a lock."""
    if throttled_at < alarm.since or (last and alarm.until < last.until):
        return None
    again = last is not None and alarm.until < last.until + last.seconds
    return Relief(alarm, hold_off(last.seconds if last and again else 0, FIRST_SECONDS, LONGEST_SECONDS))
