"""YARN's applications as their makers publish them. Each is fetched on first use, and kept in the cache."""

import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from lxml.builder import E
from lxml.etree import tostring

from tests.yarn.hadoop import QUICK_START, fetched, maven_jars


@cache
def from_maven(*artifacts, without=("org.apache.hadoop",)):
    """The folder of each GROUP:NAME:VERSION's jar, and of all that it needs but for the groups in `without`."""

    def dependency(artifact):
        group, name, version, *classifier = artifact.split(":")
        left_out = E.exclusions(*(E.exclusion(E.groupId(each), E.artifactId("*")) for each in without))
        names = E.groupId(group), E.artifactId(name), E.version(version), *map(E.classifier, classifier)
        return E.dependency(*names, left_out)

    own = E.modelVersion("4.0.0"), E.groupId("treadle"), E.artifactId("judge"), E.version("1")
    with TemporaryDirectory() as scratch:
        pom = Path(scratch, "pom.xml")
        pom.write_bytes(tostring(E.project(*own, E.dependencies(*map(dependency, artifacts)))))
        return maven_jars(pom)


@cache
def from_pypi(*requirements):
    """A folder for PYTHONPATH, so that their pins do not meet Treadle's."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *requirements, "--target"]
    return fetched(f"pypi-{requirements[0]}", lambda folder: subprocess.run([*pip, folder], check=True))


def distributed_shell():
    shell = "org.apache.hadoop:hadoop-yarn-applications-distributedshell:3.4.2"
    return from_maven(shell, "commons-cli:commons-cli:1.9.0", without=("*",))


def history_server():
    return from_maven("org.apache.hadoop:hadoop-mapreduce-client-hs:3.4.1", without=("*",))


def tez():
    hadoops_own = "org.apache.hadoop", "commons-cli", "org.slf4j"
    parts = ("examples", "dag", "mapreduce", "runtime-library", "runtime-internals")
    return from_maven(*(f"org.apache.tez:tez-{part}:0.10.4" for part in parts), without=hadoops_own)


def tez_settings():
    """For a Tez that lies on every node, and that fetches through the shuffle even from its own."""
    return {
        "tez.ignore.lib.uris": "true",
        "tez.use.cluster.hadoop-libs": "true",
        "tez.cluster.additional.classpath.prefix": f"{tez()}/*",
        "tez.runtime.optimize.local.fetch": "false",
        "tez.runtime.io.sort.mb": 32,
        "tez.am.resource.memory.mb": 1024,
        **{f"tez.{whose}.launch.cluster-default.cmd-opts": "-server" for whose in ("am", "task")},
        **{f"tez.{whose}.launch.cmd-opts": QUICK_START for whose in ("am", "task")},
    }


def hive():
    unneeded = "org.apache.hadoop", "org.apache.tez", "org.pentaho", "org.apache.hbase"
    return from_maven("org.apache.hive:hive-exec:3.1.3", "org.apache.hive:hive-metastore:3.1.3", without=unneeded)


def java_8():
    """Its home. Hive 3 runs on no later one."""
    create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge", "openjdk=8", "--prefix"]
    return fetched("openjdk-8", lambda folder: subprocess.run([*create, folder], check=True))


def flink():
    return from_pypi("apache-flink-libraries==1.20.1") / "pyflink"


def skein():
    return from_pypi("skein==0.8.2", "protobuf<3.21", "setuptools<81")


def jars_in(folder, pattern="*"):
    """As a class path."""
    return ":".join(map(str, sorted(folder.glob(f"{pattern}.jar"))))
