"""The pages of a real manager, in Chromium."""

import re
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

from tests.live.rig import Cluster, written
from tests.web.rig import Lab, pretend_agents
from treadle.demo.lab import node
from treadle.manager.operations.forecasts import SMALL
from treadle.model.job import Placing
from treadle.protocol.batch import BatchJob
from treadle.protocol.client import Book, Drain, ListTokens, RemoveNodes, RevokeToken, Submit
from treadle.protocol.program import Program

MARKUP = """"'><img src=x onerror="document.title='run'">"""
ON_BIG1 = Placing(where=("node.name = big1",))


def device_cells(page, name):
    return page.locator(".row", has=page.get_by_role("link", name=name, exact=True)).locator(".device-cell")


def cells(page, text):
    return page.locator("tbody tr", has_text=text).locator("th, td")


def press_tab_until(page, target):
    expect(target).to_be_visible()
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"Tab never reaches {target}")


def test_the_overview_says_what_is_free_and_who_has_the_rest(lab, visit):
    page = visit(lab.link("bob"))
    expect(page.locator("h1")).to_have_text("18 of 20 GPUs free")
    expect(device_cells(page, "small")).to_have_text(["2 free", re.compile("guest"), re.compile("failed.*ECC errors")])

    lab.submit("ann", "pretrain", gpus=4, placing=ON_BIG1)
    lab.submit("bob", "notebook", gpus=0.5, behaviour="idles", placing=ON_BIG1)
    lab.submit("bob", "huge", gpus=8, placing=ON_BIG1)
    expect(page.locator("h1")).to_have_text("13 of 20 GPUs free")
    expect(page.locator("#own li")).to_contain_text([re.compile("running.*notebook", re.DOTALL), "huge"])
    expect(device_cells(page, "big1").filter(has_text="pretrain")).to_have_attribute("style", "--n:4")
    expect(page.locator(".device-cells .idle")).to_contain_text("idle for 25 min")
    expect(page.locator(".holdings tr")).to_have_text(
        [re.compile(r"ann\s+4\s+1 job"), re.compile(r"bob\s+0.5\s+1 job")]
    )
    expect(page.locator(".waiters li")).to_contain_text(["no suitable node has 8 GPUs free"])
    assert page.locator("path.used").get_attribute("d").endswith("V77.5H200V100Z")  # 4.5 of 20
    holds_more = visit(lab.link("ann"))
    expect(holds_more.locator(".lead")).to_have_text(re.compile("10 of 20 GPUs free.*3 kept for waiting", re.DOTALL))


def test_free_devices_that_the_headline_does_not_count_are_named(lab, visit):
    node = lab.add_node("cards", '[[node.devices.listed]]\nkind = "acme.example/fpga"\ncount = 2')
    try:
        expect(device_cells(visit(lab.link("bob")), "cards")).to_have_text([re.compile(r"2 free\s*acme.example/fpga")])
    finally:
        lab.head.treadle("remove", "cards")
        node.stop("agent")


def test_drained_and_booked_devices_are_not_free(lab, visit):
    call = lab.client.connection.call
    call(Drain(("big2",), "new driver"))
    call(Book(3_600_000, nodes=("big1",), user="ann", devices_milli={"gpu": 3000}))
    page = visit(lab.link("bob"))
    expect(page.locator("h1")).to_have_text("7 of 20 GPUs free")
    expect(device_cells(page, "big1").filter(has_text="for ann")).to_have_attribute("style", "--n:3")
    call(Book(3_600_000, nodes=("small",)))
    expect(page.locator("h1")).to_have_text("5 of 20 GPUs free")
    page.goto("/nodes")
    expect(page.locator("tbody td:nth-child(4)")).to_have_text(["5 of 8 GPUs", "0 of 8 GPUs", "0 of 4 GPUs"])
    expect(cells(page, "small").last).to_contain_text("booked for maintenance")
    page.get_by_role("link", name="big2").click()
    expect(page.locator(".facts")).to_contain_text("Nothing: drained")
    expect(page.locator("#devices .state")).to_have_text(["closed"] * 8)


def test_a_large_cluster_shows_every_node(visit):
    with Cluster() as cluster:
        nodes = [node(f"n{index}", 2, 40, rack=1) for index in range(400)]
        cluster.start().enter_context(pretend_agents(cluster.head.home, nodes, report_s=30))
        cluster.await_node("n399")
        page = visit(f"https://{cluster.head.listen}/#token={cluster.ticket().partition('@')[0]}")
        expect(page.locator(".dense .row > a")).to_have_text([spec.name for spec in nodes])


