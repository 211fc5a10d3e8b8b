"""Finds the best eBPF back end that works, on a thread of its own, and keeps trying if none does."""

import threading
from collections.abc import Callable, Sequence

from colod.host.probes import loaders
from colod.host.probes.backend import Unavailable
from colod.host.probes.ebpf import EbpfBackend

FIRST_RETRY_SECONDS = 30.0
LAST_RETRY_SECONDS = 3600.0
EBPF = ("libbpf", "bcc")


class Chooser:
    def __init__(self, names: Sequence[str], by_cpu_cgroup: bool, wake: Callable[[], None]) -> None:
        """Calls `wake` after each round of attempts, and never once `close` has returned."""
        self.failures: dict[str, str] = {}  # why each back end before the chosen one does not work
        self._by_cpu_cgroup = by_cpu_cgroup
        self._wake = wake
        self._found: EbpfBackend | None = None
        self._lock = threading.Lock()
        self._stop = threading.Event()
        if names:
            threading.Thread(target=self._run, args=(names,), name="probes", daemon=True).start()

    def take(self) -> EbpfBackend | None:
        with self._lock:
            found, self._found = self._found, None
        return found

    def close(self) -> None:
        with self._lock:
            self._stop.set()
        if found := self.take():
            found.close()

    def _run(self, names: Sequence[str]) -> None:
        pause = FIRST_RETRY_SECONDS
        while True:
            found, failures = self._attempt(names)
            with self._lock:
                if self._stop.is_set():
                    break
                self._found, self.failures = found, failures
                self._wake()
            if found or self._stop.wait(pause):
                return
            pause = min(LAST_RETRY_SECONDS, pause * 2)
        if found:
            found.close()

    def _attempt(self, names: Sequence[str]) -> tuple[EbpfBackend | None, dict[str, str]]:
        failures: dict[str, str] = {}
        for name in names:
            try:
                loaded = loaders.load_core() if name == "libbpf" else loaders.load_bcc()
                try:
                    return EbpfBackend(name, loaded, self._by_cpu_cgroup, name == "libbpf"), failures
                except OSError:
                    loaded.close()
                    raise
            except (Unavailable, OSError) as why:
                failures[name] = str(why)
        return None, failures
