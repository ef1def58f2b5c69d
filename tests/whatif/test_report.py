"""Reports, opened in Chromium."""

import csv
import shutil
import subprocess
from collections import Counter
from contextlib import closing

import pytest
from playwright.sync_api import sync_playwright

import treadle
from tests.web.rig import CHROMIUM, launch_browser
from treadle.whatif.outcome import waited_by_queue
from treadle.whatif.report import render

SECTIONS = ["Use over time", "Waits", "Waiting time by cause", "Timeline of jobs"]
TWO = "id,submit,user,queue,duration\nfirst,0,ann,a,10m\nsecond,0,bob,b,30m\n"
HOSTILE = '"><img src=x onerror=alert(1)></title></style><script>alert(1)</script>{{ 7*7 }}'


@pytest.fixture(scope="module")
def browser(needs):
    needs(CHROMIUM, "Chromium")
    with sync_playwright() as playwright, closing(launch_browser(playwright)) as chromium:
        yield chromium


@pytest.fixture
def view(browser, tmp_path):
    """Opens report.html, which must fetch nothing, break no rule of its policy, and fit a phone's width."""
    with closing(browser.new_context(offline=True, viewport={"width": 400, "height": 800})) as context:

        def view():
            path, page, faults = tmp_path / "report.html", context.new_page(), []
            page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
            page.on("console", lambda message: faults.append(message.text))
            page.goto(path.as_uri())
            assert not faults
            assert path.stat().st_size < 5 * 2**20
            assert page.evaluate("document.documentElement.scrollWidth") == 400
            edges = page.locator("td span").evaluate_all("all => all.map(it => it.getBoundingClientRect().right)")
            assert 0 < max(edges) <= 400
            return page

        yield view


def test_two_jobs_are_drawn_to_scale(view, run, write):
    run("replay", write("jobs.csv", TWO), "--nodes", "1 x 1G, 1 cpus", "--report", "report.html")
    page = view()
    assert "2 jobs finished in 40 min" in page.locator("section").first.inner_text()
    assert page.locator("h2").all_inner_texts()[:4] == SECTIONS
    ran_first, waited, ran_second = (each.bounding_box() for each in page.locator(".jobs i").all())
    assert (waited["x"], waited["width"]) == pytest.approx((ran_first["x"], ran_first["width"]))
    assert (ran_second["x"], ran_second["width"]) == pytest.approx(
        (waited["x"] + waited["width"], 3 * waited["width"]), abs=1
    )
    assert page.locator(".causes").inner_text().split() == ["no", "room", "5", "min"]
    plot, lower = (page.locator(selector).bounding_box() for selector in (".plot:has(.area)", ".area.c0"))
    assert (lower["width"], lower["height"]) == pytest.approx((plot["width"] / 4, plot["height"]), abs=2)


def test_a_comparison_leads_with_dropped_jobs(view, lab, tmp_path):
    treadle.write_report(treadle.compare(lab, "nodes=-1"), tmp_path / "report.html")
    page = view()
    assert page.locator(".conclusion p").first.inner_text().startswith("3 jobs would no longer finish")
    assert page.locator("h2").all_inner_texts()[1:6] == [*SECTIONS, "Differences with nodes=-1"]
    assert page.locator(".jobs .figure", has_text="stuck").count() == 3


def test_a_sweep_shows_which_values_meet_the_goal(view, write, run):
    trace = ("sweep", write("jobs.csv", TWO), "--nodes", "1 x 1G, 1 cpus", "--report", "report.html")
    run(*trace, "--vary", "nodes=1..3", "--goal", "max wait < 1m")
    page = view()
    assert page.locator(".conclusion").inner_text().startswith("nodes=2 is the first to meet the goal")
    assert [each.get_attribute("class") for each in page.locator(".points i").all()] == ["missed", "met", "met"]
    assert page.locator("figcaption").all_inner_texts()[:2] == ["Baseline", "With nodes=2"]


@pytest.mark.parametrize("devices", [0, 12])
def test_on_a4_tables_are_whole_and_headings_stay_with_their_charts(view, needs, write, tmp_path, devices):
    """Each kind of device adds a column."""
    needs(shutil.which("pdftotext"), "Poppler")
    size = "1G, 1 cpus" + "".join(f", 1 acme.com/kind{number}" for number in range(devices))
    rows = (f'job{n},{n * 600},user{n % 9},queue{n % 3},{n % 7 + 1}h,"{size}"\n' for n in range(60))
    trace = write("jobs.csv", "id,submit,user,queue,duration,resources\n" + "".join(rows))
    comparison = treadle.compare(treadle.load_scenario(trace, nodes=f"2 x {size}"), "nodes=3", workers=1)
    treadle.write_report(comparison, tmp_path / "report.html")
    page = view()
    printed = subprocess.check_output(["pdftotext", "-raw", "-", "-"], input=page.pdf(format="A4")).decode()
    sheets = [" ".join(sheet.split()) for sheet in printed.split("\f")]
    figures = Counter(page.locator("td span").all_inner_texts())
    assert page.locator("table", has_text="user0").first.locator("th").count() == 6 + devices
    assert not [text for text, count in figures.items() if " ".join(sheets).count(text) < count]
    for heading in (*SECTIONS, "Single jobs"):
        (sheet,) = (sheet for sheet in sheets if heading in sheet)
        assert "With nodes=3" in sheet.partition(heading)[2]