def test_queues_and_usage(lab, visit):
    for _ in range(3):
        lab.submit("ann", "segment", gpus=2, queue="lab.vision", project="survey")
    page = visit(lab.link("bob", "/queues"))
    expect(cells(page, "vision")).to_have_text(["vision", "", "2", "4", "4", "2", "2", "1", "0"])
    page.get_by_role("link", name="CPUs").click()
    expect(cells(page, "vision").nth(3)).to_have_text("32")
    page.get_by_role("link", name="vision").click()
    expect(page.locator("tbody tr")).to_have_count(3)
    page.get_by_role("link", name="Usage").click()
    expect(cells(page, "ann").last).to_contain_text("lab.vision")
    expect(page.locator("#budgets tbody td").nth(2)).to_have_text("1,000.00")
    page.get_by_role("link", name="Project").click()
    expect(page.get_by_role("row", name="survey").first).to_contain_text("ann")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert ",ann,root.lab.vision,survey," in download.value.path().read_text()
    page.goto("/usage?page=2")
    expect(cells(page, "ann").last).to_contain_text("lab.vision")
    page.get_by_label("Last day").fill("2001-01-01")
    expect(page.get_by_text("Nothing ran on those days")).to_be_visible()


def test_search_and_filters_live_in_the_address(lab, visit):
    for user, name in (("ann", "Find_me"), ("ann", "findXme"), ("bob", "find_me too")):
        lab.submit(user, name)
    page = visit(lab.link("ann", "/jobs"))
    names = page.locator("tbody .clip")
    page.get_by_label("Search").fill("find_me")
    expect(names).to_have_text(["find_me too", "Find_me"])
    page.get_by_label("User").fill("an ")
    page.get_by_label("State").select_option("running")
    expect(names).to_have_text(["Find_me"])
    assert page.url.endswith("/jobs?q=find_me&user=an+&state=running")

    page.reload()
    expect(names).to_have_text(["Find_me"])
    names.get_by_role("link").click()
    expect(page.locator("h1")).to_contain_text("Find_me")
    page.go_back()
    expect(page.get_by_label("Search")).to_have_value("find_me")
    page.get_by_label("State").select_option("failed")
    page.get_by_role("link", name="Show them all").click()
    expect(page.get_by_label("Search")).to_have_value("")


def test_long_lists_come_in_pages(lab, visit):
    made = [lab.submit("ann", "paged", held=True).id for _ in range(102)]
    page = visit(lab.link("ann", "/jobs?q=paged"))
    expect(page.locator("tbody tr")).to_have_count(100)
    page.get_by_role("link", name="Next").click()
    expect(page.locator("tbody td:first-child")).to_have_text([made[1], made[0]])


def test_a_job_is_steered_by_keyboard_alone(lab, visit):
    job = lab.submit("ann", "steered", gpus=2, held=True)
    page = visit(lab.link("ann"))
    page.on("dialog", lambda question: question.accept())
    press_tab_until(page, page.get_by_role("link", name="Jobs", exact=True))
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Jobs")
    page.keyboard.type("/steered")
    expect(page.locator("tbody tr")).to_have_count(1)
    press_tab_until(page, page.get_by_role("link", name="steered"))
    page.keyboard.press("Enter")
    press_tab_until(page, page.get_by_label("Priority"))
    page.keyboard.type("-3\n")
    expect(page.locator(".facts div", has_text="Priority")).to_contain_text("-3")
    press_tab_until(page, page.get_by_role("button", name="Release"))
    page.keyboard.press("Enter")
    expect(page.locator("#tasks")).to_contain_text(re.compile(r"gpu=\d, \d.*\d+%", re.DOTALL))
    press_tab_until(page, page.get_by_role("button", name="Kill"))
    page.keyboard.press("Enter")
    expect(page.locator("h1 .state")).to_have_text("killed")
    assert lab.client.job(job).message == "killed by ann"
    press_tab_until(page, page.get_by_role("button", name="Run again"))
    page.keyboard.press("Enter")
    expect(page.locator(".log")).to_contain_text(re.compile("not really running.*not really running", re.DOTALL))


