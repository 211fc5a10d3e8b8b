"""BE's ceiling on one direction of one link: cut at once, give back slowly, stay within the band."""

import msgspec

from colod.config.net import Net
from colod.control.net.plan import Band
from colod.core.readings.links import Traffic

# Services that use this share of the link get the whole busy margin.
_BUSY_SHARE = 0.1
# A change of less than this share of the ceiling is not worth a write.
_DEAD_BAND = 0.02
_RAISE_SECONDS = 1.0


class LinkCeiling(msgspec.Struct, frozen=True):
    rate: int
    since: float  # when it was last set or confirmed
    room: int | None = None  # the lowest target since then
    owed: int | None = None  # after a cut on a guess: the rate that the measurements alone would have left


def target(config: Net, band: Band, others: float) -> int:
    """What services leave of the link, less a margin."""
    idle, busy = config.idle_margin_percent, max(config.idle_margin_percent, config.busy_margin_percent)
    margin = idle + (busy - idle) * min(1.0, others / band.rate / _BUSY_SHARE)
    return _within(band, (band.rate - others) * (1 - margin / 100))


def step(state: LinkCeiling | None, config: Net, band: Band, sample: Traffic) -> LinkCeiling:
    wanted = target(config, band, sample.others)
    state = state or LinkCeiling(wanted, sample.time)
    rate = _within(band, state.rate)
    cut = wanted < rate * (1 - _DEAD_BAND)
    if cut and sample.be + sample.others >= band.rate * (1 - config.idle_margin_percent / 200):
        # On a full link, services show what they got, which may be less than they want. Make room to see.
        return LinkCeiling(target(config, band, 2 * sample.others), sample.time, owed=wanted)
    if cut or wanted == band.least or state.owed:
        return LinkCeiling(min(wanted, _within(band, state.owed or wanted)), sample.time)
    room = min(wanted, state.room or wanted)
    if sample.time - state.since < _RAISE_SECONDS:
        return LinkCeiling(rate, state.since, room)
    # Small steps up are skipped too, but less so near the top, where BE may stay for hours.
    near_top = room > target(config, band, 0) * (1 - _DEAD_BAND)
    if room > rate * (1 + (_DEAD_BAND / 10 if near_top else _DEAD_BAND)):
        rate = _within(band, min(room, rate + band.rate * config.recover_percent / 100))
    return LinkCeiling(rate, sample.time)


def _within(band: Band, rate: float) -> int:
    return round(min(band.most, max(band.least, rate)))
