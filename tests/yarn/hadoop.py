"""Hadoop's and Spark's own clients. They need Java 17 and Maven, which fetches Hadoop's jars the first time."""

import os
import subprocess
import sys
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from tests.live.rig import free_port
from tests.oracle.hadoop import CACHE, FOR_SHORT_RUNS, digest, fetch_jars

SOURCES = Path(__file__).with_name("java")
QUICK_START = " ".join(FOR_SHORT_RUNS)
OPENED = "--add-opens=java.base/java.lang=ALL-UNNAMED"


def fetched(name, fetch):
    """A folder in the cache. The first time, `fetch(folder)` fills it, and may use its parent for scratch."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f"{name}.lock"), TemporaryDirectory(dir=CACHE) as scratch:
        if not (CACHE / name).exists():
            fetch(Path(scratch, "fetched"))
            Path(scratch, "fetched").rename(CACHE / name)
    return CACHE / name


def maven_jars(pom):
    """The folder of all the jars that a pom depends on."""
    return fetched(f"jars-{digest([pom])}", partial(fetch_jars, pom))


@cache
def hadoop_jars():
    """As a class path."""
    return f"{maven_jars(SOURCES / 'pom.xml')}/*"


def compiled(sources, against, release=17):
    """A jar of these Java files."""

    def build(folder):
        folder.mkdir()
        classes = folder.with_name("classes")
        compiler = ["javac", "-nowarn", "-proc:none", f"--release={release}", "-cp", against, "-d", classes]
        subprocess.run([*compiler, *sources], check=True)
        subprocess.run(["jar", "cf", folder / "ours.jar", "-C", classes, "."], check=True)

    return fetched(f"classes-{digest(sources)}", build) / "ours.jar"


@cache
def classpath():
    """The tests' own classes, and Hadoop's."""
    return f"{compiled([*SOURCES.glob('*.java')], hadoop_jars())}:{hadoop_jars()}"


def java(conf, main, *words, flags=FOR_SHORT_RUNS, jars=()):
    """A command. `jars` come before Hadoop's on its class path."""
    path = ":".join(map(str, (conf, *jars, classpath())))
    return ["java", *flags, OPENED, "-Dfile.encoding=UTF-8", "-cp", path, main, *map(str, words)]


def output_of(command, **options):
    """All that it prints. It must succeed."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, done.stdout[-10_000:]
    return done.stdout


@contextmanager
def hdfs_in(folder):
    """Runs a NameNode and a DataNode, and yields their URL."""
    url = f"hdfs://127.0.0.1:{free_port()}"
    for pages in ("hdfs", "datanode", "static"):  # HDFS wants these on its classpath, and Maven's jars lack them
        (folder / "webapps" / pages).mkdir(parents=True)
    with Jvm(java(folder, "Hdfs", folder / "hdfs", url), folder / "hdfs.log") as servers:
        while servers.line() != "ready":
            pass
        yield url


def spark_home():
    return Path(os.environ.get("SPARK_HOME") or find_spec("pyspark").submodule_search_locations[0])


def spark_submit(conf, script, *options, **settings):
    """The command and its environment. A setting's name has _ for each dot."""
    home = spark_home()
    env = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable, "JAVA_TOOL_OPTIONS": QUICK_START}
    usual = {"yarn.jars": f"local:{home}/jars/*", "yarn.stagingDir": f"file://{conf.parent}", "executor.memory": "512m"}
    usual |= {f"{whose}.{name}": value for whose in ("yarn.appMasterEnv", "executorEnv") for name, value in env.items()}
    settings = usual | {name.replace("_", "."): value for name, value in settings.items()}
    words = [word for name, value in settings.items() for word in ("--conf", f"spark.{name}={value}")]
    command = [home / "bin/spark-submit", "--master", "yarn", *words, *options, script]
    return list(map(str, command)), os.environ | env | {"HADOOP_CONF_DIR": str(conf), "SPARK_HOME": str(home)}


class Jvm(AbstractContextManager):
    """One that obeys lines of input, and ends with them."""

    def __init__(self, command, log):
        with log.open("a") as errors:
            self.process = subprocess.Popen(command, stdin=-1, stdout=-1, stderr=errors, text=True, bufsize=1)

    def __call__(self, *words):
        print(*words, sep="\t", file=self.process.stdin)
        return self.line()

    def line(self):
        line = self.process.stdout.readline()
        assert line, "the JVM has ended"
        return line.removesuffix("\n")

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()


class Commands(Jvm):
    def __call__(self, *words, code=0):
        """What `yarn` prints for these words."""
        lines = [super().__call__(*words)]
        while not lines[-1].startswith("exit "):
            lines.append(self.line())
        assert lines.pop() == f"exit {code}", "\n".join(lines)
        return "\n".join(lines)