def test_a_job_s_record_is_its_owner_s_and_is_submitted_again_with_changes(lab, visit):
    program = Program(("train.sh", "--key=<b>hunter2"), b"echo '</pre><b>'", env={"TOKEN": "swordfish"})
    job = lab.users["ann"].connection.call(Submit(program, memory_mib=4096, cpu_milli=2000))
    page = visit(lab.link("ann", f"/jobs/{job.id}"))
    expect(page.locator("#command")).to_contain_text(
        re.compile("--key=<b>hunter2.*--memory 4G.*'</pre><b>'", re.DOTALL)
    )
    expect(page.locator("#use")).to_contain_text(re.compile("Peak memory.* of 4 GiB", re.DOTALL))
    assert "swordfish" not in page.content()
    stranger = visit(lab.link("bob", f"/jobs/{job.id}"))
    expect(stranger.get_by_text("Only ann and admins can see")).to_be_visible()
    assert "hunter2" not in stranger.content()

    page.get_by_label("Memory, GiB").fill("1.5")
    page.get_by_label("GPUs", exact=True).fill("1")
    page.get_by_role("button", name="Submit as a new job").click()
    expect(page.locator("h1")).to_contain_text(f"job {int(job.id) + 1}")
    expect(page.locator("#command")).to_contain_text("--cpus 2 --memory 1536M --gpus 1")


def test_a_job_on_a_node_that_is_down_says_so_and_shows_its_last_words(visit):
    with Cluster("[manager]\nallow_root = true") as cluster:
        machine = cluster.start().add_node("a")
        failed = cluster.client.wait(cluster.submit("seq 20000; echo it went wrong >&2; exit 1"))
        running = cluster.submit("echo up >up; exec sleep 600")
        written(cluster.work / "up")
        machine.stop("agent")
        try:
            page = visit(f"https://{cluster.head.listen}/jobs/{failed.id}#token={cluster.ticket().partition('@')[0]}")
            expect(page.locator(".log")).to_contain_text(re.compile("out of reach.*20000.it went wrong", re.DOTALL))
            page.goto(f"/jobs/{running.id}")
            expect(page.locator("#message")).to_contain_text("It is cut off, as node a cannot be reached")
            expect(page.locator(".log")).to_contain_text("out of reach")
        finally:
            machine.start("agent")


def test_only_a_job_s_node_can_say_that_there_is_no_output_yet(visit):
    with Cluster("[manager]\nallow_root = true") as cluster:
        machine = cluster.start().add_node("a")
        silent = cluster.submit("echo up >up; exec sleep 600")
        written(cluster.work / "up")
        page = visit(f"https://{cluster.head.listen}/jobs/{silent.id}#token={cluster.ticket().partition('@')[0]}")
        expect(page.locator(".log")).to_have_attribute("data-when-empty", "No output yet.")
        machine.stop("agent")
        try:
            page.reload()
            expect(page.locator(".log")).to_contain_text("out of reach")
            expect(page.locator(".log")).to_have_attribute("data-when-empty", "Reading the output…")
        finally:
            machine.start("agent")


def test_the_overview_tells_only_its_reader_of_a_limit_that_they_have_reached(lab, visit):
    lab.users["eve"] = lab.remote_client("eve")
    hers, his = visit(lab.link("eve")), visit(lab.link("bob"))
    lab.submit("eve", "all she may have", gpus=2)
    expect(hers.locator("#own-limit")).to_have_text(
        "A new job of yours could not start: user eve is at the limit of 2 GPUs"
    )
    expect(his.locator("h1")).to_have_text("16 of 20 GPUs free")
    expect(his.locator("#own-limit")).to_have_count(0)


def test_a_large_cluster_s_jobs_are_shown_at_once_and_their_expected_times_later(visit):
    with Lab() as lab:  # of its own, so that it has no forecast yet
        lab.submit("ann", "sweep", gpus=8, time_limit_ms=3_600_000, batch=BatchJob(elements=tuple(range(SMALL))))
        page = visit(lab.link("ann", "/queues"))
        page.route(re.compile("first_look=false"), lambda refresh: refresh.abort())
        page.get_by_role("link", name="Jobs", exact=True).click()
        expect(page.locator("tbody")).to_contain_text("sweep")
        assert "ends in" not in page.locator("tbody").inner_text()
        page.unroute_all()
        expect(page.locator("tbody")).to_contain_text("ends in")


