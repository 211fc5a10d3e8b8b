"""Calls to systemd's manager over the system bus. They block, so they never run on the loop."""

import os
import re
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from jeepney import AuthenticationError, DBusAddress, DBusErrorResponse, new_method_call
from jeepney.io.blocking import DBusConnection, open_dbus_connection
from jeepney.wrappers import unwrap_msg

from colod.errors import ColodError
from colod.model.settings import Property

NAME = "org.freedesktop.systemd1"
MANAGER = DBusAddress("/org/freedesktop/systemd1", NAME, f"{NAME}.Manager")
TIMEOUT = 25.0


def booted() -> bool:
    """Whether PID 1 is systemd."""
    return os.path.isdir("/run/systemd/system")


def connect() -> DBusConnection:
    try:
        return open_dbus_connection("SYSTEM", auth_timeout=TIMEOUT)
    except (OSError, AuthenticationError, DBusErrorResponse) as error:
        raise BusError(f"cannot reach the system bus: {error}", "install and start dbus") from None


class BusError(ColodError):
    """systemd could not be asked, or said no."""


class NoSuchUnitError(BusError):
    pass


class _NoSuchJobError(BusError):
    pass


class _NoSuchPropertyError(BusError):
    pass


_ERRORS = {
    f"{NAME}.NoSuchUnit": NoSuchUnitError,
    "org.freedesktop.DBus.Error.UnknownObject": NoSuchUnitError,
    "org.freedesktop.DBus.Error.UnknownProperty": _NoSuchPropertyError,
    f"{NAME}.NoSuchJob": _NoSuchJobError,
}


class Systemd:
    """Connects when first needed, and again after the bus has restarted. Any thread may call it."""

    def __init__(self) -> None:
        self._connection: DBusConnection | None = None
        self._lock = threading.Lock()
        self._version = 0

    def version(self) -> int:
        if not self._version:
            found = re.search(r"\d+", self._get(MANAGER.object_path, MANAGER.interface, "Version"))
            self._version = int(found[0]) if found else 1
        return self._version

    def ping(self) -> None:
        """Returns once systemd has worked off what earlier calls queued, or cannot be reached."""
        with suppress(BusError):
            self._get(MANAGER.object_path, MANAGER.interface, "Version")

    def get(self, unit: str, name: str, interface: str = "") -> Any:
        """A property of a loaded unit; by default one of its own type's, which has the resource controls."""
        (path,) = self.call("GetUnit", "s", unit)
        return self._get(path, f"{NAME}.{interface or unit.rpartition('.')[2].capitalize()}", name)

    def load(self, unit: str, name: str, interface: str = "") -> Any:
        """The same of any unit: systemd reads its files if it has to, and gives defaults if there are none."""
        return self._get(*_address(unit, interface), name)

    def read(self, unit: str, names: Iterable[str]) -> dict[str, Property]:
        """Several properties, as `load` does, but for those that this systemd lacks."""
        found = {}
        for name in names:
            with suppress(_NoSuchPropertyError):
                found[name] = self._property(*_address(unit), name)
        return found

    def invocation(self, unit: str) -> str:
        """The id of a unit's present or last run."""
        return bytes(self.load(unit, "InvocationID", "Unit")).hex()

    def unit_folders(self) -> list[str]:
        return list(self._get(MANAGER.object_path, MANAGER.interface, "UnitPath"))

    def set(self, unit: str, properties: Sequence[Property]) -> None:
        """Sets properties until the next boot."""
        self.call("SetUnitProperties", "sba(sv)", unit, True, _variants(properties))

    def start(self, unit: str) -> None:
        self._await(*self.call("StartUnit", "ss", unit, "replace"))

    def start_transient(self, unit: str, properties: Sequence[Property], alone: bool = False) -> None:
        """If `alone`, it neither starts nor waits for the units that it depends on."""
        mode = "ignore-dependencies" if alone else "fail"
        self._await(
            *self.call("StartTransientUnit", "ssa(sv)a(sa(sv))", unit, mode, _variants(properties), [])
        )

    def start_anchor(self, unit: str, parent: str, properties: Sequence[Property]) -> None:
        """Starts a service without processes, whose needs keep cgroup controllers on in the slice `parent`."""
        common = [
            Property("Description", "s", "Keeps cgroup controllers on for colod"),
            Property("Slice", "s", parent),
            Property("Type", "s", "oneshot"),
            Property("RemainAfterExit", "b", True),
            Property("DefaultDependencies", "b", False),
            Property("CollectMode", "s", "inactive-or-failed"),
            Property("ExecStart", "a(sasb)", [("/bin/true", ["true"], False)]),
        ]
        self.call(
            "StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", _variants([*common, *properties]), []
        )

    def stop_alone(self, unit: str) -> None:
        """Stops a unit without stopping those that require it, as every unit requires its slice."""
        self._await(*self.call("StopUnit", "ss", unit, "ignore-dependencies"))

    def begin_stop(self, unit: str) -> None:
        """The same, without waiting for the unit to end."""
        self.call("StopUnit", "ss", unit, "ignore-dependencies")

    def call(self, method: str, signature: str, *arguments: Any) -> Any:
        return self._send(new_method_call(MANAGER, method, signature, arguments), method)

    def _get(self, path: str, interface: str, name: str) -> Any:
        value = self._property(path, interface, name).value
        return list(value) if isinstance(value, bytes) else value

    def _property(self, path: str, interface: str, name: str) -> Property:
        address = DBusAddress(path, NAME, "org.freedesktop.DBus.Properties")
        (variant,) = self._send(new_method_call(address, "Get", "ss", (interface, name)), name)
        return Property(name, *variant)

    def _await(self, job: str) -> None:
        deadline, pause = time.monotonic() + TIMEOUT, 0.001
        while time.monotonic() < deadline:
            try:
                self.call("GetJob", "u", int(job.rpartition("/")[2]))
            except _NoSuchJobError:
                return
            time.sleep(pause)
            pause = min(pause * 2, 0.1)
        raise BusError(f"systemd did not finish a job within {TIMEOUT:g} s", "see `systemctl list-jobs`")

    def _send(self, message: Any, what: str, retry: bool = True) -> Any:
        with self._lock:
            fresh = self._connection is None
            connection = self._connection = self._connection or connect()
            try:
                return unwrap_msg(connection.send_and_get_reply(message, timeout=TIMEOUT))
            except DBusErrorResponse as error:
                cause = error.data[0] if error.data else error.name
                raise _ERRORS.get(error.name, BusError)(f"systemd refused {what}: {cause}") from None
            except OSError as error:
                connection.close()
                self._connection = None
                if fresh or not retry or isinstance(error, TimeoutError):
                    raise BusError(f"systemd did not answer {what}: {error!r}", "check dbus") from None
        return self._send(message, what, retry=False)


def _address(unit: str, interface: str = "") -> tuple[str, str]:
    """A unit's object, and by default the interface of its own type."""
    label = re.sub(r"[^A-Za-z0-9]|^\d", lambda found: f"_{ord(found[0]):02x}", unit)
    return (
        f"{MANAGER.object_path}/unit/{label}",
        f"{NAME}.{interface or unit.rpartition('.')[2].capitalize()}",
    )


def _variants(properties: Sequence[Property]) -> list[tuple[str, tuple[str, Any]]]:
    return [(item.name, (item.signature, item.value)) for item in properties]
