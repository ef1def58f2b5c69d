"""Every file in a container's log folder, through `treadle logs`, Hadoop's `yarn logs` and the REST API."""

import json
import re
import shutil
import signal

from tests.live.rig import Cluster, until, written
from tests.yarn.rig import Yarn, job_of

WRITE = "echo out; echo err >&2; echo first ><LOG_DIR>/app.log; seq 100000 ><LOG_DIR>/gc🐘.log"
NUMBERS = "".join(f"{number}\n" for number in range(1, 100_001))


def printed_by_yarn(text):
    """The logs in what `yarn logs` prints, by container number and name."""
    form = r"Container: container_\w+_0*(\d+) on .*?LogType:(.*?)\n.*?LogContents:\n(.*?)\nEnd of LogType:\2"
    return {(int(number), name): content for number, name, content in re.findall(form, text, re.DOTALL)}


def master_of(application):
    return application.replace("application", "container") + "_01_000001"


def test_every_file_is_printed_under_its_name_and_outlives_the_work_folder(yarn):
    job, output = yarn.run(WRITE)
    assert output == f"out\n==> task -1: app.log <==\nfirst\n\n==> task -1: gc🐘.log <==\n{NUMBERS}err\n"
    (work,) = until(lambda: [*yarn.cluster.folder.glob(f"*/node/logs/{job.id}.*/work")])
    shutil.rmtree(work)
    lines = [json.loads(line) for line in yarn.logs(job.id, "--json").splitlines()]
    assert "".join(line["text"] for line in lines if line["stream"] == "gc🐘.log") == NUMBERS


def test_a_follower_gets_each_byte_once_across_a_restart_of_the_manager(yarn, tmp_path):
    wait = f"until test -e {tmp_path}/go; do sleep 0.1; done"
    application = yarn.submit(f"echo 1 ><LOG_DIR>/a; {wait}; echo 2 >><LOG_DIR>/a; echo 3 ><LOG_DIR>/b")
    pieces = (
        (piece.file, piece.stdout) for piece in yarn.client.output(job_of(application), follow=True) if piece.stdout
    )
    assert next(pieces) == ("a", b"1\n")
    yarn.cluster.head.stop("manager", signal.SIGKILL)
    yarn.cluster.start()
    (tmp_path / "go").touch()
    assert [*pieces] == [("a", b"2\n"), ("b", b"3\n")]


def test_only_regular_files_count_and_no_link_is_followed(yarn, tmp_path):
    (tmp_path / "secret").write_text("secret")
    odd = rf"cd <LOG_DIR>; ln -s {tmp_path}/secret link; mkfifo pipe; mkdir folder; echo x >$'\xff'; echo kept >plain"
    assert yarn.run(odd)[1] == "==> task -1: plain <==\nkept\n"
    assert yarn.run(f"rmdir logs; ln -s {tmp_path} logs")[1] == ""
    assert (tmp_path / "secret").exists()


def test_yarn_logs_reads_an_application_while_it_runs_and_after(yarn, master, command, tmp_path):
    application = master("begin", "default", "")
    for host in ("left", "right"):
        master("ask", 128, 0, host, "")
        container = master("beat").partition("@")[0]
        own_stdout = "echo own | tee <LOG_DIR>/stdout >/dev/null" if host == "right" else "true"
        master("start", container, f"{WRITE}; {own_stdout}; echo up >{tmp_path}/{host}; sleep 600")
        written(tmp_path / host)
    files = {"stdout": "out\n", "stderr": "err\n", "app.log": "first\n", "gc🐘.log": NUMBERS}
    expected = {(number, name): text for number in (2, 3) for name, text in files.items()}
    expected |= {(3, "stdout"): "own\n", (3, "prelaunch.out"): "out\n"}

    def check():
        assert printed_by_yarn(command("logs", "-applicationId", application)) == expected
        end = command("logs", "-containerId", container, "-log_files_pattern", "^gc", "-size", -7)
        assert printed_by_yarn(end) == {(3, "gc🐘.log"): "100000\n"}
        listing = command("logs", "-applicationId", application, "-show_container_log_info")
        assert len(re.findall(rf"gc🐘.log\s+{len(NUMBERS)}\s", listing)) == 2

    check()
    master("finish", "SUCCEEDED")
    check()


def test_yarn_logs_finds_the_master_of_each_attempt(yarn, command):
    application = yarn.submit(r"echo \$CONTAINER_ID ><LOG_DIR>/am.log; exit 1", max_app_attempts=2)
    yarn.client.wait(job_of(application))
    for attempt in (1, 2):
        printed = printed_by_yarn(command("logs", "-applicationId", application, "-am", attempt))
        assert printed[1, "am.log"].endswith(f"_0{attempt}_000001\n")


def test_a_link_to_the_nodes_page_leads_to_the_log(yarn):
    application = yarn.submit(WRITE)
    yarn.client.wait(job_of(application))
    page = f"http://{yarn.get('nodes/left')['node']['nodeHTTPAddress']}/node/containerlogs/{master_of(application)}/me"
    assert yarn.http("GET", f"{page}/app.log?start=-3") == (200, "st\n")
    assert yarn.http("GET", page)[1].startswith("==> app.log <==\nfirst\n\n==> gc")
    assert [yarn.http("GET", f"{page}/{rest}")[0] for rest in ("..%2Fstatus", "app.log?start=x")] == [404, 400]


def test_a_flood_is_cut_down_and_a_lost_node_is_named():
    with Cluster("[manager]\nallow_root = true") as cluster:
        cluster.start()
        node = cluster.add_node("only", '[node.logs]\nlimit = "2M"')
        yarn = Yarn(cluster)
        application = yarn.submit("seq 1000000 ><LOG_DIR>/flood")
        job = yarn.client.wait(job_of(application)).id
        page = f"http://127.0.0.1:{yarn.web_port}/node/containerlogs/{master_of(application)}"
        text = until(lambda: "dropped" in (text := yarn.http("GET", page)[1]) and text)
        assert text.startswith("1\n2\n") and text.endswith("\n1000000\n") and len(text) < 4 * 2**20
        assert yarn.client.logs(job) == text
        node.stop("agent")
        until(lambda: "only is out of reach" in yarn.http("GET", page)[1])
