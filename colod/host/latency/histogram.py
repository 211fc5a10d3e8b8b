"""Fetches a Prometheus page, and adds up one histogram over all its labels."""

import http.client
import math
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import pairwise
from urllib.parse import urlsplit

from colod.core.readings.latency import Totals
from colod.errors import ColodError

SECONDS = 2.0
MAX_BYTES = 8 << 20
MAX_BUCKETS = 256
_CHUNK_BYTES = 1 << 15  # between two, the loop's thread gets its turn
_UNITS = {"milliseconds": 1e-3, "ms": 1e-3, "microseconds": 1e-6, "us": 1e-6, "nanoseconds": 1e-9}
_BOUND = re.compile(rb'[{,] *le *= *"([^"]*)"')
_CHECK_URL = "check latency_from.url"


def fetch(url: str) -> Iterator[bytes]:
    """The page, in pieces that end with a line. It follows no redirect, and uses no proxy."""
    parts, deadline, size, rest = urlsplit(url), time.monotonic() + SECONDS, 0, b""
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    try:
        with closing(kind(parts.netloc, timeout=SECONDS)) as connection:
            path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
            connection.request("GET", path, headers={"Accept": "text/plain"})
            if (response := connection.getresponse()).status != http.client.OK:
                raise ColodError(f"its page answers with status {response.status}", _CHECK_URL)
            while chunk := response.read1(_CHUNK_BYTES):
                if (size := size + len(chunk)) > MAX_BYTES:
                    raise ColodError(f"its page is larger than {MAX_BYTES >> 20} MiB", "name a smaller one")
                if time.monotonic() > deadline:
                    raise TimeoutError
                lines, _, rest = (rest + chunk).rpartition(b"\n")
                if len(rest) > _CHUNK_BYTES:
                    raise ColodError("its page has a line too long to be a metric", _CHECK_URL)
                yield lines
            if response.length:
                raise http.client.IncompleteRead(b"")
            yield rest
    except TimeoutError:
        raise ColodError(f"its page takes over {SECONDS:g} s to read") from None
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ColodError(f"cannot reach its page: {cause}", _CHECK_URL) from None
    except http.client.HTTPException as error:
        raise ColodError(
            f"its page is not sent as proper HTTP ({type(error).__name__})", _CHECK_URL
        ) from None


def parse(pieces: Iterable[bytes], name: str, at: float) -> Totals:
    line = re.compile(
        rb'^%s_(bucket|sum)(\{(?:[^"}\n]|"(?:[^"\\\n]|\\.)*")*\})?[ \t]+(\S+)' % re.escape(name.encode()),
        re.MULTILINE,
    )
    below: dict[float, float] = defaultdict(float)
    sums = []
    try:
        for kind, labels, value in (found for piece in pieces for found in line.findall(piece)):
            if kind == b"sum":
                sums.append(float(value))
            else:
                (bound,) = _BOUND.findall(labels)
                if math.isnan(edge := float(bound)):
                    raise ValueError
                below[edge] += float(value)
    except ValueError:
        raise ColodError(f"a line of {name} on its page is malformed") from None
    if not below:
        raise ColodError(
            f"its page has no histogram {name}", "check latency_from.histogram; a summary will not do"
        )
    if len(below) > MAX_BUCKETS:
        raise ColodError(f"{name} has over {MAX_BUCKETS} buckets")
    bounds = sorted(bound for bound in below if bound > 0)
    counts = [high - low for low, high in pairwise([0.0, *(below[bound] for bound in bounds)])]
    if bounds[1:][-1:] != [math.inf] or not sums or not all(0 <= n < math.inf for n in (*counts, *sums)):
        raise ColodError(
            f"{name} is not a whole histogram, with a sum and the same rising buckets for all labels"
        )
    unit = _UNITS.get(name.rpartition("_")[2], 1.0)
    edges = [unit * edge for edge in (0.0, *bounds[:-1], 2 * bounds[-2])]
    return Totals(at, below[math.inf], unit * sum(sums), edges, counts)
