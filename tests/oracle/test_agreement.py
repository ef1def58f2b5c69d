"""YARN mode against fresh runs of Hadoop's own schedulers. benchmarks/agreement.py runs many more seeds."""

import shutil

import pytest

from tests.oracle import harness

pytestmark = pytest.mark.timeout(1800)  # the first test waits for Maven, and for all of Hadoop's answers

SEEDS = (1, 2, 3)
# Each of these reaches a rule that the first seeds do not.
RARE = [("fair-everything", 42), ("capacity-limits", 34), ("capacity-starvation", 38)]
CASES = [(family, seed) for family in harness.FAMILIES for seed in SEEDS] + RARE


@pytest.fixture(scope="module")
def answered(oracle, tmp_path_factory):
    root = tmp_path_factory.mktemp("families")
    folders = {case: harness.generate(root, *case) for case in CASES}
    oracle.ask(folders.values())
    return folders


@pytest.mark.parametrize(("family", "seed"), CASES)
def test_family(answered, family, seed):
    assert harness.disagreement(answered[family, seed]) == ""


@pytest.fixture(scope="module")
def borrowed(oracle, data, tmp_path_factory):
    folders = harness.borrow(tmp_path_factory.mktemp("borrowed"), harness.scheduler_files(data), [1])
    oracle.ask(folders)
    assert any((folder / "hadoop" / "containers.csv").exists() for folder in folders)
    return folders


def test_other_peoples_scheduler_files(borrowed):
    assert {folder.name: text for folder in borrowed if (text := harness.disagreement(folder))} == {}


def test_check_warns_of_each_queue_in_which_hadoop_leaves_jobs_unfinished(borrowed):
    assert {folder.name: queues for folder in borrowed if (queues := harness.unforeseen(folder))} == {}


def test_a_process_of_its_own_gives_the_same_answer(oracle, answered, tmp_path):
    shared = answered["fair-starvation", SEEDS[-1]]
    alone = shutil.copytree(shared, tmp_path / "alone")
    oracle.ask([alone])
    for table in harness.TABLES:
        assert (alone / "hadoop" / f"{table}.csv").read_text() == (shared / "hadoop" / f"{table}.csv").read_text()


def test_a_heartbeat_that_is_one_millisecond_longer_is_noticed(answered, tmp_path):
    folder = shutil.copytree(answered["fair", 1], tmp_path / "changed")
    site = folder / "yarn-site.xml"
    beat = "<property><name>yarn.sls.am.heartbeat.interval.ms</name><value>1001</value></property>"
    site.write_text(site.read_text().replace("<configuration>", f"<configuration>{beat}"))
    assert harness.disagreement(folder).startswith("containers: ")
