from contextlib import ExitStack

import pytest

from tests.lab.guests import current
from tests.support import programs
from tests.support.colod import Colod
from tests.support.units import Units


def pytest_collection_finish(session):
    if current() is None and any("objects" in item.fixturenames for item in session.items):
        programs.compile_for_guests()


@pytest.fixture
def objects():
    """The folder of the eBPF objects that the host has compiled."""
    return programs.FOR_GUESTS


@pytest.fixture
def colod():
    """A daemon that is not started yet, with every feature at its default."""
    daemon = Colod()
    yield daemon
    print(daemon.close())


@pytest.fixture
def units(colod):
    """Depends on `colod` so that the units end before its cgroups are removed."""
    made = Units()
    yield made
    made.close()


@pytest.fixture
def mounts():
    """Holds stand-in file systems. Ask for it before `colod`, so that the daemon is gone before they are."""
    with ExitStack() as stack:
        yield stack
