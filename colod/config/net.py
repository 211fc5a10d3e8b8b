"""The `[net]` table."""

import re
from typing import Annotated

from colod.config import quantities
from colod.config.keys import (
    BIT_RATE,
    BOOLEAN,
    DURATION,
    PERCENT,
    FeatureTable,
    InvalidError,
    Key,
    Kind,
    Table,
    text,
)

_CODE_POINTS = (
    {"le": 1, "ef": 46}
    | {f"cs{level}": 8 * level for level in range(8)}
    | {f"af{level}{drop}": 8 * level + 2 * drop for level in range(1, 5) for drop in range(1, 4)}
)


def _link(raw: object) -> str:
    if not re.fullmatch(r"[!-.0-9;-~]{1,15}", name := text(raw)):
        raise ValueError("no link can have this name")
    return name


def _code_point(raw: object) -> int:
    if isinstance(raw, str) and raw.strip()[:1].isalpha():
        if (name := raw.strip().lower()) not in _CODE_POINTS:
            raise ValueError("no code point has this name")
        return _CODE_POINTS[name]
    if (value := quantities.count(raw)) > 63:
        raise ValueError("a code point has only 6 bits; a TOS byte is four times its code point")
    return value


_RATE = BIT_RATE.within("8kbit", "10Tbit")
_SHARE = PERCENT.within("0.1%", 100)
_MARGIN = PERCENT.within(0, 90)
_DSCP = Kind(_code_point, 'a number from 0 to 63, or a name such as "CS1", "AF21", "EF" or "LE"')


class Interface(Table, frozen=True):
    name: Annotated[str, Key(Kind(_link, 'a link name such as "eth0"'), "The link to manage.")]
    egress: Annotated[
        int | None, Key(_RATE, "The rate at which it can send. Default: its reported speed.")
    ] = None
    ingress: Annotated[
        int | None,
        Key(_RATE, "The rate at which it can receive. Default: its reported speed, or else `egress`."),
    ] = None
    egress_min: Annotated[int | None, Key(_RATE, "Replaces `min_percent` for what BE sends.")] = None
    egress_max: Annotated[int | None, Key(_RATE, "Replaces `max_percent` for what BE sends.")] = None
    ingress_min: Annotated[int | None, Key(_RATE, "Replaces `min_percent` for what BE receives.")] = None
    ingress_max: Annotated[int | None, Key(_RATE, "Replaces `max_percent` for what BE receives.")] = None

    def __post_init__(self) -> None:
        for way in ("egress", "ingress"):
            least = getattr(self, f"{way}_min")
            for bound in (f"{way}_max", way):
                if least and (most := getattr(self, bound)) and least > most:
                    cause = f"the band is upside down: BE's floor is above {bound}"
                    raise InvalidError(f"{way}_min", cause, f"lower it, or raise {bound}")


class Dscp(Table, frozen=True):
    lse: Annotated[int | None, Key(_DSCP, "The mark on packets that LSE groups send.")] = None
    lsr: Annotated[int | None, Key(_DSCP, "The mark on packets that LSR groups send.")] = None
    ls: Annotated[int | None, Key(_DSCP, "The mark on packets that LS groups send.")] = None
    be: Annotated[int | None, Key(_DSCP, "The mark on packets that BE groups send.")] = None


class Net(FeatureTable, frozen=True):
    interfaces: tuple[Interface, ...] = ()
    shape_ingress: Annotated[bool, Key(BOOLEAN, "Whether to limit what BE receives, too.")] = True
    min_percent: Annotated[float, Key(_SHARE, "The lowest ceiling, as a share of a link's rate.")] = 5.0
    max_percent: Annotated[float, Key(_SHARE, "The highest ceiling, as a share of a link's rate.")] = 100.0
    idle_margin_percent: Annotated[
        float, Key(_MARGIN, "The share of a link that is kept free while only BE uses it.")
    ] = 4.0
    busy_margin_percent: Annotated[
        float,
        Key(
            _MARGIN, "The share of unused bandwidth that is kept free once services use a tenth of the link."
        ),
    ] = 18.0
    recover_percent: Annotated[
        float, Key(_SHARE, "The share of a link's rate that BE regains each second.")
    ] = 10.0
    dscp: Dscp = Dscp()
    max_delay: Annotated[
        float,
        Key(
            DURATION.within("100us", "10s"),
            "BE's outgoing packets wait while the link's estimated queue is longer than this.",
        ),
    ] = 0.00025

    def __post_init__(self) -> None:
        if self.min_percent > self.max_percent:
            raise InvalidError(
                "min_percent",
                f"the band is upside down: the floor ({self.min_percent:g}%) "
                f"is above max_percent ({self.max_percent:g}%)",
                "lower min_percent or raise max_percent",
            )
        names = [interface.name for interface in self.interfaces]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise InvalidError("interfaces", f"{twice} is listed twice", "merge its entries")
