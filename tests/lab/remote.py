"""The host's side of a pytest run: starts each guest once and replays its reports as they arrive."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from multiprocessing.pool import ThreadPool

import pytest

from tests.lab import LabError, drive
from tests.lab.guests import GUESTS
from tests.lab.machine import prepare, start
from tests.lab.payload import CHECKOUT, GUEST_CHECKOUT
from tests.lab.plugin import guest_name_of
from tests.lab.tools import tail

COLLECT_SECONDS = 600
# A guest's pytest ends a test at its time limit. One that has not done so this much later counts as hung.
GRACE_SECONDS = 60


class GuestSession:
    """A pytest process in one guest, which runs the given tests in their order."""

    def __init__(self, stack: ExitStack, name: str, items: list[pytest.Item]) -> None:
        self._config = config = items[0].config
        self._output: list[str] = []
        self._live = config.getoption("capture") == "no"
        options = [
            f"--capture={config.getoption('capture')}",
            f"--tb={config.getoption('tbstyle')}",
            f"--override-ini=verbosity_assertions={config.getoption('verbose')}",
            *(["--showlocals"] if config.getoption("showlocals") else []),
            *([] if (limit := config.getoption("timeout")) is None else [f"--timeout={limit}"]),
            *("-qq", "--no-summary"),
        ]
        command = ["python", "-m", "tests.lab.reporter", *options, "--", *(item.nodeid for item in items)]
        self._job = stack.enter_context(start(GUESTS[name], command, self._show))
        collected = self._receive(COLLECT_SECONDS, "collecting its tests")
        self._missing, self._collection_errors = collected["missing"], collected["why"]

    def _show(self, text: str) -> None:
        self._output.append(text)
        if self._live:
            print(text, end="", file=sys.stdout, flush=True)

    def _receive(self, seconds: float | None, doing: str) -> dict:
        pending = self._job.qemu.received["reports"]
        self._job.wait(seconds, doing, until=lambda: drive.serve(self._job.qemu) or b"\n" in pending)
        try:
            # The last reports can be overtaken by the exit status, which has a port of its own.
            self._job.qemu.wait(lambda: b"\n" in pending, 5, doing)
        except LabError:
            problem = f"lost its pytest while {doing} (exit status {self._job.status})"
            raise self._job.qemu.error(f"{problem}\n{tail(''.join(self._output))}") from None
        line = pending[: pending.index(b"\n") + 1]
        del pending[: len(line)]
        return json.loads(line)

    def reports(self, item: pytest.Item, limit: float) -> Iterator[pytest.TestReport]:
        if item.nodeid in self._missing:
            yield _failure(item, "\n".join(["the guest did not collect this test", *self._collection_errors]))
            return
        seconds = limit + GRACE_SECONDS if limit else None
        while "report" in (message := self._receive(seconds, f"running {item.name}")):
            report = self._config.hook.pytest_report_from_serializable(
                config=self._config, data=message["report"]
            )
            report.location = tuple(report.location)
            if isinstance(report.longrepr, list):  # A skip.
                path, line, reason = report.longrepr
                report.longrepr = (path.replace(str(GUEST_CHECKOUT), str(CHECKOUT), 1), line, reason)
            yield report


class Dispatcher:
    """Takes the place of pytest's own way of running a test, for every test that has a guest."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._session: GuestSession | None = None
        self._limits: dict[str, float] = {}
        self._cannot_start: dict[str, str] = {}

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Leave time limits to the guests: here they would also count the building of an image."""
        for item in filter(guest_name_of, session.items):
            self._limits[item.nodeid] = _time_limit(item)
            item.add_marker(pytest.mark.timeout(0), append=False)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        """Build the guests side by side, before any test that needs a quiet machine."""

        def build(name: str) -> None:
            with suppress(LabError):  # its first test tries again, and fails with the reason
                prepare(GUESTS[name])

        if not session.config.option.collectonly:
            names = {name for name in map(guest_name_of, session.items) if name}
            with ThreadPool(os.cpu_count()) as pool:
                pool.map(build, sorted(names), chunksize=1)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if (name := guest_name_of(item)) is None:
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        try:
            for report in self._session_for(name, item).reports(item, self._limits[item.nodeid]):
                item.ihook.pytest_runtest_logreport(report=report)
        except LabError as error:
            # The tests after this one get a fresh guest.
            self._stop_guest()
            item.ihook.pytest_runtest_logreport(report=_failure(item, str(error)))
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        if nextitem is None or guest_name_of(nextitem) != name:
            self._stop_guest()
        return True

    def pytest_sessionfinish(self) -> None:
        self._stop_guest()

    def _session_for(self, name: str, first: pytest.Item) -> GuestSession:
        if name in self._cannot_start:
            raise LabError(self._cannot_start[name])
        if self._session is None:
            remaining = first.session.items[first.session.items.index(first) :]
            items = [item for item in remaining if guest_name_of(item) == name]
            try:
                self._session = GuestSession(self._stack, name, items)
            except LabError:
                self._cannot_start[name] = f"guest {name} did not start; see {first.nodeid}"
                raise
        return self._session

    def _stop_guest(self) -> None:
        self._stack.close()
        self._session = None


def _time_limit(item: pytest.Item) -> float:
    """The seconds that pytest-timeout allows the test, or 0 for no limit."""
    marker = item.get_closest_marker("timeout")
    marked = (*marker.args[:1], marker.kwargs.get("timeout")) if marker else ()
    limits = (*marked, item.config.getoption("timeout"), item.config.getini("timeout") or 0)
    return float(next(limit for limit in limits if limit is not None))


def _failure(item: pytest.Item, text: str) -> pytest.TestReport:
    return pytest.TestReport(item.nodeid, item.location, {}, "failed", text, "call")
