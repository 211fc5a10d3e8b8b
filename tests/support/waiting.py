"""Waits on conditions instead of sleeping."""

import time


def until(check, timeout=30.0, every=0.05):
    """Returns the first true result of `check`. An OSError or a failed assertion in it means "not yet".

    It is for what happens once, such as an event or an exit. For a measured effect, use `settles`.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := check():
                return result
        except (OSError, AssertionError) as error:
            result = error
        if time.monotonic() > deadline:
            raise AssertionError(f"after {timeout:g} s, {_name(check)} still gives {result!r}")
        time.sleep(every)


def holds(check, seconds=2.0, every=0.1):
    """Fails unless `check` is true every time that it is tried, for this long and at least three times."""
    deadline, tries = time.monotonic() + seconds, 0
    while tries < 3 or time.monotonic() < deadline:
        tries += 1
        result = check()
        assert result, f"try {tries} of {_name(check)} gave {result!r}"
        time.sleep(every)
    return result


def settles(check, timeout=30.0, seconds=2.0, every=0.1):
    """For an effect, which has to arrive and then hold: `check` must stay true for `seconds` at a stretch.

    A lucky sample on the way starts the stretch again, so something that oscillates runs out of time.
    """
    return until(lambda: holds(check, seconds, every), timeout, every)


def _name(check):
    code = getattr(check, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(check)
