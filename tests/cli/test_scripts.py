"""Job scripts' #TREADLE lines."""

import pytest

from treadle import InputError
from treadle.cli.jobs.options import request_for
from treadle.cli.jobs.scripts import is_batch_script, read_script
from treadle.cli.jobs.submit import parse_directive


@pytest.fixture
def read(tmp_path):
    def request_in(content):
        (tmp_path / "job.sh").write_bytes(content.encode() if isinstance(content, str) else content)
        return request_for(("job.sh",), read_script(tmp_path / "job.sh", parse_directive))

    return request_in


def test_directives_after_the_first_command_are_named(read, capsys):
    request = read("#TREADLE --cpus 2\nsrun -n1 ls\n#TREADLE --hold\n#SBATCH --hold\n#sbatch --hold\n")
    assert (request.cpu_milli, request.held) == (2000, False)
    assert [line.partition("job.sh: ")[2] for line in capsys.readouterr().err.splitlines()] == [
        "line 3: ignored, as it comes after the first command",
        "line 4: ignored, as it comes after the first command",
    ]


@pytest.mark.parametrize(
    ("script", "is_batch"),
    [(b"#!/bin/sh\n\n  # a\n#SBATCH -n2", True), (b" #SBATCH -n2\n#sbatch -n2", False), (b"true\n#SBATCH -n2", False)],
)
def test_only_slurms_own_directives_make_a_batch_job(script, is_batch):
    assert is_batch_script(script) == is_batch


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_script_saved_on_another_system(read, end):
    request = read(f"\ufeff#!/bin/sh{end}#TREADLE --name x{end}true{end}")
    assert (request.name, request.program.script) == ("x", b"#!/bin/sh\n#TREADLE --name x\ntrue\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the script is empty"),
        ("true\n".encode("utf-16"), "UTF-16"),
        ("\n#TREADLE --gpsu 1\n", "line 2: No such option"),
        ("#TREADLE --memory lots\n", "line 1: --memory: 'lots' is not a size"),
        ("#TREADLE --name 'open\n", "line 1: No closing quotation"),
    ],
)
def test_a_bad_script_is_refused_with_its_line(read, content, cause):
    with pytest.raises(InputError, match=f"job.sh: .*{cause}"):
        read(content)
