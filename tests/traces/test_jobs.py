import pytest

from tests.traces.figures import figures, shapes
from treadle.model.expressions import Compare
from treadle.model.resources import Resources
from treadle.model.settings.replay import ReplaySettings
from treadle.traces.load import read_tasks

CLEAN = (
    "id,user,submit,duration,cpus,memory\na,zoë,2024-03-13 09:00:00,90,1.5,2048\nb,bo,2024-03-13 14:30:00,5400,2,512\n"
)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").rstrip(),
        "Jobs, March\n,,,,,\n" + CLEAN.replace("\n", ",,\n,,,,,\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("1.5", "1,5").replace("2024-03-13", "13.03.2024"),
        CLEAN.replace(",", " , ")
        .replace("2024-03-13 09:00:00", "3/13/2024 9:00 AM")
        .replace("2024-03-13", "13 Mar 2024"),
        "Job ID,User,Submitted,Run time (min),CPUs,Memory [GB]\n"
        "a,zoë,1710320400,1.5,1.5,2\nb,bo,1710340200,1:30:00,2,512M\n",
        "id,user,submit_ms,duration,cpus,memory\n"
        "a,zoë,1.7103204E+12,1m30s,1.5,2 048\nb,bo,1710340200000,5400.0,2,512\n",
        CLEAN.replace("\nb,", "\nid,user,submit,duration,cpus,memory\nb,").replace(" 14:30:00", "T15:30:00+01:00"),
    ],
    ids=["windows", "mac", "tabs", "title", "german", "typed", "units", "numbers", "joined"],
)
def test_a_table_as_people_save_it(read, text):
    assert read(text) == read(CLEAN)


def test_the_clean_table(read):
    workload = read(CLEAN, time_zone="Europe/Oslo")
    assert [(job.submit_ms, list(job.durations_ms), shapes(job)) for job in workload.jobs] == [
        (0, [90_000], [[(1, 2048, 1500)]]),
        (19_800_000, [5_400_000], [[(1, 512, 2000)]]),
    ]
    assert workload.baseline_ms == 1_710_316_800_000


def test_an_ambiguous_date_needs_a_setting(read, refusal):
    text = "id,submit,duration\na,01/02/2024,5\nb,02/02/2024,5\n"
    assert refusal(text).startswith(
        "trace0: line 2, submit: '01/02/2024' can be read two ways; add --set replay.date_order"
    )
    assert read(text, date_order="day-first").jobs[1].submit_ms == 86_400_000
    assert read(text, date_order="month-first").jobs[1].submit_ms == 31 * 86_400_000


def test_rows_with_one_id_are_stages_of_one_job(read):
    text = "id,submit,start,finish,stage,tasks,duration,gpus,note\na,0,4,50,1,2,7,0.5,x\nb,1,2,9,,,,,\na,,,,0,3,5,,\n"
    workload = read(text)
    first, second = workload.jobs
    assert (list(first.durations_ms), first.recorded_start_ms, first.recorded_finish_ms) == (
        [5000] * 3 + [7000] * 2,
        4000,
        50_000,
    )
    assert first.spec.stages[1][0].size == Resources(1024, 1000, (("gpu", 500),))
    assert list(second.durations_ms) == [7000]
    assert workload.warnings == ["trace0: columns passed over: note"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,0,-5,1,\n", "line 2, duration: '-5' is not a duration"),
        ('a,0,5,"1,024",\n', "line 2, memory: '1,024' can be read two ways"),
        ("a,0,5,1,\nTotal,,5,1,\n", "line 3: the last row holds totals"),
        ("a,noon,5,1,\n", "line 2, submit: 'noon' is not a time"),
        ("a,2024-03-01 10:00 PST,5,1,\n", "line 2, submit: '2024-03-01 10:00 PST' is not a time"),
        ("a,1710320400000,5,1,\n", "line 2, submit: '1710320400000' is too late"),
        ("a,0,5,1,maybe\n", "line 2, gang: 'maybe' is neither true nor false"),
        ("a,0,5,1,yes\na,0,5,1,no\n", "line 3: an earlier row gives job a another gang"),
        ("a,0,5,1,no,surplus\n", "line 2: 6 cells under 5 columns"),
        ("a,0,5,1,no\nb,0,5", "line 3: the file is cut off"),
        ("a,0,5,1,\nTotal,0,5,1,\n", "line 3: the last row holds totals"),
        ("a,45719.053,5,1,\n", "submit: these look like a spreadsheet's day numbers"),
        ("", "it holds no jobs"),
    ],
)
def test_bad_rows(refusal, rows, message):
    assert refusal("id,submit,duration,memory,gang\n" + rows).startswith(f"trace0: {message}")


def test_other_bad_tables(refusal):
    assert refusal(CLEAN.encode("cp1252")) == "trace0: line 2: this is not UTF-8 text; save it as UTF-8"
    assert "no column for duration" in refusal("id,submit,cpus\na,0,1\n")
    assert "the columns mem and memory mean the same" in refusal("id,duration,mem,memory\n")


def test_a_dependency_on_a_missing_job_is_reported(read):
    workload = read("id,submit,duration,after\na,0,1,\nb,0,1,a c\n")
    assert [each.job for each in workload.jobs[1].spec.after] == ["a"]
    assert workload.warnings == ["job b does not wait for c, which is not among the jobs replayed"]


def test_alibabas_pods_as_work_and_as_tasks_to_pack(read, data):
    folder = data / "traces/alibaba-gpu-2023"
    workload = read(folder / "openb_pod_list_default.csv")
    assert (figures(workload), workload.left_out) == ((7255, 7255, 210_028_342_000), {"never scheduled": 897})
    jobs = read_tasks([folder / "openb_pod_list_gpuspec33.csv"], "1", ReplaySettings()).jobs
    tasks = [job.spec.stages[0][0] for job in jobs]
    assert [job.spec.id for job in jobs] == [f"openb-pod-{number:04}" for number in range(8152)]
    assert round(sum(each.size.amounts().get("gpu", 0) for each in tasks), -2) == 6_086_800
    assert sum(bool(each.placement) for each in tasks) == 2388
    assert tasks[9].placement.where == Compare("gpu.model", "in", ("V100M16", "V100M32"))


def test_a_name_is_the_same_however_its_accents_are_stored(read):
    jobs = read("id,user,duration\nsum,Jos\u00e9,5\nb,Jose\u0301,5\n").jobs
    assert [(job.spec.id, job.spec.user) for job in jobs] == [("sum", "Jos\u00e9"), ("b", "Jos\u00e9")]
