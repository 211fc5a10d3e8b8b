"""`colodctl status --check`: one line and an exit status, as monitoring systems expect of a plugin."""

import json
from collections.abc import Sequence

from colod.ctl.client import call
from colod.errors import ColodError, UsageError
from colod.text import printable

_LEVELS = ("OK", "WARNING", "CRITICAL")


def check(socket: str, ignored: Sequence[str], as_json: bool) -> int:
    """`ignored` are features that may be degraded."""
    try:
        status = call(socket, "GET", "/v1/status")
    except ColodError as error:
        return _tell(2, [str(error)], [], as_json)
    features = status["features"]
    if unknown := set(ignored) - features.keys():
        raise UsageError(
            f"--ignore: there is no feature {min(unknown)!r}", f"name one of {', '.join(features)}"
        )
    degraded = [
        name for name, each in features.items() if each["state"] == "degraded" and name not in ignored
    ]
    causes = [*status["problems"], *(f"{name} is degraded: {features[name]['reason']}" for name in degraded)]
    causes += ["colod is paused"] * status["paused"]
    return _tell(int(bool(causes)), causes, degraded, as_json)


def _tell(level: int, causes: list[str], degraded: list[str], as_json: bool) -> int:
    if as_json:
        print(json.dumps({"state": _LEVELS[level].lower(), "causes": causes, "degraded": degraded}, indent=2))
    else:
        # A plugin's figures would follow a bar.
        print(printable(f"{_LEVELS[level]}: {'; '.join(causes) or 'colod is running'}").replace("|", "/"))
    return level
