import pytest

from tests.support.service import Service
from tests.support.units import Units


@pytest.fixture(scope="package")
def installed():
    """One daemon for all these tests, since starting it takes long under emulation."""
    made = Service()
    yield made
    made.uninstall()


@pytest.fixture
def service(installed):
    """The shipped unit. A test gives it a config with `use`, and may stop or restart it."""
    yield installed
    print(installed.reset())


@pytest.fixture
def units(service):
    made = Units()
    yield made
    made.close()
