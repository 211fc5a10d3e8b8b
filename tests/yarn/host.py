"""One host of the test cluster: a colod on some CPUs, a NodeManager, and the bridge between them."""

import os
import subprocess

from colod.yarn.config import Settings
from colod.yarn.hook import script
from tests.support.colod import CPU_AND_EVICTION, Colod, program, steady
from tests.yarn.cluster import UID, USER

VCORES, MAX_MB = 10, 4096  # of a host with nothing to do
# The checkout may lie in root's home, so the bridge keeps the one capability to read it.
UNPRIVILEGED = (
    f"setpriv --reuid={UID} --regid={UID} --clear-groups --inh-caps=+dac_read_search "
    "--ambient-caps=+dac_read_search"
).split()


class Host:
    def __init__(self, cluster, number=1, cpus=None, colod=None, max_mb=MAX_MB):
        self.cluster, self.number, self.max_mb = cluster, number, max_mb
        self.cpus = sorted(cpus or os.sched_getaffinity(0))
        self.colod = colod or Colod('driver = "cgroupfs"\n', forced=CPU_AND_EVICTION)
        self.bridge = f"bridge{number}"
        self.config = cluster.folder / f"yarn{number}.toml"
        self.hook = cluster.folder / f"hook{number}.sh"
        self.hook.write_text(script(Settings(socket=self.colod.socket)))
        self._loads = []

    def colod_config(self, group="", load="cpu_high_percent = 60", threshold=100, manager=""):
        return (
            f'[node]\ncpus = {self.cpus}\n[cpu]\nmode = "threshold"\nthreshold_percent = {threshold}\n'
            f"min_percent = {20 / len(self.cpus):.2f}\n"
            'recover_percent = 100\n[capacity]\ncpu_percent = 100\nmemory_percent = 100\ncalm = "2s"\n'
            f'[load]\nwindow = "3s"\nmemory_high_percent = 100\n{load}\n'
            '[evict]\nstarvation_window = "1s"\nstarvation_percent = 90\n[groups.web]\nqos = "LS"\n'
            f'[groups.yarn]\nqos = "BE"\nmanager = {{ user = "{USER}", kill_starved = false{manager} }}\n{group}\n'
        )

    def configure_bridge(self, more=""):
        self.config.write_text(
            f'socket = "{self.colod.socket}"\nhadoop_conf = "{self.cluster.folder}/conf-nm{self.number}"\n'
            f'vcores_per_cpu = {VCORES / len(self.cpus)}\nmax_memory = "{self.max_mb}MiB"\n'
            f'poll = "1s"\nhold = "3s"\naway_after = "4s"\n{more}\n'
        )

    def start_nodemanager(self, more=()):
        self.cluster.node_conf(self.number, {"yarn.nodemanager.admin-env.BASH_ENV": self.hook} | dict(more))
        self.cluster.start_nodemanager(self.number)

    def start(self, group="", bridge="", **more):
        """All three of its programs."""
        self.start_nodemanager()
        self.configure_bridge(bridge)
        self.colod.start(self.colod_config(group, **more))
        self.start_bridge()
        return self

    def _command(self, *arguments):
        return [*UNPRIVILEGED, program("colod-yarn"), "--config", str(self.config), *arguments]

    def _environment(self):
        return {"PATH": "/usr/bin:/bin", "KRB5_CONFIG": str(self.cluster.folder / "krb5.conf")}

    def start_bridge(self):
        return self.cluster.spawn(self.bridge, self._command(), env=self._environment())

    def run(self, *arguments):
        """Another command of colod-yarn."""
        options = {"capture_output": True, "text": True, "env": self._environment(), "cwd": "/"}
        return self.cluster.net.call(subprocess.run, self._command(*arguments), **options)

    def load(self, share):
        """Has a service use this share of each CPU."""
        self.colod.end(*self._loads)
        commands = (["taskset", "-c", str(cpu), *steady(share)] for cpu in self.cpus if share)
        self._loads = [self.colod.run("web", command) for command in commands]

    def size(self):
        return self.cluster.size(self.number)

    def roomy(self):
        memory, vcores = self.size()
        return memory == self.max_mb and vcores >= VCORES * 0.6

    def jobs(self):
        """By container."""
        return {job["name"]: job for job in self.colod.get("manager?group=yarn")["jobs"]}
