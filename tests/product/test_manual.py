"""The README and the guides, followed on a real cluster of three nodes with fake devices.

The reader's own programs and files have stand-ins. A line is run unless it is in NOT_HERE, and is parsed in any case.
"""

import re
import shlex
import shutil
import subprocess
import sys
from itertools import starmap
from pathlib import Path

import pytest

from tests.live.rig import PATIENCE_S, Cluster
from tests.product.manual import PAGES, ROOT, blocks, mentions, misuses, simple_commands, typed
from treadle.config.load import load_settings

NOT_HERE = {
    r"\btreadle (manager|agent|login|backup|restore|down)\b": "sets up or stops a machine, as tests/live does",
    r"\btreadle (web|demo)\b": "runs until it is interrupted, as in tests/web",
    r"\btreadle (yarn|collect)\b|://|dask|TREADLE_MANAGER": "needs Hadoop, Dask or another host",
    r"--cdi": "needs the device",
    r"--image": "needs a registry",
    r"--pty": "needs a terminal",
}
HARMLESS = {"treadle", "cat", "echo", "head", "ln", "ls", "mkdir"}  # a line with any other program is not run
NODE = """
isolation = "none"
rack = "/rack-{name}"
[[node.devices.listed]]
kind = "gpu"
count = 8
memory = "80G"
[[node.devices.listed]]
kind = "nec.com/ve"
count = 2
"""
STARVED = ROOT / "examples/starved"
QUEUES = {"default": 10, "etl": 30, "batch": 30, "adhoc": 30}  # percentages

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def cluster():
    with Cluster("[manager]\nallow_root = true\n[scheduler]\ncreate_queues = true\ngrace = '1s'") as made:
        made.start()
        for name in ("h1", "h2", "h3"):
            made.add_node(name, NODE.format(name=name), resources="512G, 64 cpus", wait=False)
        for name in made.nodes:
            made.await_node(name)
        made.client.wait(made.submit("true"))
        made.head.treadle("convert", STARVED, "--out", ".")
        yield made


def runs_here(text):
    return not any(re.search(pattern, text) for pattern in NOT_HERE)


def within_folder(text):
    return re.sub(r"""(?<=[ ='"])/(?!dev/null)(?=\w+/)""", "./", text)


def fair_file():
    return "<allocations>" + "".join(f'<queue name="{queue}"/>' for queue in QUEUES) + "</allocations>"


def capacity_file():
    values = {"queues": ",".join(QUEUES)} | {f"{queue}.capacity": percent for queue, percent in QUEUES.items()}
    each = "<property><name>yarn.scheduler.capacity.root.{}</name><value>{}</value></property>"
    return "<configuration>" + "".join(starmap(each.format, values.items())) + "</configuration>"


class Reader:
    """Follows one page, in a folder of their own."""

    def __init__(self, cluster, folder, page):
        self.cluster, self.folder = cluster, folder
        self.env = cluster.head.env | {"PATH": f"{folder}/bin:{Path(sys.executable).parent}:{cluster.head.env['PATH']}"}
        self.env["HOME"] = str(folder)
        (folder / "etc/cdi").mkdir(parents=True)
        shutil.copytree(ROOT / "examples", folder / "examples")
        shutil.copytree(cluster.work, folder, dirs_exist_ok=True)
        self.write("bin/treadle", f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m treadle "$@"\n')
        self.write("trace.json", (folder / "jobs.json").read_text())
        self.write("treadle.toml", "".join(text for _, text in blocks(page, "toml")[:1]))
        self.write("settings.txt", "--lr 0.1\n--lr 0.01\n")
        self.write("fair-scheduler.xml", fair_file())
        self.write("capacity-scheduler.xml", capacity_file())
        scheduler = "fair-scheduler.xml" if page.stem == "fair" else "capacity-scheduler.xml"
        self.write(f"etc/hadoop/conf/{scheduler}", (folder / scheduler).read_text())
        scripts = re.findall(r"(?<![\w/])(?:\./[\w-]+(?![\w/])|[\w-]+\.(?:py|sh))\b", page.read_text(encoding="utf-8"))
        for name in ("bin/nvidia-smi", "bin/torchrun", *scripts):
            self.write(name, "#!/bin/sh\n")  # Python takes this for a comment

    def write(self, name, text):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    def type(self, line):
        line = within_folder(line)
        commands = "logs|show|tasks|why|wait|kill|retry|resubmit|hold|release|change|exec"
        if job := re.search(rf"treadle ({commands})( -f)? (\d+)\b(?! +[^-# ])", line):
            line = f"{line[: job.start(3)]}{self.job_for(job[1])}{line[job.end(3) :]}"
        programs = {words[0] for words in simple_commands(line)}
        if programs <= HARMLESS and runs_here(line):
            self.run("bash", "-eo", "pipefail", "-c", line)

    def job_for(self, command):
        """Stands in for the job that the page speaks of."""
        if command in ("logs", "tasks", "wait", "retry"):
            return self.cluster.client.wait(self.cluster.submit("false" if command == "retry" else "true")).id
        return self.cluster.submit("sleep 60", hold=command != "exec").id

    def run(self, *command):
        done = subprocess.run(
            command, cwd=self.folder, env=self.env, input="", capture_output=True, text=True, timeout=PATIENCE_S
        )
        assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"


@each_page
def test_its_commands_run(cluster, tmp_path, page):
    reader = Reader(cluster, tmp_path, page)
    try:
        for block in blocks(page, "sh", "console"):
            for line in typed(*block):
                reader.type(line)
        if program := "\n".join(within_folder(text) for _, text in blocks(page, "python") if runs_here(text)):
            reader.run(sys.executable, "-c", program)
    finally:
        for job in cluster.client.jobs(states=["running", "waiting"]):
            cluster.client.kill(job)


@each_page
def test_every_command_and_option_that_it_names_exists(page):
    lines = [*mentions(page), *(line for block in blocks(page, "sh", "console") for line in typed(*block))]
    assert not [misuse for line in lines for misuse in misuses(line)]


@each_page
def test_its_settings_load(tmp_path, page):
    for _, text in blocks(page, "toml"):
        if not text.startswith("[project"):  # a plugin's pyproject.toml
            (tmp_path / "treadle.toml").write_text(text)
            assert not load_settings([tmp_path]).warnings


@each_page
def test_its_links_lead_somewhere(page):
    def leads_somewhere(file, anchor):
        target = page.parent / file if file else page
        if not (anchor and target.exists()):
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
        return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    links = re.findall(r"\]\((?!\w+://)([^)#\s]*)(?:#([^)\s]*))?\)", page.read_text(encoding="utf-8"))
    assert not [link for link in links if not leads_somewhere(*link)]
