"""How many real scripts our sbatch accepts, of those whose options Slurm's accepts, and whether it reads them alike.

    sudo python benchmarks/slurm_scripts.py FOLDER [MOST]

FOLDER holds scripts at any depth, such as the public hariharan-devarajan/jobspec-database. None is ever run. Slurm gets
each with --test-only, on a cluster of its own, and an error about that site's partitions, accounts or sizes counts as
accepted. Treadle makes the whole submission, for a made-up site with every partition, attribute and device.
"""

import os
import random
import re
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.slurm.real import RealSlurm
from treadle.model.errors import TreadleError
from treadle.model.nodes import Booking
from treadle.model.partitions import PartitionSettings
from treadle.model.resources import Resources
from treadle.model.syntax.expression import parse_expression
from treadle.protocol.client import Describe, ListBookings
from treadle.protocol.partitions import ListPartitions, NodeCount, Partition
from treadle.protocol.program import Program
from treadle.protocol.views import Cluster
from treadle.slurm import values
from treadle.slurm.commands.sbatch import checked_script
from treadle.slurm.directives import script_options
from treadle.slurm.options import options_of
from treadle.slurm.submission import submission

ASK_SLURM = 'while IFS= read -r f; do sbatch -v --test-only <"$f" 2>&1; printf "\\0%s\\0" $?; done'
OF_THE_SITE = re.compile(
    "Invalid (partition|account|qos|feature|generic resource|license|node name)|Requested (node conf|reservation|time)"
    "|More processors|Node count spec|Problem talking to database|can not be satisfied|Requested partition"
)
OF_THE_SCRIPT = re.compile("Failed to validate job spec|mutually exclusive|did not request any GPU|needs either a GRES")
COMPARED = {
    **dict.fromkeys(("ntasks", "cpus-per-task", "ntasks-per-node", "cpus-per-gpu"), values.count),
    **dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu"), values.memory_mib),
    **dict.fromkeys(("job-name", "array", "constraint", "partition", "dependency"), str),
    **dict.fromkeys(("output", "error"), os.path.basename),  # Slurm puts the folder first
    "nodes": values.node_range,
    "time": values.time_limit_ms,
}


class AnySite:
    """Answers as a manager would that has whatever a script names."""

    def __init__(self, options):
        self._options = options

    def call(self, request):
        if isinstance(request, ListPartitions):
            settings = PartitionSettings(cluster=self._options.get("clusters", "").split(",")[0])
            return [Partition(name, settings) for name in request.names or ["main"]]
        if isinstance(request, Describe):
            return Cluster("", "", 0, False, 0, 0, "user", False)
        if isinstance(request, ListBookings):
            return [Booking(self._options["reservation"].split(",")[0], 0, 1, user="user")]
        if request.expression:
            parse_expression(request.expression)
        names = ["gpu", *(gres.name for gres in values.gres_list(self._options.get("gres", "")))]
        return [NodeCount(Resources.of(dict.fromkeys(["cpu", "memory", *names], 10**18)), 100_000)]


def slurms_answers(paths):
    """For each script, the options that Slurm found in it, or None if it refused them."""
    with RealSlurm() as slurm:
        listing = "".join(f"{path}\n" for path in paths)
        pieces = slurm.out(ASK_SLURM, input=listing, timeout_s=3600, errors="replace").split("\0")
    for output, code in zip(pieces[::2], pieces[1::2], strict=False):
        accepted = code == "0" or (OF_THE_SITE.search(output) and not OF_THE_SCRIPT.search(output))
        listed = output.partition("defined options")[2].partition("end of defined options")[0]
        yield dict(re.findall(r"^sbatch: ([a-z][\w-]*) *: (.*)$", listed, re.MULTILINE)) if accepted else None


def our_options(script):
    options = script_options(checked_script(script))
    submission(AnySite(options), options, Program(("script",), script))
    return options


def misread(ours, theirs):
    """The options that Slurm found and we did not, or that have other values."""
    for name in theirs.keys() - {"test-only", "verbose"}:
        own = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters"}.get(name, name)
        if own not in ours or (own in COMPARED and not alike(COMPARED[own], ours[own], theirs[name])):
            yield own


def alike(parse, ours, theirs):
    try:
        return parse(ours) == parse(theirs.removesuffix("?"))  # it writes a size of 0 as "0?"
    except ValueError:
        return False


def report(title, scripts_by_cause):
    print(f"\n{title}: {len({path for paths in scripts_by_cause.values() for path in paths}):,} scripts")
    for cause, paths in sorted(scripts_by_cause.items(), key=lambda item: -len(item[1])):
        print(f"{len(paths):6,}  {cause}  ({paths[0].name})")


def main(folder, most="10000"):
    files = sorted(path for path in Path(folder).absolute().rglob("*") if path.is_file() and "\n" not in str(path))
    random.Random(0).shuffle(files)
    paths = [path for path in files if b"#SBATCH" in path.read_bytes()][: int(most)]
    counts, refused, differing, recorded = Counter(), defaultdict(list), defaultdict(list), defaultdict(list)
    os.chdir(tempfile.gettempdir())
    for path, theirs in zip(paths, slurms_answers(paths), strict=True):
        try:
            ours = our_options(path.read_bytes())
        except TreadleError as error:
            ours = None
            if theirs is not None:
                refused[re.sub(r"\b\d[\d,]*", "N", str(error))[:100]].append(path)
        counts[theirs is not None, ours is not None] += 1
        if ours is not None and theirs is not None:
            for name in misread(ours, theirs):
                differing[f"--{name}"].append(path)
            for name in ours:
                if options_of("sbatch")[name].treatment == "recorded":
                    recorded[f"--{name}"].append(path)
    accepted = counts[True, True] + counts[True, False]
    print(f"Of {len(paths):,} scripts, Slurm accepts the options of {accepted:,}.")
    print(f"Treadle accepts {counts[True, True] / accepted:.2%} of those, and {counts[False, True]:,} of the others.")
    report("Refused", refused)
    report("Read differently", differing)
    report("Only recorded", recorded)


if __name__ == "__main__":
    main(*sys.argv[1:])
