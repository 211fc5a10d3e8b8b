"""Has a container's engine stop it, in a thread of its own. Only that keeps its restart policy from applying."""

import math
import threading
import time
from collections.abc import Callable

from colod.host.engines.engine import Engine
from colod.host.engines.wire import EngineError
from colod.model.containers import Container

_RETRY_SECONDS = 1.0
# An engine that was away when colod killed the container restarts it once it is back.
_INSIST_SECONDS = 300.0
# One that finds it dead may be about to.
_LINGER_SECONDS = 15.0


class Stop:
    """Asks until the engine itself has stopped the container, or `called_off` says so."""

    def __init__(
        self,
        container: Container,
        grace: float,
        timeout: float,
        called_off: Callable[[], bool],
        say: Callable[[str], None],
    ) -> None:
        self.taken = False  # the engine answers, and has not refused
        self.failed = False
        self._container = container
        self._engine = Engine(container.socket, timeout)
        self._kill_at = time.monotonic() + grace
        self._called_off = called_off
        self._say = say
        self._thread = threading.Thread(target=self._insist, name="stop container", daemon=True)
        self._thread.start()

    @property
    def over(self) -> bool:
        return not self._thread.is_alive()

    def _insist(self) -> None:
        name, until, found_dead = self._container.job_name, self._kill_at + _INSIST_SECONDS, False
        while not self._called_off() and time.monotonic() < until:
            try:
                self._engine.ping()  # a stop is answered only when it is over
                self.taken = True
                if self._engine.stop(
                    self._container.id, math.ceil(max(0.0, self._kill_at - time.monotonic()))
                ):
                    if self.failed or found_dead:
                        self._say(f"the engine has now stopped {name}")
                    return
                if not found_dead:
                    until, found_dead = time.monotonic() + _LINGER_SECONDS, True
            except EngineError as error:
                if not self.failed:
                    self._say(
                        f"cannot stop {name} through its engine, so it may be restarted: {error.message}"
                    )
                self.taken, self.failed = False, True
            time.sleep(_RETRY_SECONDS)
