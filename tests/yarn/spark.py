"""A Spark application on the test cluster, with its driver in the ApplicationMaster and stock executors."""

import os
import re
import shutil

from tests.yarn.cluster import SLOWNESS, UID
from tests.yarn.jars import spark_jars

EXECUTOR_MB = 2048  # 1,408, rounded up by a scheduler with the stock minimum
STOCK = {
    "yarn.scheduler.minimum-allocation-mb": 1024,
    "yarn.resourcemanager.am.max-attempts": 2,
    "yarn.nodemanager.resource.memory-mb": EXECUTOR_MB,
    "yarn.nodemanager.aux-services": "",
}


class Spark:
    def __init__(self, cluster, executors=2, tasks=12, rounds=0, paced=True, more=()):
        self.cluster, self.tasks, lib = cluster, tasks, cluster.folder / "spark"
        name = f"sums{len(list(cluster.folder.glob('sums*/')))}"
        self.folder = cluster.folder / name
        if not lib.exists():
            shutil.copytree(spark_jars(), lib)
        (self.folder / "began").mkdir(parents=True)
        for folder in (self.folder, self.folder / "began"):
            os.chown(folder, UID, UID)
        if not paced:
            self.tell("finish")
        jvm = re.sub(r"-Xmx\w+ ", "", cluster.jvm)
        settings = {
            "yarn.jars": f"local:{lib}/*",
            "yarn.stagingDir": f"file://{cluster.folder}/staging",
            "yarn.populateHadoopClasspath": "false",
            "yarn.submit.waitAppCompletion": "false",
            "yarn.max.executor.failures": 1,  # so the first that counts fails the application
            "yarn.scheduler.heartbeat.interval-ms": 1000,
            "yarn.am.waitTime": f"{100 * SLOWNESS}s",
            "network.timeout": f"{120 * SLOWNESS}s",
            "ui.enabled": "false",
            "driver.memory": "512m",
            "driver.extraJavaOptions": jvm,
            "executor.extraJavaOptions": jvm,
            "executor.instances": executors,
            **{f"{whose}.SPARK_LOCAL_IP": "127.0.0.1" for whose in ("yarn.appMasterEnv", "executorEnv")},
        } | dict(more)
        arguments = [f"--conf=spark.{key}={value}" for key, value in settings.items()]
        arguments += ["--master=yarn", "--deploy-mode=cluster", f"--name={name}", "--class=Sums"]
        arguments += [f"local:{lib}/sums.jar", str(self.folder), str(tasks), str(rounds)]
        client = cluster.java(
            name, cluster.conf("spark"), "org.apache.spark.deploy.SparkSubmit", *arguments, lib=lib
        )
        assert client.wait(120 * SLOWNESS) == 0, cluster.log(name)[-3000:]
        self.id = re.search(r"application_\d+_\d+", cluster.log(name))[0]

    def tell(self, order, on=True):
        (self.folder / order).touch() if on else (self.folder / order).unlink()

    def report(self):
        return self.cluster.rest(f"/apps/{self.id}")["app"]

    def preempted(self):
        """How many of its executors, and of its masters."""
        report = self.report()
        return report["numNonAMContainerPreempted"], report["numAMContainerPreempted"]

    def working(self, host):
        """The host's jobs that are executors with a task, oldest first."""
        if (report := self.report())["finalStatus"] != "UNDEFINED":
            raise RuntimeError(f"the application has ended: {report['diagnostics']}")
        began = os.listdir(self.folder / "began")
        return [job["job"] for name, job in sorted(host.jobs().items()) if name in began]

    def finish(self):
        """Returns the seconds from its submission to its end, which has to be flawless."""
        self.tell("finish")
        report = self.cluster.until(lambda: (found := self.report())["finishedTime"] and found, 900)
        assert report["finalStatus"] == "SUCCEEDED", report["diagnostics"]
        sums = [sum(number**2 for number in range(rest, self.tasks, 3)) for rest in range(3)]
        assert (self.folder / "out").read_text() == str(sums)
        return report["elapsedTime"] / 1000
