"""Each option of a job reaches every place that it should."""

import subprocess
import sys

import pytest
from msgspec.structs import fields

from treadle import InputError
from treadle.cli.jobs.options import request_for
from treadle.cli.jobs.submit import parse_directive
from treadle.client.submission import submit_request
from treadle.model.job import OPTIONS, JobRequest, JobSpec, Placing, Tasks, options_of
from treadle.protocol.program import Program

PATHS = {path for option in OPTIONS.values() for path in option.sets.split()}
# The request's fields that the manager acts on itself. Any other must be a field of the spec or of its tasks.
NOT_PASSED_ON = {"tasks", "indexes", "arguments", "memory_mib", "cpu_milli", "devices_milli", "placing"}
NOT_PASSED_ON |= {"stdout", "stderr", "port", "slurm", "notify", "mail_to"}
# What to write after a flag, and the same for the client, where "2" does not do.
SAMPLES = {
    "signal": ("USR1@5", "USR1@5"),
    "notify": ("end,start", ["start", "end"]),
    "devices": ("fpga=2", {"fpga": 2}),
    "env": ("A=b", {"A": "b"}),
    "inherit_env": (None, False),
    "each": ("lines", [["a", "b c"]]),
}


def test_options_set_all_the_fields_of_the_request_and_no_others():
    own = set(JobRequest.__struct_fields__) - {"placing"} | {f"placing.{name}" for name in Placing.__struct_fields__}
    assert own - PATHS == {"slurm"}  # kept for stored jobs
    assert PATHS - own <= {f"program.{name}" for name in Program.__struct_fields__}


def test_no_field_of_the_request_is_lost_on_the_way_to_the_spec():
    request = JobRequest()
    assert {*request.values_for(JobSpec), *request.values_for(Tasks)} == {*request.__struct_fields__} - NOT_PASSED_ON


@pytest.mark.parametrize("kind", [JobSpec, Tasks])
def test_an_option_that_is_left_out_has_one_default_live_and_in_replay(kind):
    values = JobRequest().values_for(kind)
    assert values == {field.name: field.default for field in fields(kind) if field.name in values}


def test_every_field_of_the_spec_is_an_option_or_its_structure():
    """Any other would be dropped when a trace is converted."""
    assert {*JobSpec.__struct_fields__} - {*options_of(JobSpec)} == {
        "id",
        "stages",
        "open",
        "keeps_tasks",
        "priority_granted",
        "batch_script",
    }
    structure = {"count", "size", "kind", "priority", "places", "placement", "withdrawn"}
    assert {*Tasks.__struct_fields__} - {*options_of(Tasks)} == structure


@pytest.mark.parametrize("keyword", [keyword for keyword, option in OPTIONS.items() if option.flag])
def test_a_flag_and_its_keyword_change_the_request_alike(keyword, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.urandom", bytes)  # so that all requests have one key
    (tmp_path / "lines").write_text("a 'b c'\n")
    option = OPTIONS[keyword]
    takes_value = bool(option.metavar)
    text, value = SAMPLES.get(keyword) or (("2", 2 if option.within else "2") if takes_value else (None, True))
    request = request_for(("true",), parse_directive([option.long_flag, *([text] if text else [])]))
    assert request == submit_request(["true"], **{keyword: value}) != submit_request(["true"])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"memroy": "1G"}, "memroy: a job has no such option; did you mean memory?"),
        ({"time": 0}, "--time: it must be more than 0"),
        ({"after": ""}, "--after: '' is not a job"),
        ({"array": "0-2000000"}, "--array: '0-2000000' has over 1,000,000 indexes"),
    ],
)
def test_a_keyword_that_cannot_be_used_is_named(options, said):
    with pytest.raises(InputError) as error:
        submit_request("true", **options)
    assert str(error.value).startswith(said)


def test_max_running_wins_over_an_arrays_cap():
    assert submit_request("true", max_running=3, array="0-9%2").max_running == 3
    assert submit_request("true", max_running=None, array="0-9%2").max_running == 2


def test_a_type_checker_knows_the_clients_keywords(tmp_path):
    program = """from treadle import Client
job = Client().submit("true", gpus=1, time="2h", array=range(3), each=[["--lr", 0.1]], where=["a"], tags="b")
Client().dry_run(["true"], after=[job, "12:failure"], devices={"fpga": 2}, env={"A": "b"}, inherit_env=False)
Client().submit("true", memroy="1G")
Client().submit("true", gang="yes")
"""
    command = [sys.executable, "-m", "mypy", "--config-file=", f"--cache-dir={tmp_path}", "-c", program]
    said = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path).stdout
    assert [line.split(":")[1] for line in said.splitlines() if ": error:" in line] == ["4", "5"], said
