"""Carries results out of a guest, as marked lines of its output."""

import json
from typing import Any

from tests.lab import LabError
from tests.lab.command import run

Result = dict[str, Any]
_MARK = "result "


def emit(**result: Any) -> None:
    print(_MARK + json.dumps(result), flush=True)


def from_guest(guest: str, module: str, *arguments: str, **options: Any) -> list[Result]:
    """Runs a module there, and returns what it has emitted."""
    output: list[str] = []
    if status := run(guest, ["python", "-m", module, *arguments], show=output.append, **options):
        raise LabError(f"{module} ended with status {status}:\n{''.join(output)}")
    return [json.loads(line[len(_MARK) :]) for line in "".join(output).splitlines() if line.startswith(_MARK)]
