from contextlib import ExitStack

import pytest

from tests.yarn.cluster import Cluster
from tests.yarn.host import Host
from tests.yarn.jars import HADOOP


@pytest.fixture
def hadoop():
    """The version, which a test can replace with a parameter."""
    return HADOOP


@pytest.fixture
def cluster(hadoop):
    """Nothing is started yet. `cluster.host(...)` adds a host, which is closed after the containers have ended."""
    made, hosts = Cluster(hadoop), []

    def host(*arguments, **options):
        hosts.append(Host(made, *arguments, **options))
        return hosts[-1]

    made.host = host
    yield made
    with ExitStack() as stack:
        for each in hosts:
            stack.callback(lambda each=each: print(each.colod.close()))
        print(made.close())
