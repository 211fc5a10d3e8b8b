"""Decides which links are shaped, and within which band."""

from collections.abc import Mapping

import msgspec

from colod.config.net import Interface, Net
from colod.core.readings.links import Link, Way
from colod.model.status import Problem


class Band(msgspec.Struct, frozen=True):
    """In bits a second."""

    rate: int  # the link's
    least: int
    most: int


class LinkPlan(msgspec.Struct, frozen=True):
    link: Link
    bands: dict[Way, Band]


def rate_text(bits: float) -> str:
    for unit in ("bit/s", "kbit/s", "Mbit/s", "Gbit/s"):
        if bits < 999.5:
            return f"{bits:.3g} {unit}"
        bits /= 1000
    return f"{bits:.3g} Tbit/s"


def plan(config: Net, links: Mapping[str, Link | None], has_be: bool) -> tuple[list[LinkPlan], list[Problem]]:
    """`links` holds each link that should be managed. A plan without bands only marks."""
    entries = {entry.name: entry for entry in config.interfaces}
    plans: dict[int, LinkPlan] = {}
    problems: list[Problem] = []
    for name, link in links.items():
        if link is None:
            problems.append(Problem(f"there is no link {name}", "correct net.interfaces, or add the link"))
        elif link.header is None:
            problems.append(
                Problem(f"{name} is not an Ethernet or IP link", "name another in net.interfaces")
            )
        elif link.index in plans:
            cause = f"{name} is another name of {plans[link.index].link.name}"
            problems.append(Problem(cause, "list the link once in net.interfaces"))
        else:
            bands = _bands(config, entries.get(name, Interface(name)), link, problems) if has_be else {}
            plans[link.index] = LinkPlan(link, bands)
    marking = any(mark is not None for mark in msgspec.structs.astuple(config.dscp))
    return [each for each in plans.values() if each.bands or marking], problems


def _bands(config: Net, entry: Interface, link: Link, problems: list[Problem]) -> dict[Way, Band]:
    asked = {Way.EGRESS: (entry.egress or link.speed, entry.egress_min, entry.egress_max)}
    if config.shape_ingress:
        rate = entry.ingress or link.speed_of(Way.INGRESS) or entry.egress
        asked[Way.INGRESS] = (rate, entry.ingress_min, entry.ingress_max)
    bands = {}
    for way, (rate, least, most) in asked.items():
        if rate and least and least > rate:
            cause = f"{way}_min is above {link.name}'s rate of {rate_text(rate)}, so min_percent applies"
            problems.append(Problem(cause, f"lower {way}_min"))
            least = None
        if rate:
            # A bound that is given as a rate overrides a percentage on its wrong side.
            most = min(rate, most or max(least or 0, round(rate * config.max_percent / 100)))
            bands[way] = Band(rate, least or min(most, round(rate * config.min_percent / 100)), most)
    if Way.EGRESS not in bands and not link.running:
        problems.append(Problem(f"{link.name} is down, so its speed is unknown", "bring it up"))
    elif Way.EGRESS not in bands:
        remedy = f'give its bandwidth: [net] interfaces = [{{ name = "{link.name}", egress = "1Gbit" }}]'
        problems.append(
            Problem(f"{link.name} reports no speed that can be trusted, so BE is not shaped there", remedy)
        )
    return bands
