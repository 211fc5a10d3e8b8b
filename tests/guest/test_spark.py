"""Spark through a shortage of memory, and a restart of the NodeManager by systemd."""

import shlex
import time

import pytest

from tests.support import kernel, memory
from tests.support.memory import Hog
from tests.support.units import UNIT_DIR, systemctl
from tests.yarn.cluster import FAIR, MARK, SERVER, USER, Cluster
from tests.yarn.host import Host
from tests.yarn.spark import STOCK, Spark

pytestmark = [pytest.mark.full, pytest.mark.timeout(3000)]
NODE_MB = 3072
# An emulated Java would make the host hot.
CONFIG = f"""[load]
cpu_high_percent = 100
memory_high_percent = 100
[capacity]
cpu_percent = 100
memory_percent = 100
calm = "2s"
[cpu]
mode = "threshold"
threshold_percent = 100
min_percent = 50
[probes]
enabled = false
[groups.web]
qos = "LS"
[groups.yarn]
qos = "BE"
manager = {{ user = "{USER}", unit = "nm.service" }}
"""


@pytest.fixture
def cluster(units):
    made = Cluster()
    yield made
    systemctl("stop", "nm", check=False)
    print(made.close())


@pytest.mark.guests(full=["v2-java", "v1-java"])
def test_memory_is_made_by_preemption_and_containers_outlive_a_restart(colod, units, cluster):
    """On v2 with CapacityScheduler; on v1 with FairScheduler, and containers in YARN's own cgroups."""
    cluster.yarn |= STOCK | {"yarn.nodemanager.resource.memory-mb": NODE_MB}
    config = CONFIG
    if not kernel.V2:
        cluster.yarn |= FAIR | cluster.own_cgroups(top := f"/{colod.prefix}_yarn")
        config += f'cgroups = ["{top}/*"]\n'
    host = Host(cluster, colod=colod, max_mb=NODE_MB)
    conf = cluster.node_conf(1, {"yarn.nodemanager.admin-env.BASH_ENV": host.hook})
    colod.start(config)
    cluster.start_resourcemanager()
    units.start(
        "nm.service",
        shlex.join(cluster.java_command(conf, f"{SERVER}.nodemanager.NodeManager")),
        *(f"User={USER}", f"NetworkNamespacePath=/proc/{cluster.net.pid}/ns/net", "TimeoutStopSec=120"),
        *(f"Environment=JAVA_HOME={cluster.java_home}", f"StandardOutput=append:{cluster.folder}/nm1.log"),
    )
    host.configure_bridge("min_vcores = 2")
    host.config.write_text(
        host.config.read_text()
        .replace('poll = "1s"', 'poll = "4s"')
        .replace('after = "4s"', 'after = "1min"')
    )
    cluster.until(lambda: "Registered with ResourceManager" in cluster.log("nm1"))
    cluster.until(host.size)
    checked = host.run("check")
    assert checked.returncode == 0 and "  KillMode=process" in checked.stdout, checked.stdout + checked.stderr
    units.install("nm.service", (UNIT_DIR / "nm.service").read_text() + "KillMode=process\n")
    systemctl("daemon-reload")
    assert "KillMode" not in host.run("check").stdout
    host.start_bridge()

    spark = Spark(cluster, executors=1, tasks=4)
    spark.tell("hold")
    (executor,) = cluster.until(lambda: spark.working(host), 600)

    service, held = Hog.start(colod, "web"), 0
    while not colod.events("evict.notice"):
        assert memory.beyond(3) > 0, "the service would take the last of the memory"
        held += max(40, memory.beyond(20) // 2)
        service.do("hold", held)
        time.sleep(0.2)
    (end,) = cluster.until(lambda: colod.events("evict.end"), 120)
    print(colod.events("evict.notice")[0]["message"], f"; it took {end['data']['seconds']} s")
    assert end["data"].items() >= {"job": executor, "by_manager": True}.items()
    assert end["data"]["trigger"] in ("growth", "watermark") and service.alive
    assert spark.preempted() == (1, 0) and memory.oom_kills() == 0
    colod.end(service.process)

    working = cluster.until(lambda: (found := spark.working(host)) != [executor] and found, 400)
    systemctl("restart", "nm")
    cluster.until(lambda: cluster.log("nm1").count("Registered with ResourceManager") == 2)
    cluster.settles(lambda: spark.working(host) == working)
    spark.finish()
    assert kernel.V2 or MARK not in cluster.log("rm")