def test_with_many_variants_every_sheet_says_what_it_shows(view, needs, write, tmp_path):
    needs(shutil.which("pdftotext"), "Poppler")
    rows = (f"job{n},{n * 600},user{n % 9},queue{n % 3},{n % 7 + 1}h\n" for n in range(60))
    scenario = treadle.load_scenario(
        write("jobs.csv", "id,submit,user,queue,duration\n" + "".join(rows)), nodes="2 x 1G, 1 cpus"
    )
    comparison = treadle.compare(scenario, *(f"nodes={n}" for n in range(3, 7)), workers=1)
    treadle.write_report(comparison, tmp_path / "report.html")
    printed = subprocess.check_output(["pdftotext", "-raw", "-", "-"], input=view().pdf(format="A4")).decode()
    headings = (*SECTIONS, "Single jobs", "Differences with nodes=", "How far to trust this")
    _, *later = filter(None, printed.split("\f"))
    assert later and not [sheet[:40] for sheet in later if not sheet.startswith(headings)]


def test_a_long_queue_name_is_broken_at_a_dot(view, write, tmp_path):
    queue = "root.engineering.recommendations.experiments.overnight"
    jobs = write("jobs.csv", f"id,queue,duration\na,{queue},1m\nb,other,1m\n")
    treadle.write_report(treadle.replay_trace(jobs), tmp_path / "report.html")
    page = view()
    page.set_viewport_size({"width": 320, "height": 800})
    lines_of_parts = """name => [...name.childNodes].filter(part => part.data).map(part => {
        const range = new Range();
        range.selectNode(part);
        return [...range.getClientRects()].map(line => line.top);
    })"""
    tops = page.locator("td span", has_text=queue).evaluate(lines_of_parts)
    assert {len(each) for each in tops} == {1} and tops[0] != tops[-1]


def test_names_stay_text(view, tmp_path):
    with (tmp_path / "jobs.csv").open("w", newline="") as file:
        rows = [(HOSTILE + name, HOSTILE + name, HOSTILE, "1m") for name in "ab"] + [("x" * 200, "cy", "q", "1m")]
        csv.writer(file).writerows([("id", "user", "queue", "duration"), *rows])
    scenario = treadle.load_scenario(tmp_path / "jobs.csv", nodes="1 x 1G, 1 cpus")
    treadle.write_report(treadle.compare(scenario, "nodes=3"), tmp_path / "report.html")
    page = view()
    assert page.locator("img, script").count() == 0
    assert page.locator(".jobs .name").first.get_attribute("title") == HOSTILE + "a"
    assert HOSTILE + "b" in page.locator("td").all_inner_texts()


def test_24000_jobs_of_many_users_in_many_queues(view, write, tmp_path):
    rows = (
        f"job{number},{number * 10},user{number % 3000},queue{number % 12},{number % 37 + 1}\n"
        for number in range(24_000)
    )
    trace = write("jobs.csv", "id,submit,user,queue,duration\n" + "".join(rows))
    treadle.write_report(treadle.replay_trace(trace, nodes="1 x 8G, 3 cpus"), tmp_path / "report.html")
    page = view()
    assert "24,000 jobs finished" in page.locator(".conclusion").inner_text()
    assert page.locator(".jobs .track").count() == 50
    assert page.locator(".legend").first.inner_text().endswith("other queues")


def test_the_sample_of_causes_adds_up_to_the_waits(lab):
    replay = lab.run()
    for queue, causes in waited_by_queue(replay).items():
        last_grants_ms = {row["job_id"]: row["allocated_ms"] for row in replay.containers()}
        waited_ms = sum(
            last_grants_ms[job["job_id"]] - job["submit_ms"] for job in replay.jobs() if job["queue"] == queue
        )
        assert sum(causes.values()) == pytest.approx(waited_ms, rel=0.03)


@pytest.mark.parametrize(("nodes", "doubted"), [("1 x 1G", True), ("2 x 1G", False)])
def test_a_replay_far_from_the_record_says_so_first(write, nodes, doubted):
    jobs = write("jobs.csv", "id,submit,start,finish\na,0,0,600\nb,0,0,600\n")
    first, _, _ = render(treadle.replay_trace(jobs, nodes=nodes)).partition("Use over time")
    assert ("mean turnaround is 15 min when replayed, and was 10 min" in first) == doubted
