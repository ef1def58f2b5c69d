import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.oracle import hadoop
from tests.traces import manager
from treadle import replay_trace
from treadle.config.load import load_settings
from treadle.model.errors import InputError
from treadle.traces.collect.fetch import Fetcher

COLLECT = (sys.executable, "-m", "treadle", "collect")
VIA = f"{sys.executable} -c 'import sys, urllib.request as u; sys.stdout.buffer.write(u.urlopen(sys.argv[1]).read())'"


def collect(*arguments):
    return subprocess.run([*COLLECT, *map(str, arguments), "--once"], capture_output=True, text=True)


def test_a_real_manager_that_forgets(needs, tmp_path):
    needs(hadoop.available(), "Java 17 and Maven")
    folder = tmp_path / "history"
    settings = {
        "yarn.resourcemanager.max-completed-applications": 2,
        "yarn.cluster.max-application-priority": 5,
        "yarn.node-labels.enabled": "true",
        "yarn.node-labels.fs-store.root-dir": (tmp_path / "labels").as_uri(),
        "yarn.example.password": "hush",
    }
    with manager.running(tmp_path / "hadoop", settings) as real:
        real.call("add-node-labels", "POST", {"nodeLabelInfo": [{"name": "fast", "exclusivity": False}]})
        first, long = real.start("etl", priority=3), real.start("lab")
        real.kill(first)
        polled = collect(f"{real.url}/cluster/apps", folder)
        assert "1 application newly ended, 1 running or waiting" in polled.stdout
        assert "rebuilt from the queues' present limits" in polled.stderr
        real.kill(long)
        resumed = collect(real.url, folder, "--via", VIA)
        assert "1 application newly ended, 0 running" in resumed.stdout
        assert "gap" not in resumed.stderr and "does not serve its configuration" not in resumed.stderr
        later = []
        for _ in range(3):
            later.append(real.start("etl"))
            real.kill(later[-1])
        assert "may have forgotten 1 application" in collect(real.url, folder).stderr

    replayed = replay_trace(folder, conf=folder)
    assert [(job["job_id"], job["state"]) for job in replayed.jobs()] == [
        (id, "finished") for id in (first, long, *later[1:])
    ]
    assert [(queue["queue"], queue["share_memory_mib"]) for queue in replayed.queues()] == [
        ("root", 8192),
        ("root.etl", 4915),
        ("root.lab", 3276),
    ]
    assert any("may have forgotten" in warning for warning in replayed.summary.warnings)
    assert max(replayed.summary.timeline.recorded["root.lab"]) == 0.25
    assert "fast" in (folder / "labels.json").read_text() and "hush" not in (folder / "yarn-site.xml").read_text()

    joined = replay_trace(folder, real.log).workload  # the log is in India's time, and has the forgotten one
    assert [job.spec.id for job in joined.jobs] == [first, long, *later]
    assert (joined.jobs[0].spec.priority, joined.jobs[0].spec.master.memory_mib) == (3, 2048)
    assert joined.jobs[-1].recorded_finish_ms < 600_000


@pytest.fixture
def saved(data):
    """Serves a real manager's saved replies, which a test may change."""
    replies = {
        f"/ws/v1/cluster/{name}": (data / f"yarn-3.4.1/rest/{name}.json").read_bytes()
        for name in ("info", "apps", "nodes", "scheduler")
    }
    replies["/ws/v1/cluster/get-node-labels"] = b"null"
    replies["/conf"] = b'{"properties":[{"key":"yarn.acl.enable","value":"false","resource":"yarn-site.xml"}]}'

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            reply = replies.get(self.path.partition("?")[0], 404)
            self.send_response(reply if isinstance(reply, int) else 200)
            self.end_headers()
            self.wfile.write(b"" if isinstance(reply, int) else reply)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", replies
        server.shutdown()


def test_a_restart_and_a_poll_that_was_cut_short_lose_nothing_that_was_seen(saved, tmp_path):
    url, replies = saved
    collect(url, tmp_path)
    before = replay_trace(tmp_path).workload.jobs
    with (tmp_path / "apps.json").open("a") as file:
        file.write('{"app":{"id":"appl')
    replies["/ws/v1/cluster/info"], replies["/ws/v1/cluster/apps"] = b'{"clusterInfo":{"id":5}}', b'{"apps":null}'
    warnings = collect(url, tmp_path).stderr
    assert "the manager restarted" in warnings and "the end of 2 applications was missed" in warnings
    assert replay_trace(tmp_path).workload.jobs == before


def test_it_keeps_polling_through_an_outage_and_alone(saved, tmp_path):
    url, replies = saved
    with subprocess.Popen(
        [*COLLECT, url, tmp_path, "--every", "1s"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            assert any("3 applications newly ended" in line for line in process.stdout)
            assert "another collect is writing there" in collect(url, tmp_path).stderr
            info, replies["/ws/v1/cluster/info"] = replies["/ws/v1/cluster/info"], 503
            assert any("503 Service Unavailable; trying again" in line for line in process.stdout)
            replies["/ws/v1/cluster/info"] = info
            assert any("0 applications newly ended" in line for line in process.stdout)
        finally:
            os.kill(process.pid, signal.SIGKILL)
    assert len((tmp_path / "apps.json").read_text().splitlines()) == 3


def test_queues_are_rebuilt_unless_their_real_file_is_there(saved, tmp_path, data):
    url, replies = saved
    replies["/ws/v1/cluster/scheduler"] = (data / "traces/rm-rest/cdp-scheduler.json").read_bytes()
    collect(url, tmp_path)
    assert len(load_settings([tmp_path]).capacity.root.children) == 4
    (own := tmp_path / "capacity-scheduler.xml").write_text("<configuration/>")
    assert (collect(url, tmp_path).stderr, own.read_text()) == ("", "<configuration/>")


@pytest.mark.parametrize(
    ("reply", "more", "message"),
    [
        (401, (), "401 Unauthorized; to sign in, add --via"),
        (b"<html>Sign in</html>", (), "this is not a ResourceManager's reply: <html>Sign in</html>"),
        (json.dumps({"RemoteException": {}}).encode(), (), "this is not a ResourceManager's reply"),
        (404, ("--via", VIA), "exited with 1: urllib.error.HTTPError"),
        (404, ("--via", "no-such-program"), "--via: no-such-program: No such file"),
    ],
)
def test_a_first_poll_that_fails_is_an_error(saved, tmp_path, reply, more, message):
    url, replies = saved
    replies["/ws/v1/cluster/info"] = reply
    ended = collect(url, tmp_path, *more)
    assert ended.returncode and message in ended.stderr and ended.stderr.count("\n") == 1


def test_a_folder_of_other_files_is_left_alone(saved, tmp_path):
    (tmp_path / "nodes.json").write_text("mine")
    assert "holds other files" in collect(saved[0], tmp_path).stderr


def test_addresses():
    assert (
        Fetcher("localhost:8088/").url
        == Fetcher("http://localhost:8088/ws/v1/cluster/apps").url
        == "http://localhost:8088"
    )
    assert Fetcher("https://localhost/gateway/yarn/cluster").url == "https://localhost/gateway/yarn"
    for text in ("file:///tmp/x", "-o x", "http://ann:hush@localhost"):
        with pytest.raises(InputError, match="not a manager's address"):
            Fetcher(text)
