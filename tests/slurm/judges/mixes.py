"""Makes cases from seeds: a job with a mix of options, spelt in any way, and a step inside it."""

import shlex
from random import Random

from tests.slurm.lab import CPUS, GPUS

SHORT = {
    "nodes": "N",
    "ntasks": "n",
    "cpus-per-task": "c",
    "gpus": "G",
    "job-name": "J",
    "time": "t",
    "output": "o",
    "partition": "p",
    "nodelist": "w",
    "exclude": "x",
    "constraint": "C",
    "array": "a",
    "label": "l",
}
# Each leaves no choice of nodes, as the two schedulers are free to choose differently. Then come their number and GPUs.
PLACES = (
    ({"nodelist": "n1"}, 1, "a100"),
    ({"constraint": "fast"}, 1, "a100"),
    ({"exclude": "n[1-2]"}, 1, "v100"),
    ({"partition": "short", "constraint": "ib"}, 1, "a100"),
    ({"nodelist": "n[1-2]"}, 2, "a100"),
    ({"constraint": "ib"}, 2, "a100"),
    ({"partition": "short"}, 2, None),
    ({"exclude": "n2"}, 2, None),
    ({}, 3, None),
)
SCRIPT = """\
vars
squeue -h -j $SLURM_JOB_ID -o '%P|%j|%D|%C|%m|%l|%N|%b' | head -1
srun {step} vars 2>&1 | sort; echo "exit ${{PIPESTATUS[0]}}"
"""


def mix(seed):
    random = Random(seed)
    place, nodes, gpu_type = random.choice(PLACES)
    per_node = random.choice((1, 1, 2, 4))
    options = place | _tasks(random, nodes, per_node) | _gpus(random, nodes, per_node, gpu_type)
    options |= _sizes(random, per_node, options) | _extras(random)
    words = [_spelt(random, name, value) for name, value in options.items()]
    random.shuffle(words)
    cut = random.randint(0, len(words))
    directives = "".join(f"#SBATCH {each}\n" for each in words[cut:])
    step = " ".join(_spelt(random, name, value) for name, value in _step(random, nodes, options).items())
    script = f"#!/bin/bash\n{directives}{SCRIPT.format(step=step)}"
    return f"cat > job.sh <<'.'\n{script}.\nbatch {' '.join(words[:cut])} job.sh\n"


def _tasks(random, nodes, per_node):
    count = {"nodes": nodes} if nodes > 1 or random.random() < 0.5 else {}
    ways = [{"ntasks-per-node": per_node}, {"ntasks-per-node": per_node, "ntasks": nodes * per_node}]
    ways += [{"ntasks": nodes * per_node}] * (nodes == 1 or per_node == 1) + [{}] * (per_node == 1)
    return count | random.choice(ways)


def _gpus(random, nodes, per_node, gpu_type):
    typed = f"{gpu_type}:" if gpu_type and random.random() < 0.3 else ""
    count = random.randint(1, GPUS)
    ways = [{}, {}, {"gres": f"gpu:{typed}{count}"}, {"gpus-per-node": f"{typed}{count}"}]
    ways += [{"gpus": f"{typed}{count}"}] * (nodes == 1)
    # With a type here, Slurm 22.05 shows the tasks no GPU at all.
    ways += [{"gpus-per-task": random.randint(1, GPUS // per_node)}] * (per_node > 1)
    return random.choice(ways)


def _sizes(random, per_node, options):
    cpus = [{}, {"cpus-per-task": random.randint(1, CPUS // per_node)}]
    memory = [{}, {"mem": random.choice(("1G", "1500", "4096M", "2gb"))}, {"mem-per-cpu": random.choice(("200", "1G"))}]
    if any("gpu" in f"{name}{value}" for name, value in options.items()):
        cpus += [{"cpus-per-gpu": 2}] * (per_node == 1)
        memory += [{"mem-per-gpu": "1G"}]
    return random.choice(cpus) | random.choice(memory)


def _extras(random):
    choices = {
        "job-name": ("train", "two words", "a.b-c"),
        "time": ("5", "4:30", "00:08:00", "0-0:09"),
        "output": ("%x-%j.log", "%N.%u.txt", "out-%A"),
        "comment": ("text",),
        "export": ("ALL", "ALL,ONE=1"),
        "open-mode": ("append", "truncate"),
        "no-requeue": (None,),
        "array": ("7",),
    }
    return {name: random.choice(values) for name, values in choices.items() if random.random() < 0.25}


def _step(random, nodes, options):
    ways = [{}, {}, {"nodes": 1, "ntasks": 1}, {"ntasks": nodes, "nodes": nodes, "ntasks-per-node": 1}]
    ways += [{"cpus-per-task": options["cpus-per-task"]}] if "cpus-per-task" in options else []
    flags = {name: None for name in ("overlap", "kill-on-bad-exit") if random.random() < 0.2}
    return {"label": None} | random.choice(ways) | flags


def _spelt(random, name, value):
    if value is None:
        return f"-{SHORT[name]}" if name in SHORT and random.random() < 0.5 else f"--{name}"
    forms = [f"--{name}=", f"--{name} "] + ([f"-{SHORT[name]} ", f"-{SHORT[name]}"] if name in SHORT else [])
    return random.choice(forms) + shlex.quote(str(value))
