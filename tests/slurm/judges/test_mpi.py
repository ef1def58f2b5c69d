"""Open MPI and MPICH across three nodes, each with a network namespace and a host name of its own.

`make test-slurm` installs conda-forge's. TREADLE_TEST_MPI may name another folder with an `openmpi` and an `mpich`.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.live.rig import PATIENCE_S, Cluster
from tests.slurm.lab import outside_any_job
from treadle.slurm.install import write_commands

HERE = Path(__file__).parent
INSTALLED = Path(os.environ.get("TREADLE_TEST_MPI") or HERE.parents[2] / ".venv-slurm")
NODES = ("n1", "n2", "n3")
PLACES = ("n1", "n1", "n2", "n2", "n3")  # by rank
RANKS = [f"{rank} of 5 on {node} after {(rank - 1) % 5} sum 10" for rank, node in enumerate(PLACES)]
ON_HOST = 'hostname "$0" && mount --bind "$1" /etc/hosts && shift && exec "$@"'
ALLOWANCES = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "UCX_TLS": "tcp,self"}


@pytest.fixture(scope="module")
def cluster(namespaces):
    with Cluster("[manager]\nallow_root = true\n", namespaces=True) as cluster:
        cluster.start()
        hosts = cluster.folder / "hosts"
        hosts.write_text("127.0.0.1 localhost\n")
        for name in NODES:
            prefix = ("unshare", "--uts", "--mount", "sh", "-c", ON_HOST, name, str(hosts))
            node = cluster.add_node(name, wait=False, prefix=prefix)
            with hosts.open("a") as file:
                file.write(f"{node.address} {name}\n")
        for name in NODES:
            cluster.await_node(name)
        write_commands(cluster.folder)
        yield cluster
        assert not cluster.faults_logged()


def tool(needs, name, mpi):
    path = shutil.which(INSTALLED / mpi / "bin" / name)
    needs(path, f"{mpi}'s {name}")
    return path


def built(needs, mpi, folder):
    compiler = Path(tool(needs, "mpicc", mpi))
    command = [compiler, HERE / "ring.c", "-o", folder / "ring", f"-Wl,-rpath,{compiler.parents[1] / 'lib'}"]
    subprocess.run(command, check=True, env=os.environ | {"OMPI_CC": "gcc", "MPICH_CC": "gcc"})
    return folder / "ring"


def script(cluster, folder, line):
    """The exit code, sorted output and errors of a job of five tasks on the three nodes."""
    words = [cluster.folder / "sbatch", "--wait", "-N3", "-n5", "--mem=1G", "-o", "out", "-e", "err", "--wrap", line]
    env = outside_any_job(cluster.head.env) | ALLOWANCES
    code = subprocess.run(words, env=env, cwd=folder, timeout=PATIENCE_S, check=False).returncode
    return code, sorted((folder / "out").read_text().splitlines()), (folder / "err").read_text()


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_mpirun_finds_the_jobs_nodes(cluster, needs, tmp_path, mpi):
    options = "--bind-to none" * (mpi == "openmpi")  # the nodes have fewer real cores than they claim
    code, ranks, errors = script(
        cluster, tmp_path, f"{tool(needs, 'mpirun', mpi)} {options} {built(needs, mpi, tmp_path)}"
    )
    assert (code, ranks) == (0, RANKS), errors


def test_srun_starts_mpichs_ranks(cluster, needs, tmp_path):
    code, ranks, errors = script(cluster, tmp_path, f"srun --mpi=pmi2 {built(needs, 'mpich', tmp_path)}")
    assert (code, ranks) == (0, RANKS), errors


def test_an_abort_ends_every_rank(cluster, needs, tmp_path):
    code, ranks, errors = script(cluster, tmp_path, f"srun --mpi=pmi2 {built(needs, 'mpich', tmp_path)} abort")
    assert (bool(code), set(ranks) & set(RANKS), "MPI_Abort" in errors) == (True, set(), True), errors


def test_slurms_own_pmi2_client(cluster, needs, tmp_path):
    library = next(Path("/usr/lib").glob("*/libpmi2.so.0"), None)
    needs(library, "Debian's libpmi2-0")
    subprocess.run(["gcc", HERE / "pmi2.c", library, "-o", tmp_path / "client"], check=True)
    code, ranks, errors = script(cluster, tmp_path, "srun --mpi=pmi2 client")
    expected = [f"{rank}/5 a;b={(rank + 1) % 5} {node} (vector,(0,2,2),(2,1,1))" for rank, node in enumerate(PLACES)]
    assert (code, ranks) == (0, expected), errors
