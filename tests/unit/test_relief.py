"""When a wait for a kernel lock lifts BE's quotas."""

from colod.control.cpu.relief import FIRST_SECONDS, binds, grant
from colod.core.readings.cpu import CpuUse
from colod.core.readings.probes import Alarm


def stall(now):
    return Alarm("web", now - 0.5, now, 0, 500_000, 1000, on_lock=True)


def test_only_a_quota_that_is_used_up_binds():
    snapshot = CpuUse(1.0, 0.2, 1.0, used={"/be": 0.5})
    assert binds({"/be": 0.5}, snapshot)
    assert not binds({"/be": 1.5, "/be/idle": 0.1}, snapshot)


def test_a_stall_while_batch_was_not_throttled_lifts_nothing():
    assert grant(None, stall(100), throttled_at=99) is None


def test_relief_doubles_when_the_stall_returns_and_starts_over_after_calm():
    first = grant(None, stall(100), throttled_at=99.8)
    assert first.until == 100 + FIRST_SECONDS
    assert grant(first, stall(100.1), throttled_at=99.8) is None
    second = grant(first, stall(first.until + 5), throttled_at=first.until + 4.8)
    assert second.seconds == 2 * FIRST_SECONDS
    assert grant(second, stall(5000), throttled_at=4999.8).seconds == FIRST_SECONDS
