"""The bridge, when the ResourceManager gives replies that a real one cannot be made to give."""

import os
import subprocess

import pytest

from colod.yarn.config import Settings
from colod.yarn.hook import script
from colod.yarn.node import FAR_MS
from tests.native.test_offer import colod  # noqa: F401
from tests.support.colod import SPIN, program
from tests.support.waiting import until
from tests.support.yarn import StandIn, reply, write_site

CPU = min(os.sched_getaffinity(0))
CONTAINER = "container_e01_17_0001_01_000002"


@pytest.fixture
def yarn():
    server = StandIn()
    yield server
    server.close()


@pytest.mark.full
def test_bad_replies_give_one_message_and_neither_a_size_of_zero_nor_a_kill(colod, yarn):  # noqa: F811
    hook, config, log = (colod.folder / name for name in ("hook.sh", "yarn.toml", "bridge.log"))
    hook.write_text(script(Settings(socket=colod.socket)))
    hooked = {"BASH_ENV": str(hook), "CONTAINER_ID": CONTAINER, "PATH": os.environ["PATH"]}
    alone = subprocess.run(
        ["bash", "-ec", "echo ran"], env=hooked, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert (alone.returncode, alone.stdout, alone.stderr) == (0, b"ran\n", b"")  # though colod is away

    colod.start(
        f'[node]\ncpus = "{CPU}"\n[cpu]\nmode = "threshold"\n[capacity]\ncpu_percent = 0\nmemory_percent = 0\n'
        '[evict]\nstarvation_window = "1s"\nstarvation_percent = 90\n[groups.yarn]\nqos = "BE"\n'
        'on_starvation = "evict"\nmanager = { user = "root", max_delay = "1s", kill_starved = false }\n'
    )
    write_site(colod.folder / "hadoop" / "yarn-site.xml", yarn.site())
    config.write_text(f'socket = "{colod.socket}"\nhadoop_conf = "{colod.folder}/hadoop"\npoll = "200ms"\n')
    yarn.fault, yarn.containers = reply(200, '{"scheduler": 0, "node": 0}'), [CONTAINER]
    with log.open("w") as output:
        colod.spawn([program("colod-yarn"), "--config", config], stderr=output)
    container = colod.spawn(
        ["taskset", "-c", str(CPU), "bash", *SPIN[1:]], env=hooked, stdin=subprocess.DEVNULL
    )
    until(lambda: yarn.faulted >= 3 and colod.events("evict.kept"), timeout=60)
    assert log.read_text().count("malformed reply") == 1
    assert container.poll() is None and not yarn.updates

    yarn.fault = None
    until(lambda: "can size the node again" in log.read_text(), timeout=60)
    assert yarn.updates == [(2048, 1, FAR_MS)]  # the only node's floor, where the capacity is nothing
    executor = {"yarn.nodemanager.container-executor.class": "org.apache.LinuxContainerExecutor"}
    write_site(colod.folder / "hadoop" / "yarn-site.xml", yarn.site() | executor)
    checked = subprocess.run([program("colod-yarn"), "check", "--config", config], capture_output=True)
    assert checked.returncode == 1 and b"manager needs a unit" in checked.stdout
    assert container.poll() is None and "Traceback" not in log.read_text()