def test_an_update_keeps_the_focus_and_half_typed_text(lab, visit):
    page = visit(lab.link("boss", "/nodes/big1"))
    page.get_by_label("Reason").fill("half a thou")
    lab.submit("ann", "newcomer", placing=ON_BIG1)
    expect(page.locator("#devices")).to_contain_text("newcomer")
    page.keyboard.type("ght\n")
    expect(page.locator("h1 .state")).to_have_text("draining")
    assert lab.client.nodes("big1")[0].reason == "half a thought"
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("h1 .state")).to_have_text("up")


def test_a_double_click_acts_once_however_soon_the_page_changes(lab, visit):
    def slow_double_click(page, name, then):
        box = page.get_by_role("button", name=name, exact=True).bounding_box()
        page.mouse.click(box["x"] + box["width"] - 9, box["y"] + 9)
        expect(page.get_by_role("button", name=then)).to_be_visible()
        posts = []
        page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
        with page.expect_response("**/pages/**"):
            page.get_by_role("button", name=then).hover()
            page.mouse.down(click_count=2)
            page.mouse.up(click_count=2)
        assert not posts

    page = visit(lab.link("boss", "/nodes/big1"))
    page.get_by_label("Reason").fill("new driver")
    slow_double_click(page, "Drain", then="Resume")
    job = lab.submit("ann", "twice", placing=ON_BIG1)
    page.goto(f"/jobs/{job.id}")
    slow_double_click(page, "Hold", then="Release")
    assert lab.client.job(job).held
    assert lab.client.nodes("big1")[0].state == "drained"


def test_a_draining_node_is_emptied_from_its_page(lab, visit):
    job = lab.submit("ann", "in the way", placing=ON_BIG1)
    lab.client.connection.call(Drain(("big1",), "new driver"))
    page = visit(lab.link("boss", "/nodes/big1"))
    page.on("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Requeue what runs").click()
    expect(page.locator("h1 .state")).to_have_text("drained")
    assert (lab.client.job(job).state, lab.client.nodes("big1")[0].reason) == ("waiting", "new driver")


def test_a_node_that_went_down_and_came_back_with_fewer_devices(lab, visit):
    lab.client.connection.call(Drain(("big1", "big2", "small"), "so that it runs elsewhere"))
    with pretend_agents(lab.head.home, [node("shrunk", 2, 40, rack=1)], report_s=1):
        lab.await_node("shrunk")
        job = lab.submit("ann", "cut off")
    page = visit(lab.link("boss", f"/jobs/{job.id}"))
    expect(page.locator(".log")).to_contain_text("out of reach")
    page.goto("/")
    expect(device_cells(page, "shrunk").last).to_have_text("down")
    with pretend_agents(lab.head.home, [node("shrunk", 1, 40, rack=1)], report_s=1):
        page.goto("/nodes/shrunk")
        expect(page.locator("h1 .state")).to_contain_text("drain")
        page.get_by_role("button", name="Resume").click()
        expect(page.get_by_role("alert")).to_contain_text("“Allow missing devices” accepts it as it is")
        page.get_by_label("Allow missing devices").check()
        page.get_by_role("button", name="Resume").click()
        expect(page.locator("h1 .state")).to_have_text("up")
        lab.client.kill(job)
        lab.client.wait(job)
    lab.client.connection.call(RemoveNodes(("shrunk",), force=True))


def test_mistakes_and_the_skip_link_lead_to_the_right_page(lab, visit):
    job = lab.submit("ann", "on hold", held=True)
    page = visit(lab.link("ann", "/jobs/?state=held"))
    expect(page.locator("tbody .clip")).to_have_text(["on hold"])
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_be_focused()
    page.get_by_role("link", name="on hold").click()
    page.get_by_label("Priority").fill("99999999999")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("“Set priority” failed: “Priority” cannot be 99999999999.")
    page.go_back()
    expect(page.locator("h1")).to_have_text("Jobs")
    page.goto(f"/job/{job.id}")
    expect(page.locator("main")).to_contain_text("There is no page at this address")


def test_nodes_are_matched_and_described(lab, visit):
    page = visit(lab.link("ann", "/nodes"))
    page.get_by_label("Expression").fill("gpu.memory >= 40G")
    expect(page.locator("tbody td:first-child")).to_have_text(["big1", "big2"])
    expect(page.locator("#verdict")).to_contain_text("rules out 1")
    page.get_by_label("Expression").fill("gpu.memory >=")
    expect(page.locator("#verdict .failed")).to_be_visible()
    page.get_by_role("link", name="big1").click()
    expect(page.locator("#attributes")).to_contain_text(re.compile(r"driver\s*570.86\s*version"))
    expect(page.locator("#links tr").nth(1).locator("td")).to_have_text(["", *["100"] * 3, *["10"] * 4])
    expect(page.locator(".facts")).to_contain_text("pretend")


