"""Listens for systemd's word that units changed."""

import threading
import time
from collections.abc import Callable

from jeepney import DBusErrorResponse, HeaderFields, MatchRule, message_bus, new_method_call

from colod.host.systemd.bus import MANAGER, NAME, TIMEOUT, BusError, connect

_RECONNECT_SECONDS = 2.0
_RULES = (
    MatchRule(type="signal", sender=NAME, member="Reloading"),
    MatchRule(type="signal", sender=NAME, member="PropertiesChanged"),
    MatchRule(type="signal", sender=message_bus.bus_name, member="NameOwnerChanged"),
)
_RULES[1].add_arg_condition(0, f"{NAME}.Unit")
_RULES[2].add_arg_condition(0, NAME)


def listen(
    changed: Callable[[], None], reloaded: Callable[[], None], timer: Callable[[], None] = lambda: None
) -> None:
    """Calls back, from a thread of its own, when a unit changes and when systemd may have reset every unit.

    If the unit may be a timer, `timer` comes first.
    """

    def forever() -> None:
        connected = changed
        while True:
            try:
                _follow(connected, changed, reloaded, timer)
            except (OSError, BusError, DBusErrorResponse):
                connected = reloaded  # one may go unheard while the bus is away
                time.sleep(_RECONNECT_SECONDS)

    threading.Thread(target=forever, name="systemd", daemon=True).start()


def _follow(
    connected: Callable[[], None],
    changed: Callable[[], None],
    reloaded: Callable[[], None],
    timer: Callable[[], None],
) -> None:
    with connect() as connection:
        for rule in _RULES:
            connection.send_and_get_reply(message_bus.AddMatch(rule), timeout=TIMEOUT)
        subscribe = new_method_call(MANAGER, "Subscribe")
        connection.send_and_get_reply(subscribe, timeout=TIMEOUT)
        timer()
        connected()
        while True:
            message = connection.receive()
            member = message.header.fields.get(HeaderFields.member)
            if member == "PropertiesChanged":
                if message.header.fields[HeaderFields.path].endswith("_2etimer"):
                    timer()
                changed()
            elif member == "Reloading" and not message.body[0]:
                reloaded()
            elif member == "NameOwnerChanged" and message.body[2]:  # back after daemon-reexec
                connection.send(subscribe)
                reloaded()
