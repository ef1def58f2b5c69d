"""Builds the oracle and asks it. It needs Java 17 and Maven, which fetches Hadoop's jars the first time."""

import hashlib
import os
import re
import shutil
import subprocess
from collections import defaultdict
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

SOURCES = Path(__file__).with_name("java")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "treadle-oracle"
FOR_SHORT_RUNS = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
FOR_LONG_RUNS = ("-XX:+UseParallelGC",)
MOST_IN_ONE_PROCESS = 40  # each leaves some of Hadoop's timers behind


def available():
    return all(map(shutil.which, ("java", "javac", "mvn")))


def digest(paths):
    contents = [(path.name, path.read_bytes()) for path in sorted(paths)]
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:20]


def fetch_jars(pom, folder):
    """All that the pom depends on. The folder's parent is used for scratch."""
    with FileLock(CACHE / "maven.lock"):  # two Mavens at once can damage their shared repository
        maven = ["mvn", "-B", "-q", "-f", shutil.copy(pom, folder.parent)]
        subprocess.run([*maven, "dependency:copy-dependencies", f"-DoutputDirectory={folder}"], check=True)


@cache
def built():
    """The folders of the oracle's classes and of Hadoop's jars."""
    jars, classes = CACHE / f"jars-{digest([SOURCES / 'pom.xml'])}", CACHE / f"classes-{digest(SOURCES.iterdir())}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "lock"), TemporaryDirectory(dir=CACHE) as scratch:
        if not jars.exists():
            fetch_jars(SOURCES / "pom.xml", Path(scratch, "x"))
            Path(scratch, "x").rename(jars)
        if not classes.exists():
            fresh = Path(scratch, "classes")
            compiler = ["javac", "-nowarn", "-proc:none", "-cp", f"{jars}/*", "-d", fresh]
            subprocess.run([*compiler, *SOURCES.glob("*.java")], check=True)
            steadied = [*jars.glob("hadoop-yarn-server-resourcemanager-*"), *jars.glob("hadoop-yarn-common-*")]
            subprocess.run(["java", "-cp", f"{fresh}:{jars}/*", "Steady", fresh, *steadied], check=True)
            fresh.rename(classes)
    return classes, jars


def command(folders, scratch, flags=FOR_SHORT_RUNS):
    """The command line that answers each scenario into its subfolder `hadoop`."""
    classes, jars = built()
    pairs = [path for folder in folders for path in (folder, folder / "hadoop")]
    return ["java", *flags, f"-Djava.io.tmpdir={scratch}", "-cp", f"{classes}:{jars}/*", "Oracle", *pairs]


def ask(folders, *, remember=False):
    """Answers each scenario. With `remember`, one that has been answered before is not run again."""
    alike = defaultdict(list)
    for folder in folders:
        shutil.rmtree(folder / "hadoop", ignore_errors=True)
        if remember and _kept(folder).exists():
            shutil.copytree(_kept(folder), folder / "hadoop")
        else:
            alike[_resource_types(folder)].append(folder)
    for group in alike.values():
        for start in range(0, len(group), MOST_IN_ONE_PROCESS):
            batch = group[start : start + MOST_IN_ONE_PROCESS]
            with TemporaryDirectory() as scratch:
                subprocess.run(["nice", *command(batch, scratch)], check=True)
            for folder in batch if remember else ():
                shutil.copytree(folder / "hadoop", _kept(folder), dirs_exist_ok=True)


def _kept(folder):
    return CACHE / f"answers-{built()[0].name}" / digest(path for path in folder.iterdir() if path.is_file())


def _resource_types(folder):
    texts = [path.read_text(encoding="latin-1") for path in sorted(folder.glob("*.xml"))]
    return tuple(re.findall(r"yarn\.resource-types\s*</name>\s*<value>([^<]*)", "".join(texts)))