def test_pages_keep_the_permissions_of_the_api(lab, visit):
    job = lab.submit("ann", "private")
    page = visit(lab.link("bob", f"/jobs/{job.id}"))
    expect(page.locator("main")).to_contain_text("Only ann and admins")
    expect(page.locator("main button:enabled, #tasks, .log")).to_have_count(0)
    expect(page.get_by_role("button", name="Kill")).to_have_accessible_description(re.compile("Only ann and admins"))
    page.goto("/nodes/big1")
    expect(page.locator("#devices")).to_be_visible()
    expect(page.get_by_role("button", name="Drain")).to_be_disabled()
    expect(page.locator("main")).to_contain_text("Only an admin can drain")
    page.goto("/what-if")
    expect(page.locator("main")).to_contain_text("Only an admin may do this")
    expect(page.get_by_role("link", name="What if")).to_have_count(0)

    assert lab.http("/pages/jobs", tls=True)[0] == 401
    bob = {"Authorization": f"Bearer {lab.ticket(user='bob').partition('@')[0]}"}
    assert lab.http("/pages/what-if/report?nodes=2", headers=bob, tls=True)[0] == 403
    machine = {"Authorization": f"Bearer {lab.ticket('join').partition('@')[0]}"}
    assert lab.http("/pages/jobs", headers=machine, tls=True)[0] == 403


def test_a_ticket_signs_in_until_it_is_revoked(lab, visit):
    page = visit(f"https://{lab.head.listen}/queues")
    page.get_by_label("Ticket").fill("nonsense é")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("does not know this token")
    page.get_by_label("Ticket").fill(f" {lab.ticket(user='carol')} ")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Queues")
    call = lab.client.connection.call
    call(RevokeToken(next(token.id for token in call(ListTokens()) if token.name == "carol")))
    expect(page.get_by_label("Ticket")).to_be_visible()


def test_another_site_cannot_act_for_a_reader_who_is_signed_in(lab, visit):
    job = lab.submit("ann", "safe")
    page = visit(lab.link("ann"))
    expect(page.locator("h1")).to_contain_text("free")
    assert "token" not in page.url
    origin = page.url

    class Elsewhere(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"<!doctype html><p>Another site")

    with HTTPServer(("127.0.0.1", 0), Elsewhere) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        with page.expect_response("**/v1/kill") as answer:
            request = {"method": "POST", "mode": "no-cors", "credentials": "include"}
            request["body"] = f'{{"which": {{"ids": ["{job.id}"]}}}}'
            page.evaluate("([url, request]) => fetch(url, request).catch(() => {})", [f"{origin}v1/kill", request])
        assert answer.value.status == 401
        assert page.evaluate("localStorage.length") == 0
        page.close()
        server.shutdown()
    assert lab.client.job(job).state == "running"


def test_what_users_write_stays_text(lab, visit):
    lab.users[MARKUP] = lab.remote_client(MARKUP)
    job = lab.submit(MARKUP, MARKUP, placing=ON_BIG1)
    lab.submit(MARKUP, MARKUP, held=True)
    lab.client.add_attributes({"big1": {"note": MARKUP}})
    lab.client.connection.call(Drain(("big1",), MARKUP))
    page = visit(lab.link("boss"))
    for address in ("/", "/jobs", f"/jobs/{job.id}", "/usage", "/nodes", "/nodes/big1", f"/jobs/{MARKUP}"):
        page.goto(address)
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("main img")).to_have_count(0)
    page.goto(f"/nodes?where={MARKUP}")
    expect(page.get_by_label("Expression")).to_have_value(MARKUP)
    expect(page.locator("main img")).to_have_count(0)


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("/jobs/999999", "There is no job 999999"),
        ("/nodes/bog1", "did you mean big1?"),
        ("/jobs?page=0", "must be a number from 1 to 1,000,000"),
        ("/jobs?state=asleep", "must be one of running, waiting, deferred, held,"),
        ("/usage?start=soon", "must be a date such as"),
        ("/jobs?page=9999", "The list ends before this page"),
        ("/jobs/1/why?first_look=true", "There is no page at this address"),
        ("/jbos", "There is no page at this address"),
        ("/jobs?q=%00", "must be plain text"),
    ],
)
def test_a_wrong_address_is_explained(lab, address, cause):
    assert cause in lab.http(f"/pages{address}")[1]


