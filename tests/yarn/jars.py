"""Java, Hadoop's and Spark's jars, and the test jobs. They are fetched once and then cached."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from tests.lab.cache import cached
from tests.lab.guests import current

POM, SQUARES, SUMS = (Path(__file__).with_name(name) for name in ("pom.xml", "Squares.java", "Sums.java"))
COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
HADOOP, SPARK = "3.5.0", "pyspark==4.3.0"
# Half of Spark's size, and no part of a job that uses only its core.
_UNUSED = (
    r"rocksdb|hive|kubernetes|mesos|breeze|spire|arrow|orc-|parquet|derby|datanucleus|scala-compiler|mllib"
)
_IN_GUEST = Path(__file__).parents[2] / ".lab"


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command[0]} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"


def _compile(source, target, java):
    lib, classes = target / "lib", target / "classes"
    _run(java / "bin/javac", "-proc:none", "-cp", f"{lib}/*", "-d", classes, source)
    _run("jar", "--create", "--file", lib / f"{source.stem.lower()}.jar", "-C", classes, ".")


def _build_hadoop(version, target):
    shutil.copy(POM, target)
    options = ("--batch-mode", "--quiet", "-DincludeScope=runtime", f"-DoutputDirectory={target}/lib")
    environment = {"MAVEN_OPTS": "-XX:TieredStopAtLevel=1", **os.environ}
    _run("mvn", *options, f"-Dhadoop.version={version}", COPY, cwd=target, env=environment)
    _compile(SQUARES, target, java_home(version))


def _build_spark(target):
    _run(
        sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", target / "pip", SPARK
    )
    (target / "pip/pyspark/jars").rename(target / "lib")
    shutil.rmtree(target / "pip")
    for jar in (target / "lib").iterdir():
        if re.search(_UNUSED, jar.name):
            jar.unlink()
    _compile(SUMS, target, java_home())


def java_home(hadoop=HADOOP):
    if hadoop != HADOOP:  # the older ones need a security API that Java 23 has dropped
        return Path("/usr/lib/jvm/default-java")
    return _IN_GUEST / "java" if current() else Path(shutil.which("java")).resolve().parents[1]


def jars(version=HADOOP):
    if current():
        return _IN_GUEST / "hadoop"
    return (
        cached("hadoop", (version, POM.read_bytes(), SQUARES.read_bytes()), partial(_build_hadoop, version))
        / "lib"
    )


def spark_jars():
    return (
        _IN_GUEST / "spark"
        if current()
        else cached("spark", (SPARK, SUMS.read_bytes()), _build_spark) / "lib"
    )


def java_folders():
    """What a guest needs of this machine's."""
    return {"java": java_home(), "hadoop": jars(), "spark": spark_jars()}
