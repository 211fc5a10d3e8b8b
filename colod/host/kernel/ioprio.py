"""A thread's I/O priority, as one number: the class above the level, as in ioprio_set(2)."""

from contextlib import suppress

import psutil

_CLASS_SHIFT = 13
IDLE = psutil.IOPRIO_CLASS_IDLE << _CLASS_SHIFT
# The first and last levels of the best-effort class.
NORMAL = psutil.IOPRIO_CLASS_BE << _CLASS_SHIFT
LOWEST = NORMAL | 7


def get(tid: int) -> int:
    """0 if it has none of its own, and -1 if the thread is gone."""
    try:
        kind, level = psutil.Process(tid).ionice()
    except (psutil.Error, OSError):
        return -1
    return int(kind << _CLASS_SHIFT | level) if kind else 0


def put(tid: int, priority: int) -> None:
    with suppress(psutil.Error, OSError, ValueError):
        psutil.Process(tid).ionice(*divmod(priority, 1 << _CLASS_SHIFT))
