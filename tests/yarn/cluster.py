"""Hadoop's own ResourceManager and NodeManager, run without root in a network namespace of their own."""

import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

from tests.lab.guests import current
from tests.support import kernel
from tests.support.network import Namespace
from tests.support.waiting import settles, until
from tests.support.yarn import write_site
from tests.yarn.jars import HADOOP, jars, java_home

USER, UID = "nobody", 65534
SLOWNESS = 6 if current() else 1
START_SECONDS = 180 * SLOWNESS
SERVER = "org.apache.hadoop.yarn.server"
JVM = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xshare:auto -XX:-UsePerfData -Xmx256m -XX:+UnlockDiagnosticVMOptions "
    "-XX:-BytecodeVerificationRemote -Djava.net.preferIPv4Stack=true --add-opens=java.base/java.lang=ALL-UNNAMED "
    "--add-exports=java.base/sun.net.dns=ALL-UNNAMED --add-exports=java.base/sun.net.util=ALL-UNNAMED"
)
LOG4J = """log4j.rootLogger=INFO,out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.PatternLayout
log4j.appender.out.layout.ConversionPattern=%d{HH:mm:ss,SSS} %p %c{1}: %m%n
"""
QUEUES = {
    "root.queues": "default",
    "root.default.capacity": 100,
    "root.default.user-limit-factor": 10,
    "maximum-am-resource-percent": 1.0,
    "node-locality-delay": -1,
    "resource-calculator": "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
}
TROUBLE = r"ERROR|FATAL|Exception|Error|Caused by"
MINIMUM = (128, 1)
OWN_SIZE = (384, 2)  # in yarn-site.xml
CONTAINER_MB = 256
KEPT = (2048, 1)  # by the largest node of a cluster
FAIR = {
    "yarn.resourcemanager.scheduler.class": f"{SERVER}.resourcemanager.scheduler.fair.FairScheduler",
    "yarn.scheduler.fair.user-as-default-queue": "false",
}
MARK = "Send MARK_CONTAINER_FOR_PREEMPTION"  # in the ResourceManager's log