def test_light_dark_and_narrow(lab, visit):
    def lightness(page):
        expect(page.locator("h1")).to_be_visible()
        return int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    page = visit(lab.link("boss"), color_scheme="dark", viewport={"width": 390, "height": 800})
    assert lightness(page) < 50
    page.get_by_role("button", name="Theme").click()
    job = f"/jobs/{lab.submit('boss', 'narrow').id}"
    for address in ("/", "/jobs", job, "/queues", "/usage", "/nodes", "/nodes/big1", "/what-if", "/notifications"):
        page.goto(address)
        assert lightness(page) > 200
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, address


def test_the_page_of_an_array_s_last_element_kills_only_that(lab, visit):
    array = lab.submit("ann", "elements", batch=BatchJob(elements=(1, 2)), held=True).id
    page = visit(lab.link("ann", "/jobs"))
    page.on("dialog", lambda dialog: dialog.accept())
    page.locator("tbody tr", has_text=f"{array}_2").get_by_role("link").first.click()
    page.get_by_role("button", name="Kill").click()
    expect(page.locator("h1 .state")).to_have_text("killed")
    assert [lab.client.job(f"{array}_{index}").state for index in (1, 2)] == ["waiting", "killed"]


def test_the_page_of_an_array_holds_and_kills_all_of_it(lab, visit):
    array = lab.submit("ann", "elements", batch=BatchJob(elements=(1, 2, 3), max_running=1)).id
    page = visit(lab.link("ann", f"/jobs/{array}"))
    page.on("dialog", lambda dialog: dialog.accept())
    expect(page.locator("h1")).to_have_text(f"elements job {array} running")
    expect(page.locator("#output h2")).to_have_text(f"Output of {array}_1")
    page.get_by_role("button", name="Hold").click()
    expect(page.locator("#elements .state")).to_have_text(["running", "held", "held"])
    page.get_by_role("button", name="Release").click()
    expect(page.locator("#elements .state")).to_have_text(["running", "deferred", "deferred"])
    page.get_by_role("button", name="Kill").click()
    expect(page.locator("#elements .state")).to_have_text(["killed"] * 3)


def test_the_jobs_that_start_first_are_listed_first_and_fit_a_phone(lab, visit):
    for _ in range(2):
        lab.submit("bob", "wall", gpus=8, time_limit_ms=7_200_000)
    array = lab.submit("ann", "sweep", gpus=8, batch=BatchJob(elements=tuple(range(1, 9))), time_limit_ms=60_000).id
    alone = lab.submit("ann", "alone", gpus=8, priority=-1).id
    lab.submit("ann", "later", held=True)
    page = visit(lab.link("ann"), viewport={"width": 360, "height": 800})
    waiting = page.locator("#own li:has(.state.waiting) > a")
    expect(waiting).to_have_text([f"sweep {array}_1", f"alone {alone}"])

    page.goto("/jobs")
    expect(page.locator("#jobs .state:is(.waiting, .held)")).to_have_text(["waiting"] * 9 + ["held"])
    expect(page.locator("tr", has_text="alone").locator(".expected")).to_contain_text(re.compile(r"starts? in \d"))
    assert page.locator("#jobs").evaluate("list => list.scrollWidth <= list.clientWidth")


def test_a_user_chooses_their_notifications_and_more_idle_time(lab, visit):
    page = visit(lab.link("bob"))
    page.get_by_role("link", name="Notifications").click()
    page.get_by_label("failure").check()
    page.get_by_label("idle").uncheck()
    with page.expect_response("**/v1/subscribe") as answer:
        page.get_by_role("button", name="Save").click()
    assert answer.value.json()["events"] == ["failure"]

    job = lab.submit("bob", "notebook", gpus=1, behaviour="idles", idle_limit_ms=3_600_000)
    page.goto(f"/jobs/{job.id}")
    page.get_by_label("Idle limit in hours").fill("1.5")
    page.get_by_role("button", name="Set idle limit").click()
    expect(page.locator(".facts div", has_text="Idle limit")).to_contain_text("1 h 30 min")
    expect(page.locator("#message")).to_contain_text("it reaches its idle limit in")
