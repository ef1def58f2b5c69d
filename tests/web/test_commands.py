"""`treadle web`, `treadle demo` and `treadle top`."""

import os
import pty
import re
import shlex
import signal
import socket
import sys
import urllib.request
from pathlib import Path
from types import SimpleNamespace
from urllib.error import HTTPError

import pytest
from playwright.sync_api import expect

from tests.live.rig import ANN, Cluster, Machine, Postgres, written
from tests.web.rig import opened
from tests.yarn.rig import Yarn, job_of

TALKER = r"""
printf '<b>one</b> \033[31mred\033[0m\n 10%%\r 100%%\n\303'
until [ -e go ]; do sleep 0.1; done
printf '\251 two\n'
sleep 600
"""


def status(url, token=""):
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.status
    except HTTPError as refusal:
        with refusal:
            return refusal.status


def test_output_is_followed_through_a_restart_of_the_private_manager(machine, visit):
    with opened(machine, "web") as link:
        job = machine.client.submit(["sh", "-c", TALKER], chdir=machine.work)
        page = visit(link.replace("/#", f"/jobs/{job.id}#"))
        expect(page.locator(".log")).to_have_text("<b>one</b> red 100%")
        machine.treadle("down")
        (machine.work / "go").touch()
        expect(page.locator(".log")).to_have_text("<b>one</b> red 100% é two")
        page.get_by_role("link", name="Overview").click()
        expect(page.locator("h1")).to_have_text("3 of 4 CPUs free")
    expect(page.locator("#outage")).to_contain_text("The manager is out of reach")


def test_each_file_of_a_yarn_containers_logs_is_shown_once_under_its_name(machine, visit):
    yarn = Yarn(SimpleNamespace(head=machine, client=machine.client, folder=machine.work))
    wait = f"until test -e {machine.work}/go; do sleep 0.1; done"
    application = yarn.submit(f"echo one ><LOG_DIR>/a.log; {wait}; echo two >><LOG_DIR>/a.log")
    with opened(machine, "web") as link:
        page = visit(link.replace("/#", f"/jobs/{job_of(application)}#"))
        expect(page.locator(".log")).to_have_text("==> a.log <== one")
        machine.treadle("down")
        (machine.work / "go").touch()
        expect(page.locator(".log")).to_have_text("==> a.log <== one two")


def test_only_the_end_of_a_long_output_is_kept(machine, visit):
    with opened(machine, "web") as link:
        job = machine.client.submit(["seq", "500000"], chdir=machine.work)
        page = visit(link.replace("/#", f"/jobs/{job.id}#"))
        expect(page.locator(".log")).to_contain_text("499999 500000")
        text = page.locator(".log").text_content()
        assert "has the earlier output" in text[:100]
        assert len(text) < 201_000


def test_progress_bars_leave_the_other_output_alone(machine, visit):
    script = r"""
import sys
print("loading", flush=True)
for step in range(4001):
    print(f"\r{'#' * 80} {step}/4000", end="", file=sys.stderr, flush=True)
    print(f"\n\r{'=' * 80} inner {step}\x1b[A", end="", file=sys.stderr, flush=True)
    if step == 2000:
        print("halfway", flush=True)
"""
    with opened(machine, "web") as link:
        job, silent = (
            machine.client.submit([sys.executable, "-c", each], chdir=machine.work) for each in (script, "0")
        )
        page = visit(link.replace("/#", f"/jobs/{job.id}#"))
        for text in ("inner 4000", "halfway"):
            expect(page.locator(".log")).to_contain_text(text)
        lines = sorted(line.strip("#= ") for line in page.locator(".log").text_content().splitlines())
        assert lines == ["4000/4000", "halfway", "inner 4000", "loading"]
        page.goto(f"/jobs/{silent.id}")
        expect(page.locator(".log:empty")).to_have_attribute("data-when-empty", "It wrote nothing.")


def test_a_failed_array_opens_on_its_failure_with_escapes_left_out(machine, visit):
    script = r"""
printf '\033]0;title\007\033]8;;file:///a\033\\task\033]8;;\033\\ \033(B\033[m%s\n' $TREADLE_TASK
printf '\033[2K\033[1G%s/3' 1 2 3
test $TREADLE_TASK != 7
"""
    with opened(machine, "web") as link:
        job = machine.client.wait(machine.client.submit(script, array="5-8", chdir=machine.work))
        page = visit(link.replace("/#", f"/jobs/{job.id}#"))
        expect(page.locator(".log")).to_have_text("task 7 3/3")


def test_hidden_tabs_leave_the_browsers_connections_to_the_others(machine, visit):
    def hide(tab, hidden):
        tab.evaluate("value => Object.defineProperty(document, 'hidden', {value, configurable: true})", hidden)
        tab.evaluate("dispatchEvent(new Event('visibilitychange'))")

    with opened(machine, "web") as link:
        job = machine.client.submit(["sh", "-c", TALKER], chdir=machine.work)
        first = visit(link.replace("/#", f"/jobs/{job.id}#"))
        for tab in (first, *(first.context.new_page() for _ in range(6))):
            if tab is not first:
                tab.goto(f"/jobs/{job.id}")
            expect(tab.locator(".log")).to_have_text("<b>one</b> red 100%")
            hide(tab, True)
        (machine.work / "go").touch()
        hide(first, False)
        expect(first.locator(".log")).to_have_text("<b>one</b> red 100% é two")


