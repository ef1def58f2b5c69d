"""Short steps in one allocation, and each command's start-up, under Treadle and under Debian's Slurm.

    sudo python benchmarks/slurm_steps.py [STEPS]

Both run on the three nodes of tests/slurm, and take turns. Each figure is the median of their rounds. CPU time is the
whole machine's, so that it counts the daemons; nothing else should run meanwhile. "Own" is that of the commands alone.
"""

import os
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.slurm.real import RealSlurm
from tests.slurm.rig import TreadleSlurm

ROUNDS = 5
SLOTS = 8
STARTS = 4  # of each command, in a round
STEP = "srun -N1 -n1 --exact --mem=10 /bin/true"
COMMANDS = ("squeue -h", "sinfo -h", "scontrol show job $SLURM_JOB_ID", "sbatch --test-only --wrap true", "salloc true")


def busy_s():
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def measure(lab, line, count, at_once):
    """Milliseconds of wall time, the machine's CPU and its own CPU, for each run of a line."""
    loop = f"TIMEFORMAT='%U %S'; {{ time seq {count} | xargs -P{at_once} -I@ {line} >/dev/null 2>&1; }} 2>&1"
    began, busy = time.monotonic(), busy_s()
    own_s = sum(map(float, lab.out(loop, env={"SLURM_JOB_ID": lab.job}, timeout_s=3600).split()))
    return [1000 * seconds / count for seconds in (time.monotonic() - began, busy_s() - busy, own_s)]


def main(steps):
    cases = {
        f"{steps:,} steps, one after another": (STEP, steps // ROUNDS, 1),
        f"{steps:,} steps, {SLOTS} at once": (STEP, steps // ROUNDS, SLOTS),
        **{f"`{line.split()[0]}`": (line, STARTS, 1) for line in COMMANDS},
    }
    with RealSlurm() as slurm, TreadleSlurm() as treadle:
        labs = (slurm, treadle)
        for lab in labs:
            lab.job = lab.out(f"salloc --no-shell -N1 -n{SLOTS} --mem=1G 2>&1").split()[-1]
        print("| Milliseconds each | Slurm: wall | CPU | own | Treadle: wall | CPU | own |\n|---|" + "--:|" * 6)
        for title, case in cases.items():
            rounds = [[figure for lab in labs for figure in measure(lab, *case)] for _ in range(ROUNDS)]
            medians = (f"{statistics.median(column):.0f}" for column in zip(*rounds, strict=True))
            print(f"| {title} | {' | '.join(medians)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
