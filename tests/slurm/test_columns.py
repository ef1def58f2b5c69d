"""Slurm's formats, and its ways of writing amounts. What is expected here is what Slurm 22.05 printed."""

import time

import pytest

from treadle.model.errors import InputError
from treadle.model.job import ArrayElement
from treadle.model.reasons import FailedOn, KeptFor, Limited, NoMatch, NoNodes, NoRoom, Pending
from treadle.model.resources import Resources
from treadle.protocol.accounting import RunRecord
from treadle.slurm.columns import Field, Fields, memory, moment, print_report, print_table, span
from treadle.slurm.job_fields import JOB_FIELDS, shown_id
from treadle.words.reasons import label


def job(job_id="1", name="first", **more):
    return RunRecord(job_id, name, "ann", "main", "PENDING", 0, Resources(1024, 2000), 1, 1, **more)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("%5i|%.7j|%j|%.j|%3j x|%%", "JOBID|   NAME|NAME|NAME|NAM x|%\n1    |  first|first|first|fir x|%\n"),
        ('"%i","%m","%b"', '"JOBID","MIN_MEMORY","TRES_PER_NODE"\n"1","1G","N/A"\n'),
    ],
)
def test_formats_of_letters(text, expected, capsys):
    print_table(JOB_FIELDS.by_letters(text), [job()], header=True)
    assert capsys.readouterr().out == expected


def test_formats_of_names(capsys):
    print_table(JOB_FIELDS.by_names("JobID,name:3,state:.10,username:|,numcpus:.3x"), [job()], header=False)
    assert capsys.readouterr().out == f"{'1':20}fir   PENDINGann|  2x\n"


def test_reports_mark_what_they_cut(capsys):
    fields = Fields("", Field("", "JobID", str, -6), Field("", "State", lambda _: "RUNNING", 10))
    for options in ({}, {"parsable": ""}, {"parsable2": "", "delimiter": ";", "noheader": ""}):
        print_report(fields.by_titles("jobid,sta%3"), [1], options)
    assert capsys.readouterr().out == "JobID  Sta \n------ --- \n1      RU+ \nJobID|State|\n1|RUNNING|\n1;RUNNING\n"


@pytest.mark.parametrize("text", ["%i %", "%z", "%99999i", "%" + "9" * 5000 + "i"])
def test_a_bad_format_is_refused(text):
    with pytest.raises(InputError):
        JOB_FIELDS.by_letters(text)


def test_a_name_cannot_add_a_row_or_steer_the_terminal(capsys):
    print_table(JOB_FIELDS.by_letters("%i %j"), [job(name="a\n2 b\x1b[2J")], header=False)
    assert capsys.readouterr().out == "1 a\\n2 b\\x1b[2J\n"


def test_sorting_is_by_value_and_not_by_text():
    jobs = [
        job("10", time_limit_ms=600_000),
        job("9", time_limit_ms=600_000),
        job("2"),
        job("3", time_limit_ms=540_000),
    ]
    JOB_FIELDS.sort(jobs, "-l,i")
    assert [each.id for each in jobs] == ["2", "9", "10", "3"]


@pytest.mark.parametrize(
    ("indexes", "cap", "expected"),
    [
        ((), 2, "9_0"),
        (range(10), 2, "9_[0-9%2]"),
        (range(0, 21, 2), None, "9_[0-20:2]"),
        ((1, 4, 5), None, "9_[1,4-5]"),
    ],
)
def test_ids_of_arrays(indexes, cap, expected):
    assert shown_id(job(element=ArrayElement("9", 0, cap), indexes=tuple(indexes))) == expected


def test_amounts_and_times(monkeypatch):
    assert [memory(mib) for mib in (100, 1024, 1536, 1100, 2**20)] == ["100M", "1G", "1.50G", "1100M", "1T"]
    assert [memory(3072, unit) for unit in "KMG"] == ["3145728K", "3072M", "3G"]
    spans_ms = (2000, 5_400_000, 86_400_000, None)
    assert [span(ms) for ms in spans_ms] == ["0:02", "1:30:00", "1-00:00:00", "UNLIMITED"]
    assert [span(ms, padded=True) for ms in spans_ms[:2]] == ["00:00:02", "01:30:00"]
    assert moment(int(time.mktime((2030, 1, 2, 3, 4, 5, 0, 0, -1))) * 1000) == "2030-01-02T03:04:05"
    monkeypatch.setenv("SLURM_TIME_FORMAT", "%s")
    assert moment(1_800_000_000_000) == "1800000000"


def test_a_reason_is_one_word():
    reasons = {
        "users-masters-limit-on-nec-com-ve": Limited("user's masters", "ann", "", "nec.com/ve", 1, 1, 1),
        "no-room": NoRoom(Resources(), 1, 1, Resources()),
        "no-usable-node": NoNodes(0),
        "no-matching-node": NoMatch(1, ()),
        "avoiding-nodes": FailedOn(("n1",)),
        "room-kept-for-job-7": KeptFor("job", "7"),
        "array-limit": Pending("max_running"),
    }
    assert [label([reason]) for reason in reasons.values()] == list(reasons)
