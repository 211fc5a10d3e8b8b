"""When the reconciler makes a pass, rescans all processes, and takes process events. Times are monotonic."""

from dataclasses import dataclass

PASS_SECONDS = 2.0
# A pass that was asked for waits this many times the cost of the last, so that churn cannot fill a CPU.
_REST_FACTOR = 10
_RESCAN_AFTER_LOSS = 1.0
# Process events are taken at once, so many times in a row. Beyond that they are taken in batches.
_PROMPT_WAKES, _BATCH_SECONDS = 50, 0.02


@dataclass
class PassSchedule:
    asked: bool = False  # for a pass; any thread may set this
    rescan_due: float = 0.0
    events_due: float = 0.0
    _regular_due: float = 0.0
    _rested_at: float = 0.0

    @property
    def pass_due(self) -> float:
        return min(self._regular_due, self._rested_at) if self.asked else self._regular_due

    def passed(self, now: float, cost: float) -> None:
        self._rested_at, self._regular_due = now + cost * _REST_FACTOR, now + PASS_SECONDS

    def took_events(self, now: float) -> None:
        earned = max(self.events_due, now - _PROMPT_WAKES * _BATCH_SECONDS)
        self.events_due = min(earned, now) + _BATCH_SECONDS

    def lost_events(self, now: float) -> None:
        self.rescan_due = min(self.rescan_due, now + _RESCAN_AFTER_LOSS)
