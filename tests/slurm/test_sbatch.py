"""`sbatch`, `treadle submit` of its scripts, and partitions, on live clusters."""

import subprocess

import pytest

from tests.live.rig import TREADLE, Cluster, Private
from treadle.config.load import load_settings
from treadle.model.errors import InputError
from treadle.protocol.client import Book, Unbook
from treadle.protocol.partitions import ListPartitions
from treadle.slurm.install import write_commands

FAILED = "sbatch: error: Batch job submission failed: "
PARTITIONS = """\
[manager]
allow_root = true
[queues.day]
max_time = "1h"
[queues.night]
[partitions.first]
nodes = "n1"
queue = "night"
[partitions.day]
where = "node.name != n1"
default = true
default_time = "5m"
[partitions.other]
nodes = "n[2-9]"
queue = "night"
cluster = "old"
"""


def ran(lab, words, script, **options):
    """What a script writes to its default file."""
    job = lab.out(f"sbatch --parsable --wait {words}", input=f"#!/bin/bash\n{script}\n", **options).strip()
    return (lab.work / f"slurm-{job}.out").read_text()


def test_a_script_comes_from_a_file_standard_input_or_wrap(lab):
    (lab.work / "job.sh").write_text(
        '#!/bin/sh\n#SBATCH -o out --open-mode append\necho $SLURM_JOB_NAME "$@"; exit 3\n'
    )
    for words in ("job.sh 'a b' -n", "< job.sh", "/dev/stdin < job.sh", "-o out --open-mode a --wrap 'exit 3'"):
        done = lab.run(f"sbatch -W {words}")
        assert (done.returncode, done.stdout.rpartition(" ")[0]) == (3, "Submitted batch job"), done.stderr
    assert (lab.work / "out").read_text() == "job.sh a b -n\nsbatch\nstdin\n"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("-w n2", "n2 1 unset"),
        ("-w n[2-3] -n3", "n[2-3] 2,1 3"),
        ("-C 'ib&fast' --gres gpu:a100:2 --cpus-per-gpu 2", "n1 4 unset"),
        ("-N2 -C '[old|ib]' --ntasks-per-node 2", "n[1-2] 2(x2) 4"),
        ("-G v100:1", "n3 1 unset"),
        ("-p short -x n2", "n3 1 unset"),
    ],
)
def test_where_it_runs(lab, words, expected):
    assert ran(lab, words, "echo $SLURM_NODELIST $SLURM_TASKS_PER_NODE ${SLURM_NTASKS-unset}") == f"{expected}\n"


def test_variables_and_input(lab):
    (lab.work / "in").write_text("read\n")
    script, env = "echo ${A-no} ${B-no} ${SLURM_JOB_ACCOUNT-} ${HOME:+home}; cat", {"A": "1", "B": "2"}
    assert ran(lab, "-A lab -i in", script, env=env) == "1 2 lab home\nread\n"
    assert ran(lab, "--export=A", script, env=env) == "1 no home\n"


@pytest.mark.parametrize(
    ("words", "exit_code", "last_line"),
    [
        ("--bad", 255, 'Try "sbatch --help" for more information'),
        ("--mem x --wrap true", 255, "sbatch: error: Invalid --mem specification"),
        ("missing.sh", 1, "sbatch: error: Unable to open file missing.sh"),
        ("< /dev/null", 1, "sbatch: error: Batch script is empty!"),
        ("<(printf '#!/bin/sh\\r\\n')", 1, "sbatch: error: Batch script contains DOS line breaks"),
        ("-p main,x --wrap true", 1, FAILED + "Invalid partition name specified"),
        ("-c 9 --wrap true", 1, FAILED + "Requested node configuration is not available"),
        ("-C x --wrap true", 1, FAILED + "Invalid feature specification"),
        ("-L x:2 --wrap true", 1, FAILED + "Invalid license specification"),
        ("-w x --wrap true", 1, FAILED + "Invalid node name specified"),
        ("--gres x:1 --wrap true", 1, FAILED + "Invalid generic resource (gres) specification"),
        ("-p short -t 11 --wrap true", 1, FAILED + "Requested time limit is invalid"),
        ("--reservation x --wrap true", 1, FAILED + "Requested reservation is invalid"),
    ],
)
def test_what_is_refused(lab, words, exit_code, last_line):
    done = lab.run(f"sbatch {words}")
    assert (done.returncode, done.stdout) == (exit_code, "")
    assert done.stderr.splitlines()[-1].startswith(last_line)


def test_a_partition_that_is_too_small_is_named(lab):
    assert "the partition short has 2 nodes\n" in lab.run("sbatch -p short -N3 --wrap true").stderr


