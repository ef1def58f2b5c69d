"""Puts scenarios to Hadoop and to Treadle, and compares the answers."""

import csv
import json
import random
from collections import Counter

from click.testing import CliRunner

from tests.oracle import capacity_families, fair_families, hadoop, scenarios
from treadle.cli.group import treadle
from treadle.model.errors import InputError

FAMILIES = scenarios.FAMILIES | capacity_families.FAMILIES | fair_families.FAMILIES
TABLES = ("queues", "containers", "jobs")
GRAVE = ("rejected", "no-nodes", "never-starts", "large-master", "large-task", "masters-fill", "few-admitted")


def save(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="latin-1")
    return folder


def generate(root, family, seed, scale=1):
    return save(root / f"{family}-{seed}", FAMILIES[family](random.Random(f"{family} {seed}"), scale))


def scheduler_files(data):
    return sorted((data / "configs").glob("*-scheduler/*"))


def borrow(root, paths, seeds, *, remember=False):
    """Scenarios with other people's scheduler files, and jobs for the leaf queues that Hadoop finds in them."""
    empty = {"jobs.json": "", "nodes.json": ""}
    probes = [save(root / f"{path.parent.name}-{path.name}", scenarios.borrowed_files(path) | empty) for path in paths]
    hadoop.ask(probes, remember=remember)
    folders = []
    for path, probe in zip(paths, probes, strict=True):
        table = probe / "hadoop" / "queues.csv"
        queues = [row["queue"] for row in read_table(table)] if table.exists() else ["root.default"]
        leaves = [queue for queue in queues if not any(other.startswith(queue + ".") for other in queues)]
        for seed in seeds:
            work = scenarios.plain_workload(random.Random(f"{path.name} {seed}"), "borrowed", leaves, 1)
            folders.append(save(root / f"{probe.name}-{seed}", scenarios.borrowed_files(path) | work))
    return folders


def replay_arguments(folder):
    """Those of the `treadle` command that answers a scenario into its subfolder `ours`."""
    arguments = ["replay", folder / "jobs.json", "--nodes", folder / "nodes.json", "--conf", folder, "--mode", "yarn"]
    if (folder / "groups.txt").exists():
        arguments += ["--groups", folder / "groups.txt"]
    return [*map(str, arguments), "--out", str(folder / "ours")]


def disagreement(folder):
    """Replays a scenario that Hadoop has answered, and says how the two differ; nothing if they are identical."""
    theirs = folder / "hadoop"
    if (theirs / "fault.txt").exists():
        return "the oracle failed: " + (theirs / "fault.txt").read_text().splitlines()[0]
    refusal = theirs / "refusal.txt"
    try:
        result = CliRunner().invoke(treadle, replay_arguments(folder), catch_exceptions=False)
    except InputError as error:
        return "" if refusal.exists() else f"only Treadle refuses: {error}"
    assert not result.exit_code, result.output
    return f"only Hadoop refuses: {refusal.read_text().strip()}" if refusal.exists() else first_difference(folder)


def unforeseen(folder):
    """The leaves in which Hadoop left a job stuck or rejected, and of which `treadle check` gives no grave warning."""
    if not (folder / "hadoop" / "jobs.csv").exists():
        return set()
    jobs = map(json.loads, (folder / "jobs.json").read_text().splitlines())
    named = {job["job.id"]: job["job.queue.name"] for job in jobs}
    rows = read_table(folder / "hadoop" / "jobs.csv")
    troubled = {row["queue"] or named[row["job_id"]] for row in rows if row["state"] in ("stuck", "rejected")}
    result = CliRunner().invoke(treadle, ["check", str(folder), "--nodes", str(folder / "nodes.json"), "--json"])
    warned = {queue for trap in json.loads(result.stdout)["traps"] if trap["kind"] in GRAVE for queue in trap["queues"]}
    return troubled - warned - {"root"}


def read_table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def first_difference(folder):
    """Row order, `message` and the columns that only Treadle writes are ignored."""
    for table in TABLES:
        sides = [read_table(folder / side / f"{table}.csv") for side in ("hadoop", "ours")]
        header = (folder / "hadoop" / f"{table}.csv").read_text().partition("\n")[0]
        columns = [name for name in header.split(",") if name != "message"]
        theirs, ours = (Counter(",".join(row[name] for name in columns) for row in rows) for rows in sides)
        if theirs != ours:
            return f"{table}: Hadoop {next(iter(theirs - ours), None)}; Treadle {next(iter(ours - theirs), None)}"
    return ""
