"""How far a link may fall behind before the kernel drops BE's outgoing packets.

The drops bridge the time from a step in the services' load to the next cut. Services that send in bursts back
the link up all the time, and BE's connections would collapse, so drops that starve BE raise the mark.
"""

import msgspec

from colod.config.net import Net
from colod.control.net.plan import Band
from colod.core.readings.links import Traffic

# On a slow link, a queue of this many frames is only the coming and going of single packets.
_HARMLESS_FRAMES = 6
_REAL_CUT = 0.85
_STARVED = 0.6  # of the ceiling
_CALM_SECONDS = 10.0
_LARGEST_FACTOR = 1024


class BacklogDrop(msgspec.Struct, frozen=True):
    delay: float | None = None  # None: nothing is dropped
    factor: int = 1
    since: float = 0.0  # when the factor last changed
    ceiling: int = 0
    dropped: int = 0  # packets, under this delay
    just_cut: bool = False  # the queue that the step left may still be draining


def step(
    old: BacklogDrop, config: Net, band: Band, mtu: int, ceiling: int, dropped: int, sample: Traffic
) -> BacklogDrop:
    cut, factor, now = ceiling < old.ceiling * _REAL_CUT, old.factor, sample.time
    if dropped > old.dropped and sample.be < ceiling * _STARVED and not (cut or old.just_cut):
        factor = min(_LARGEST_FACTOR, 2 * factor)
    elif now - old.since >= _CALM_SECONDS:
        factor = max(1, factor // 2)
    # The floor is BE's due, however full the link.
    least = max(config.max_delay, _HARMLESS_FRAMES * 8 * mtu / band.rate)
    delay = least * factor if ceiling > band.least else None
    since = old.since if factor == old.factor else now
    return BacklogDrop(delay, factor, since, ceiling, dropped if delay == old.delay else 0, cut)
