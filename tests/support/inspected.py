"""Runs the daemon with a window into it: `python -m tests.support.inspected REPORT ARGUMENT...`.

At SIGUSR1, it writes to REPORT what its heap holds of churned groups and of PIDs, and which files in /proc it
has ever opened.
"""

import gc
import json
import os
import re
import signal
import sys
import types
from pathlib import Path

from colod.daemon.main import main
from colod.events import Event

CHURNED = r"churn[0-9]+x"
_LOWEST_PID = 300
opened = set()


def _audit(event, arguments):
    if event == "open" and not isinstance(arguments[0], int):
        folder, name = os.path.split(os.fsdecode(arguments[0]))
        if folder.startswith("/proc/"):
            opened.add(name)


def _heap():
    """Each string and number, with the nearest of colod's objects that holds it. The last events are meant to stay."""
    gc.collect()
    gc.unfreeze()
    roots = gc.get_objects()
    # Containers that colod's objects hold are reached through those first, so that the holder has a name.
    todo = [(each, "?") for each in sorted(roots, key=lambda each: _is_ours(type(each)))]
    events = [each for each in roots if isinstance(each, Event)]
    seen = {id(each) for event in events for each in (event, event.data)}
    while todo:
        each, holder = todo.pop()
        if id(each) in seen or isinstance(each, Event | types.FrameType):
            continue
        seen.add(id(each))
        if type(each) in (str, int):
            yield each, holder
            continue
        holder = type(each).__name__ if _is_ours(type(each)) else holder
        keys = list(each) if isinstance(each, dict) else []
        todo += [(inner, holder) for inner in gc.get_referents(each) + keys]


def _is_ours(kind):
    return str(getattr(kind, "__module__", "")).startswith("colod.")


def _report(path):
    groups, numbers = {}, set()
    for value, holder in _heap():
        if isinstance(value, int):
            numbers.add(value if _LOWEST_PID <= value <= 1 << 22 else 0)
        elif "churn" in value:
            groups |= dict.fromkeys(re.findall(CHURNED, value), holder)
    draft = path.with_suffix(".new")
    draft.write_text(json.dumps({"groups": groups, "numbers": list(numbers), "opened": list(opened)}))
    draft.replace(path)


if __name__ == "__main__":
    sys.addaudithook(_audit)
    signal.signal(signal.SIGUSR1, lambda *_: _report(Path(sys.argv[1])))
    sys.exit(main(sys.argv[2:]))
