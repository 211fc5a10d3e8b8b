"""Runs the notice hook in a thread of its own, so that not even a hung start outlasts the time limit."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from colod.host.kernel import files

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def start_hook(
    command: Sequence[str], facts: Mapping[str, str], timeout: float, failed: Callable[[str], None]
) -> threading.Thread:
    """The facts go into the environment; no shell sees them. The hook's errors go to colod's log."""

    def run() -> None:
        try:
            process = subprocess.Popen(
                command,
                env={"PATH": _PATH, **facts},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        except OSError as error:
            failed(f"could not be started: {error.strerror}")
            return
        with suppress(OSError):  # it must not inherit colod's protection from the OOM killer
            files.write(f"/proc/{process.pid}/oom_score_adj", "0")
        try:
            if status := process.wait(timeout):
                failed(f"ended with status {status}")
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            failed(f"was killed after {timeout:g} s")
            process.wait()

    thread = threading.Thread(target=run, name="hook", daemon=True)
    thread.start()
    return thread
