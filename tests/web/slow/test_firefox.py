"""The main paths through the pages, in Firefox: `make test-web`."""

import pytest

from tests.live.rig import until
from tests.web.rig import opened
from tests.web.slow.marionette import ENTER, FIREFOX, Firefox


@pytest.fixture(scope="module")
def firefox(needs, tmp_path_factory):
    needs(FIREFOX, "Firefox")
    with Firefox() as browser:
        yield browser.start(tmp_path_factory.mktemp("profile"))


def test_a_researcher_signs_in_finds_a_job_runs_it_and_kills_it(lab, firefox):
    job = lab.submit("ann", "finetune", gpus=2, held=True)
    firefox.open(f"https://{lab.head.listen}/")
    firefox.type("[name=ticket]", lab.ticket(user="ann") + ENTER)
    firefox.await_text("h1", "18 of 20 GPUs free")
    firefox.await_text("#own", "1 held")
    firefox.click("nav [href='/jobs']")
    firefox.type("[name=user]", "an ")
    firefox.click(f"#job-{job.id} .clip a")
    firefox.await_text("#why", "held")
    firefox.click("#change-which-held button")
    firefox.await_text(".log", "not really running")
    firefox.click("#kill-which button")
    firefox.accept()
    firefox.await_text("h1", "killed")
    firefox.back()
    firefox.await_text(f"#job-{job.id}", "killed by ann")
    firefox.click("[data-do=sign-out]")
    firefox.await_text("button", "Sign in")


def test_an_admin_drains_a_node_outlasts_an_outage_and_compares(lab, firefox):
    lab.client.wait(lab.submit("ann", "past", seconds=1))
    firefox.open(lab.link("boss", "/nodes/big1"))
    firefox.type("[name=reason]", "new driver" + ENTER)
    firefox.await_text("h1", "drained")
    with lab.frozen():
        firefox.await_text("#outage", "s old")
    firefox.await_text("#outage[hidden] + #page h1", "drained")
    firefox.click("#resume-nodes button")
    firefox.await_text("h1 .state", "up")
    for address, text in (("/queues", "vision"), ("/usage", "ann"), ("/nodes", "small"), ("/what-if", "Compare")):
        firefox.click(f"nav [href='{address}']")
        firefox.await_text("main", text)
        assert firefox.evaluate("document.documentElement.scrollWidth <= innerWidth")
    firefox.type("[name=nodes]", "1 x 64G, 8 cpus, 2 gpus" + ENTER)
    until(lambda: firefox.evaluate("!!document.querySelector('.report')?.shadowRoot.querySelector('svg')"))


def test_real_output_is_followed_through_treadle_web(machine, firefox):
    with opened(machine, "web") as link:
        job = machine.client.submit(r"echo hello; printf '1%%\r100%%' >&2; sleep 600", chdir=machine.work)
        firefox.open(link.replace("/#", f"/jobs/{job.id}#"))
        firefox.await_text(".log", "hello\n100%")