class Cluster:
    """`core` and `yarn` are the site's settings; change them before starting anything."""

    def __init__(self, version=HADOOP):
        self.folder = Path(tempfile.mkdtemp(prefix="colod-yarn-"))
        self.folder.chmod(0o755)
        os.chown(self.folder, UID, UID)
        self.net = Namespace()
        self.net.ip("link set lo up")
        # Held open, so that it still names this namespace if a signal ends the process that made it.
        self._namespace = os.open(f"/proc/{self.net.pid}/ns/net", os.O_RDONLY)
        self.processes = {}
        # A copy, because root's cache is closed to other users.
        self.lib = shutil.copytree(jars(version), self.folder / "lib")
        for twin in self.lib.glob("jaxb-runtime-*"):  # of jaxb-impl, which Hadoop's own class path puts first
            twin.unlink()
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
        self.jvm = f"{JVM} -Djdk.net.hosts.file={self.folder}/hosts"
        self.java_home = str(java_home(version))
        self.core = {"fs.defaultFS": "file:///", "hadoop.tmp.dir": f"{self.folder}/tmp"}
        self.yarn = {
            "yarn.resourcemanager.hostname": "localhost",
            "yarn.resourcemanager.recovery.enabled": "true",
            "yarn.resourcemanager.store.class": f"{SERVER}.resourcemanager.recovery.FileSystemRMStateStore",
            "yarn.resourcemanager.fs.state-store.uri": f"file://{self.folder}/store",
            "yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms": 1000,
            "yarn.resourcemanager.connect.retry-interval.ms": 500,
            "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 500,
            "yarn.resourcemanager.am.max-attempts": 1,
            "yarn.scheduler.minimum-allocation-mb": MINIMUM[0],
            "yarn.nodemanager.hostname": "localhost",
            "yarn.nodemanager.resource.memory-mb": OWN_SIZE[0],
            "yarn.nodemanager.resource.cpu-vcores": OWN_SIZE[1],
            "yarn.nodemanager.recovery.enabled": "true",
            "yarn.nodemanager.recovery.supervised": "true",
            "yarn.nodemanager.pmem-check-enabled": "false",
            "yarn.nodemanager.vmem-check-enabled": "false",
            "yarn.nodemanager.container-monitor.enabled": "false",
            "yarn.nodemanager.disk-health-checker.enable": "false",
            "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 100,
            "yarn.nodemanager.aux-services": "mapreduce_shuffle",
            "yarn.application.classpath": f"{self.lib}/*",
        }

    def conf(self, name, more=()):
        """Writes one daemon's configuration folder."""
        folder, jvm = self.folder / f"conf-{name}", self.jvm
        mapred = {
            "mapreduce.framework.name": "yarn",
            "mapreduce.application.classpath": f"{self.lib}/*",
            "mapreduce.am.max-attempts": 1,
            "mapreduce.task.io.sort.mb": 4,
            "mapreduce.job.reduce.slowstart.completedmaps": 1,
            "mapreduce.client.progressmonitor.pollinterval": 500,
            "mapreduce.client.completion.pollinterval": 500,
            "yarn.app.mapreduce.am.staging-dir": f"{self.folder}/staging",
            "yarn.app.mapreduce.am.resource.mb": CONTAINER_MB,
            "yarn.app.mapreduce.am.command-opts": jvm,
            "yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms": 300,
            **{f"mapreduce.{task}.memory.mb": CONTAINER_MB for task in ("map", "reduce")},
            **{f"mapreduce.{task}.java.opts": jvm for task in ("map", "reduce")},
        }
        queues = {f"yarn.scheduler.capacity.{key}": value for key, value in QUEUES.items()}
        write_site(folder / "core-site.xml", self.core)
        write_site(folder / "yarn-site.xml", self.yarn | dict(more))
        write_site(folder / "mapred-site.xml", mapred)
        write_site(folder / "capacity-scheduler.xml", queues)
        (folder / "fair-scheduler.xml").write_text(
            "<allocations><queueMaxAMShareDefault>-1</queueMaxAMShareDefault></allocations>"
        )
        (folder / "log4j.properties").write_text(LOG4J)
        return folder

    def java_command(self, conf, main, *arguments, lib=None):
        options = [*self.jvm.split(), f"-Dyarn.log.dir={self.folder}/logs", f"-Djava.io.tmpdir={self.folder}"]
        return [
            f"{self.java_home}/bin/java",
            *options,
            "-cp",
            f"{conf}:{lib or self.lib}/*",
            main,
            *arguments,
        ]

    def java(self, name, conf, main, *arguments, lib=None, **more):
        environment = {"PATH": "/usr/bin:/bin", "JAVA_HOME": self.java_home, "HADOOP_CONF_DIR": str(conf)}
        command = self.java_command(conf, main, *arguments, lib=lib)
        return self.spawn(name, command, env=environment | more, user=UID, group=UID, extra_groups=[])

    def own_cgroups(self, top):
        """The settings for LinuxContainerExecutor with v1's cpu hierarchy, where a container is held to its vcores."""
        executor, stem = (
            shutil.copy(Path(__file__).with_name("container-executor"), self.folder),
            "yarn.nodemanager",
        )
        os.chmod(executor, 0o755)
        (folder := kernel.directory("cpu", top)).mkdir()
        for path in (folder, *folder.iterdir()):
            os.chown(path, UID, UID)
        return {
            f"{stem}.container-executor.class": f"{SERVER}.nodemanager.LinuxContainerExecutor",
            f"{stem}.linux-container-executor.path": executor,
            f"{stem}.linux-container-executor.cgroups.hierarchy": top,
            f"{stem}.linux-container-executor.cgroups.strict-resource-usage": "true",
            f"{stem}.resource.cpu.enabled": "true",
        }

    def spawn(self, name, command, **options):
        with (self.folder / f"{name}.log").open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.processes[name] = self.net.call(
                subprocess.Popen, command, cwd=self.folder, start_new_session=True, **streams, **options
            )
        return self.processes[name]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def kill(self, name, sign=signal.SIGKILL):
        process = self.processes.pop(name)
        process.send_signal(sign)
        return process.wait(60)

    def until(self, check, timeout=START_SECONDS, wait=until):
        """Gives up at once if one of the daemons has ended."""

        def checked():
            if ended := [name for name, process in self.processes.items() if process.poll()]:
                raise RuntimeError(f"{ended} failed")
            return check()

        try:
            return wait(checked, timeout, every=0.4)
        except AssertionError as error:
            raise AssertionError(f"line {check.__code__.co_firstlineno}: {error}") from None

    def settles(self, check):
        """For a node's size, which has to last through several of the bridge's polls."""
        return self.until(check, wait=partial(settles, seconds=3))

    def start_resourcemanager(self, name="rm", more=()):
        self.java(name, self.conf(name, more), f"{SERVER}.resourcemanager.ResourceManager")

    def node_conf(self, number, more=()):
        home = f"{self.folder}/nm{number}"
        own = {
            "yarn.nodemanager.address": f"${{yarn.nodemanager.hostname}}:{9000 + number}",
            "yarn.nodemanager.webapp.address": f"${{yarn.nodemanager.hostname}}:{9100 + number}",
            "yarn.nodemanager.webapp.https.address": f"${{yarn.nodemanager.hostname}}:{9200 + number}",
            "yarn.nodemanager.localizer.address": f"localhost:{9300 + number}",
            "yarn.nodemanager.local-dirs": f"{home}/local",
            "yarn.nodemanager.log-dirs": f"{home}/logs",
            "yarn.nodemanager.recovery.dir": f"{home}/recovery",
        }
        return self.conf(f"nm{number}", own | dict(more))

    def start_nodemanager(self, number):
        """From the folder that `node_conf` wrote."""
        self.java(f"nm{number}", self.folder / f"conf-nm{number}", f"{SERVER}.nodemanager.NodeManager")

    def rest(self, path, method="GET", body=None):
        def ask():
            connection = http.client.HTTPConnection("127.0.0.1", 8088, timeout=60 * SLOWNESS)
            headers = {"Accept": "application/json", "Content-Type": "application/json"}
            try:
                url = f"/ws/v1/cluster{path}?user.name={USER}"
                connection.request(method, url, body and json.dumps(body), headers)
                response = connection.getresponse()
                text = response.read()
            finally:
                connection.close()
            assert response.status < 300, text
            return text and json.loads(text)

        return self.net.call(ask)

    def node(self, number=1):
        return self.rest(f"/nodes/localhost:{9000 + number}")["node"]

    def size(self, number=1):
        total = self.node(number)["totalResource"]
        return total["memory"], total["vCores"]

    def submit(self, command, environment=(), attempts=1):
        """An application whose only container runs a shell command."""
        name = self.rest("/apps/new-application", "POST")["application-id"]
        variables = [{"key": key, "value": value} for key, value in dict(environment).items()]
        container = {"commands": {"command": command}, "environment": {"entry": variables}}
        body = {"application-id": name, "application-name": "shell", "am-container-spec": container}
        body["resource"] = {"memory": CONTAINER_MB, "vCores": 1}
        body["max-app-attempts"] = attempts
        self.until(
            lambda: self.rest("/apps", "POST", body) is not None
        )  # refused while no node is that large
        return name

    def attempt(self, application):
        """The application's only attempt, once that has a container."""
        attempts = (self.rest(f"/apps/{application}/appattempts")["appAttempts"] or {}).get("appAttempt", [])
        assert len(attempts) == 1 and attempts[0].get("containerId")
        return attempts[0]

    def _inhabitants(self):
        """Every process in the namespace descends from one that was started here."""
        ours, found = os.readlink(f"/proc/self/fd/{self._namespace}"), []
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(OSError):
                if pid != self.net.pid and os.readlink(f"/proc/{pid}/ns/net") == ours:
                    found.append(pid)
        return found

    def close(self):
        """Returns what the logs say of trouble."""

        def emptied():
            for pid in (pids := self._inhabitants()):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not pids

        until(emptied, 60)
        for process in self.processes.values():
            process.wait()
        self.net.close()
        os.close(self._namespace)
        report = []
        for file in (*sorted(self.folder.glob("*.log")), *sorted(self.folder.glob("nm*/logs/*/*/std*"))):
            lines = file.read_text(errors="replace").splitlines()
            wanted = [line for line in lines if "INFO" not in line and re.search(TROUBLE, line)]
            wanted = lines if file.name.startswith("bridge") else wanted
            report += [f"--- {file.relative_to(self.folder)}", *(line[:300] for line in wanted[-40:])]
        shutil.rmtree(self.folder)
        return "\n".join(report)
