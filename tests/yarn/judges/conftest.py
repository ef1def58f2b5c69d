import shutil

import pytest
from lxml import etree
from lxml.builder import E

from tests.yarn.hadoop import OPENED, QUICK_START, hadoop_jars, hdfs_in

LOG_TO_STDERR = """\
log4j.rootLogger = INFO, stderr
log4j.appender.stderr = org.apache.log4j.ConsoleAppender
log4j.appender.stderr.target = System.err
log4j.appender.stderr.layout = org.apache.log4j.SimpleLayout
"""


@pytest.fixture(scope="package")
def hdfs(jdk, tmp_path_factory):
    with hdfs_in(tmp_path_factory.mktemp("hdfs")) as url:
        yield url


@pytest.fixture
def site(yarn, hdfs, tmp_path):
    """`site(settings)` is a folder of configuration for a client and its containers: Treadle's, HDFS and these."""

    def configure(settings, *jars):
        path = map(str, ("$HADOOP_CONF_DIR", *jars, hadoop_jars()))
        usual = {"fs.defaultFS": hdfs, "dfs.replication": 1, "yarn.application.classpath": ",".join(path)}
        tree = etree.parse(conf / "yarn-site.xml")
        for name, value in (usual | settings).items():
            tree.getroot().append(E.property(E.name(name), E.value(str(value))))
        for file in ("core", "yarn", "mapred", "tez"):  # each program reads a different few
            tree.write(conf / f"{file}-site.xml")
        return conf

    conf = shutil.copytree(yarn.conf, tmp_path / "conf")
    (conf / "log4j.properties").write_text(LOG_TO_STDERR)
    yarn.enable(f"--env=HADOOP_CONF_DIR={conf}", f"--env=JAVA_TOOL_OPTIONS={QUICK_START} {OPENED}")
    yield configure
    yarn.enable("--env=HADOOP_CONF_DIR=", "--env=JAVA_TOOL_OPTIONS=")
