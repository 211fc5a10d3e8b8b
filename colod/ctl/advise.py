"""`colodctl advise`: sizes for services, and the room for batch work by hour of the day."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from colod.config import Config, load
from colod.config.capacity import Capacity
from colod.config.quantities import Amount
from colod.config.schema import Node
from colod.ctl.client import call
from colod.ctl.past import DAY, Options, open_history, with_warnings
from colod.ctl.views import Reply, table
from colod.errors import ColodError
from colod.paths import DEFAULT_CONFIG
from colod.record import advice
from colod.record.history.wording import span_text
from colod.text import size_text

_WEEK = 7 * DAY


def advise(options: Options) -> Reply:
    config, groups = _config(options)
    reader, span = open_history(options, _WEEK)
    reply = advice.advise(reader.rows("figures", *span), config, groups)
    return with_warnings(reader, {"since": round(span.since, 3), "until": round(span.until, 3)} | reply)


def _config(options: Options) -> tuple[Config, list[str] | None]:
    """The terms for capacity, and the groups' names. A daemon that runs has the last word, unless a file is named."""
    if options.config is None and options.state_dir is None:
        with suppress(ColodError):
            reply = call(options.socket, "GET", "/v1/capacity")
            cpu, memory = reply["cpu"], reply["memory"]
            node = Node(Amount(cpu["reserved"]), Amount(memory["reserved"]), cpu_factor=cpu["factor"])
            shares = Capacity(cpu["percent"], memory["percent"], margin_percent=reply["margin_percent"])
            groups = call(options.socket, "GET", "/v1/groups")["groups"]
            return Config(node=node, capacity=shares), [group["name"] for group in groups]
    if not (options.config or Path(DEFAULT_CONFIG).exists()):
        return Config(), None
    config = load(options.config or DEFAULT_CONFIG)
    return config, list(config.groups)


def _cores(value: Any) -> str | None:
    return None if value is None else f"{value:.2f}"


def _size(value: Any) -> str | None:
    return None if value is None else size_text(value)


def view(reply: Reply) -> list[str]:
    covered = span_text(reply["seconds"])
    if not reply["enough"]:
        return [
            f"There is too little history: it covers {covered}, and advice needs a whole day. Let colod run longer."
        ]
    lines = [f"This is from {covered} of history."]
    if reply["seconds"] < _WEEK - DAY:
        lines.append("That is less than a week, so it may miss the busiest day.")
    services = reply["services"]
    rows = (
        (
            each["name"],
            each["qos"],
            *(_cores(each[name]) for name in ("cpu_median", "cpu_peak", "cpu")),
            *(_size(each[name]) for name in ("memory_median", "memory_peak", "memory")),
        )
        for each in services
    )
    head = ("SERVICE", "QOS", "USUAL CORES", "PEAK", "ADVISED", "USUAL MEMORY", "PEAK", "ADVISED")
    lines += ["", *table(head, rows)] if services else ["", "No service ran in that time."]
    if short := [each["name"] for each in services if each["cpu"] is None or each["memory"] is None]:
        lines.append(f"A size is missing where there is less than a day of it: {', '.join(short)}.")
    if config := [line for each in services if each["config"] for line in ("", *each["config"])]:
        lines += ["", "To set these sizes, put this in a drop-in:", *config]
    hours = ((f"{h['hour']:02}:00", _cores(h["batch_cpu"]), _size(h["batch_memory"])) for h in reply["hours"])
    return [*lines, "", "Room for batch work, by local time:", "", *table(("HOUR", "CORES", "MEMORY"), hours)]
