"""The `[latency]` table, and a service's `latency_from`."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from colod.config import keys
from colod.config.keys import FeatureTable, InvalidError, Key, Kind, Table

MAX_SLOWDOWN = keys.PERCENT.within(1, 100)
LATENCY_TARGET = keys.DURATION.within("0.05ms", "1s")


def _url(raw: object) -> str:
    parts = urlsplit(url := keys.text(raw))
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("it is not an HTTP address")
    if parts.username is not None:
        raise ValueError("colod sends no user or password")
    if not re.fullmatch("[!-~]+", url):
        raise ValueError("it has a space or a character outside ASCII, which has to be percent-encoded")
    return url


def _histogram(raw: object) -> str:
    if not re.fullmatch(r"[A-Za-z_:][A-Za-z0-9_:]{0,255}", name := keys.text(raw)):
        raise ValueError("it is not a metric's name")
    return name.removesuffix("_bucket")


class LatencyFrom(Table, frozen=True):
    url: Annotated[
        str | None,
        Key(
            Kind(_url, 'an address such as "http://127.0.0.1:9113/metrics"'),
            "Services: a Prometheus page to read response times from, in place of colod's own timing.",
        ),
    ] = None
    histogram: Annotated[
        str | None,
        Key(
            Kind(_histogram, 'a name without labels, such as "request_seconds"'),
            "The name of the histogram on that page, without labels.",
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.url and not self.histogram:
            raise InvalidError("url", "no histogram is named", 'add histogram = "NAME"')
        if self.histogram and not self.url:
            raise InvalidError("histogram", "no url is given", 'add url = "http://HOST:PORT/metrics"')


class Latency(FeatureTable, frozen=True):
    max_slowdown: Annotated[
        float,
        Key(
            MAX_SLOWDOWN,
            "How much batch work may add to a service's mean response time. "
            "It may add three times that to the p99.",
        ),
    ] = 10.0