def test_a_reservation_is_a_booking(lab):
    connection = lab.cluster.client.connection
    booking = connection.call(Book(60_000, nodes=("n2",), user="root", devices_milli={"gpu": 1000}, note="demo"))
    try:
        assert ran(lab, "--reservation demo -G1", "echo $SLURM_NODELIST") == "n2\n"
    finally:
        connection.call(Unbook(booking.id))


def test_it_waits_for_its_begin_time_and_its_dependencies(lab):
    first = lab.out("sbatch --parsable --begin now+2 --wrap 'echo first > order'").strip()
    assert ran(lab, f"-d afterok:{first}", "cat order") == "first\n"
    job = lab.cluster.client.job(first)
    assert job.start_ms - job.submit_ms > 500


def test_test_only_submits_nothing(lab):
    before = lab.cluster.client.jobs(limit=1)
    done = lab.run("sbatch --test-only --wrap true")
    assert (done.returncode, done.stdout, lab.cluster.client.jobs(limit=1)) == (0, "", before)
    assert "would start now" in done.stderr


def test_treadles_options_win_over_directives(lab):
    (lab.work / "job.sh").write_text(
        "#!/bin/sh\n#SBATCH -J theirs -n4 -c2 --mem 9G -G v100:1 -t 5\n#TREADLE --name ours --memory 1G --where fast\n"
        "echo $SLURM_JOB_NAME $SLURM_NODELIST $SLURM_NTASKS $SLURM_CPUS_ON_NODE $SLURM_GPUS_ON_NODE $A\n"
    )
    assert "would start now" in lab.out("treadle submit --dry-run --gpus 1 job.sh")
    job = lab.cluster.client.wait(lab.out("treadle submit -n 2 --gpus 1 --time 90s --env A=b job.sh").strip())
    assert (lab.work / f"slurm-{job.id}.out").read_text() == lab.cluster.client.logs(job) == "ours n1 2 4 2 b\n"
    assert (job.size.memory_mib, job.time_limit_ms) == (2048, 90_000)
    for flag in ("--gpus 0.5", "--port", "--max-running 1"):
        done = lab.run(f"treadle submit {flag} job.sh")
        assert done.returncode == 2
        assert flag.split()[0] in done.stderr


def test_partitions_choose_nodes_queues_and_time_limits(tmp_path):
    with Cluster(PARTITIONS) as cluster:
        cluster.start()
        for name, cpus in (("n1", 1), ("n2", 2)):
            cluster.add_node(name, resources=f"4G, {cpus} cpus")
        listed = cluster.client.connection.call(ListPartitions(with_nodes=True))
        assert [(each.name, each.nodes) for each in listed] == [
            ("first", ("n1",)),
            ("day", ("n2",)),
            ("other", ("n2",)),
        ]

        def placed(words):
            job = cluster.client.job(sbatch(cluster.head.env, tmp_path, f"-W --parsable {words}").partition(";")[0])
            return job.queue, sorted(run.node for run in cluster.client.runs(job)), job.time_limit_ms

        assert placed("") == ("root.day", ["n2"], 300_000)
        assert placed("-t 90 --time-min 10") == ("root.day", ["n2"], 3_600_000)
        assert placed("-p first,day -c2") == ("root.day", ["n2"], 300_000)
        assert placed("-p day,first -t 90") == ("root.night", ["n1"], 5_400_000)
        assert placed("-p first,other -N2") == ("root.night", ["n1", "n2"], None)
        assert placed("-M old") == ("root.night", ["n2"], None)


def test_on_a_private_manager_that_it_starts(tmp_path):
    private = Private(tmp_path / "home", tmp_path)
    try:
        job = sbatch(private.env, tmp_path, "-W --parsable", "echo $SLURM_JOB_PARTITION")
    finally:
        private.close()
    assert (tmp_path / f"slurm-{job}.out").read_text() == "default\n"


def sbatch(env, folder, words, command="true"):
    write_commands(folder)
    argv = [folder / "sbatch", *words.split(), "--wrap", command]
    return subprocess.run(argv, env=env, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


@pytest.mark.parametrize("keys", ['nodes = "n[1-"', 'where = "a and"', 'max_time = "1m"\ndefault_time = "2m"'])
def test_a_faulty_partition_is_refused_with_the_settings(tmp_path, keys):
    (tmp_path / "treadle.toml").write_text(f"[partitions.gpu]\n{keys}\n")
    with pytest.raises(InputError, match=r"partitions\.gpu"):
        load_settings([tmp_path])


def test_exported_values_stay_out_of_the_audit_trail(lab):
    assert ran(lab, "--export=ALL,TOKEN=hunter2", "echo $TOKEN") == "hunter2\n"
    assert "hunter2" not in lab.out([*TREADLE, "audit", "--json"])
