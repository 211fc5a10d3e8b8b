"""When the reconciler makes a pass, rescans all processes, and takes process events. Times are monotonic."""

import math
from dataclasses import dataclass

PASS_SECONDS = 2.0
# A pass that was asked for waits this many times the cost of the last, so that churn cannot fill a CPU.
_REST_FACTOR = 10
# Once nothing has changed for the first of these, passes without news are left out, for up to the second.
_CALM_SECONDS, _LONGEST_GAP = 5.0, 15.0
_RESCANS_PER_CHECK = 10  # while it is calm, one in so many comes with a thorough pass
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
    _passed_at: float = -math.inf
    _changed_at: float = -math.inf
    _rescans: int = 0

    @property
    def pass_due(self) -> float:
        return min(self._regular_due, self._rested_at) if self.asked else self._regular_due

    def passed(self, now: float, cost: float, changed: bool) -> None:
        self._passed_at, self._rested_at, self._regular_due = (
            now,
            now + cost * _REST_FACTOR,
            now + PASS_SECONDS,
        )
        if changed:
            self._changed_at = now

    def skips_pass(self, now: float, settled: bool) -> bool:
        """Asked when one is due. `settled`: the reconciler knows of nothing to do."""
        if settled and self._is_calm(now) and now - self._passed_at < _LONGEST_GAP:
            self._regular_due = now + PASS_SECONDS
            return True
        return False

    def checks_all(self, now: float, settled: bool) -> bool:
        """Asked at each rescan: whether its pass has to be thorough."""
        self._rescans += 1
        return not (settled and self._is_calm(now) and self._rescans % _RESCANS_PER_CHECK)

    def _is_calm(self, now: float) -> bool:
        return not self.asked and now - self._changed_at >= _CALM_SECONDS

    def took_events(self, now: float) -> None:
        earned = max(self.events_due, now - _PROMPT_WAKES * _BATCH_SECONDS)
        self.events_due = min(earned, now) + _BATCH_SECONDS

    def lost_events(self, now: float) -> None:
        self.rescan_due = min(self.rescan_due, now + _RESCAN_AFTER_LOSS)
        self._changed_at = now