def test_the_browser_is_given_a_link_that_works_once(machine, visit, tmp_path):
    noted = tmp_path / "link"
    noter = shlex.join(
        [sys.executable, "-c", "import sys; print(sys.argv[2], file=open(sys.argv[1], 'w'))", str(noted)]
    )
    with opened(machine, "web", "--port=0", env={"BROWSER": f"{noter} %s"}) as link:
        origin, secret = link.split("/#token=")
        assert secret not in written(noted)
        expect(visit(written(noted)).locator("h1")).to_contain_text("free")
        expect(visit(written(noted)).get_by_label("Ticket")).to_be_visible()
        assert [status(f"{origin}/pages/jobs", token) for token in ("", "wrong", secret)] == [401, 401, 200]
        assert status(f"{origin}/metrics") == 401
        expect(visit(link.replace("/#", "/jobs/#")).locator("h1")).to_have_text("Jobs")


def test_web_reaches_a_cluster_with_a_users_ticket(lab, visit):
    with opened(lab.machine("laptop"), "web", env={"TREADLE_MANAGER": lab.ticket(user="ann")}) as link:
        page = visit(link)
        expect(page.get_by_title("Your jobs")).to_have_text("ann")
        expect(page.locator("h1")).to_have_text("18 of 20 GPUs free")


@pytest.mark.parametrize("command", ["web", "demo"])
def test_a_port_that_is_taken_is_named(lab, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on port {port}" in lab.head.treadle(command, "--port", port, code=1).stderr


def test_the_demo_is_labelled_busy_and_leaves_nothing(visit, tmp_path):
    said = []
    with opened(Machine(tmp_path / "home", tmp_path), "demo", said=said) as link:
        home = Path(re.search(r"TREADLE_HOME=(\S+)", "".join(said))[1])
        page = visit(link)
        expect(page.locator(".banner")).to_contain_text("made-up")
        expect(page.locator(".row")).to_have_count(11)
        expect(page.locator(".row").first).to_contain_text("Fake GPU")
        expect(page.locator(".axis")).to_contain_text(re.compile("(1 h|59 min).* ago"))
        expect(page.locator("#own")).to_contain_text("running")
        expect(page.locator(".device-cells .idle").first).to_contain_text(re.compile("idle for (1 h|5. min)"))
        page.locator("a.device-cell.held").first.click()
        expect(page.locator(".log")).to_contain_text("not really running")
    assert not home.exists()


def test_top_prints_once_into_a_pipe(lab):
    lab.submit("ann", "[red]pre\x1b[2Jtrain", gpus=8)
    lab.submit("bob", "on hold", held=True)
    lab.submit("bob", "later", gpus=8, tasks=2, gang=True)
    printed = lab.head.treadle("top").stdout
    assert printed.startswith("10 of 20 GPUs free, up to 8 on one node. 1 job running, 1 waiting for 16 GPUs, 1 held")
    assert re.search(r"big\d +######## +ann:\[red\]pre\\x1b\[2Jtrain", printed)
    assert re.search(r"small +oo \? X +\(used outside Treadle by guest\) \(failed: ECC errors\)", printed)
    assert re.search(r"later \(bob, .*\): \w", printed)
    assert "on hold" not in printed
    assert lab.head.json("top")["free_milli"] == 10_000
    lab.submit("bob", "no-gpu", gpus=0)
    assert "Held by ann 8\n" in lab.head.treadle("top").stdout


def test_top_keeps_a_terminal_up_to_date(lab):
    ours, theirs = pty.openpty()
    process = lab.head.popen("top", stdout=theirs, env={"TERM": "xterm", "NO_COLOR": "1", "LINES": "7"})
    os.close(theirs)

    def await_text(text):
        seen = b""
        while text not in seen:
            seen += os.read(ours, 4096)

    try:
        await_text(b"and 2 more nodes")
        lab.submit("ann", "late")
        await_text(b"1 job running")
    finally:
        process.send_signal(signal.SIGINT)
        errors = process.communicate()[1]
        os.close(ours)
    assert (process.returncode, errors) == (0, "")


def test_web_on_a_node_acts_as_its_local_user_and_searches_postgresql(needs, visit):
    needs(os.geteuid() == 0 and Postgres.PROGRAMS, "root and PostgreSQL")
    with Cluster("[manager]\nallow_root = true", postgres=True) as cluster:
        node = cluster.start().add_node("n1", 'isolation = "none"')
        for name in ("100% Über", "1000 Über"):
            cluster.submit("true", name=name, hold=True)
        with opened(node, "web", user=ANN) as link:
            page = visit(link.replace("/#", "/jobs?q=100%25+BER#"))
            expect(page.get_by_title("Your jobs")).to_have_text(ANN)
            expect(page.locator("tbody .clip")).to_have_text(["100% Über"])
