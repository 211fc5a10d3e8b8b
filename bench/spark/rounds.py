"""Runs the application once, on two nodes of which one has a busy service."""

import os
from contextlib import ExitStack, closing, suppress

from tests.support.colod import steady
from tests.yarn.cluster import Cluster
from tests.yarn.host import Host
from tests.yarn.spark import STOCK, Spark

PEAK = 0.7  # of a node's one CPU; either service may need that at any time
TASKS, ROUNDS = 24, 1_500_000_000
NODE_MB = 6144


def _start(cluster: Cluster, host: Host, with_colod: bool) -> None:
    if with_colod:
        host.start_nodemanager()
        host.configure_bridge()
        config = host.colod_config('on_starvation = "evict"')
        host.colod.start(
            config.replace('starvation_window = "1s"', 'starvation_window = "10s"').replace(
                "percent = 90", "percent = 40"
            )
        )
        host.start_bridge()
        return
    percent = round((1 - PEAK) * 100 / len(os.sched_getaffinity(0)))
    fixed = {
        "yarn.nodemanager.linux-container-executor.cgroups.strict-resource-usage": "false",
        "yarn.nodemanager.resource.percentage-physical-cpu-limit": percent,
    }
    cluster.node_conf(host.number, cluster.own_cgroups(f"/{host.colod.prefix}_yarn") | fixed)
    cluster.start_nodemanager(host.number)


def measure(with_colod: bool) -> tuple[float, int]:
    """The application's seconds, and how many of its executors were preempted."""
    with ExitStack() as colods, closing(Cluster()) as cluster:
        cluster.yarn |= STOCK | {
            "yarn.nodemanager.resource.memory-mb": NODE_MB,
            "yarn.nodemanager.resource.cpu-vcores": 3,
            "yarn.scheduler.capacity.per-node-heartbeat.multiple-assignments-enabled": "false",
        }
        cluster.start_resourcemanager()
        cpus = sorted(os.sched_getaffinity(0))[:2]
        hosts = [Host(cluster, number, [cpu], max_mb=NODE_MB) for number, cpu in enumerate(cpus, 1)]
        for host in hosts:
            colods.callback(host.colod.close)
            _start(cluster, host, with_colod)
        cluster.until(lambda: all(host.roomy() if with_colod else host.size() for host in hosts))
        for host in hosts:  # and with it, its containers
            for thread in os.listdir(f"/proc/{cluster.processes[f'nm{host.number}'].pid}/task"):
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread), host.cpus)
        spark = Spark(cluster, tasks=TASKS, rounds=ROUNDS, paced=False)
        cluster.until(lambda: sum(cluster.node(host.number)["numContainers"] for host in hosts) == 3)
        # The node without the ApplicationMaster, if that has an executor.
        hot = min(hosts, key=lambda host: cluster.node(host.number)["numContainers"] or 9)
        if with_colod:
            hot.load(PEAK)
        else:
            hot.colod.spawn(["taskset", "-c", str(hot.cpus[0]), *steady(PEAK)])
        return spark.finish(), spark.preempted()[0]
