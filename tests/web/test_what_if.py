"""The why panel and the what-if page of a real manager, in Chromium."""

import re
import shlex

import pytest
from playwright.sync_api import expect

from tests.web.rig import opened
from treadle.whatif.history_report import without_flags
from treadle.whatif.load import RUNNING_SETTINGS
from treadle.whatif.recorded import NO_SITE_LIMITS, UNKNOWN_GROUPS

PHONE = {"width": 360, "height": 740}


@pytest.fixture
def waiting(lab):
    """A job that waits for its queue's maximum, on a cluster with a past."""
    for job in [lab.submit("ann", "past", gpus=4, seconds=1, queue="lab.vision") for _ in range(2)]:
        lab.client.wait(job)
    lab.submit("ann", "first", gpus=4, queue="lab.vision")
    return lab.submit("ann", "second", gpus=4, queue="lab.vision")


def compare(page, settings="", nodes=""):
    page.get_by_label("Change settings").fill(settings)
    page.get_by_label("Add nodes").fill(nodes)
    page.get_by_role("button", name="Compare").click()


def brightness(element, style):
    colour = element.evaluate("(element, style) => getComputedStyle(element)[style]", style)
    return max(map(int, re.findall(r"\d+", colour)[:3]))


def test_a_tried_remedy_leads_an_admin_to_its_comparison(lab, visit, waiting):
    page = visit(lab.link("boss", f"/jobs/{waiting.id}"))
    expect(page.locator("#why h2")).to_contain_text("queue root.lab.vision is at the limit of 4 GPUs")
    expect(page.locator("#remedies")).to_contain_text(re.compile(r"treadle.toml:\d+"))
    page.locator(".remedies li", has_text="maximum").get_by_role("link").first.click()
    expect(page.get_by_label("Change settings")).to_have_value(re.compile("lab.vision.maximum"))
    expect(page.locator(".conclusion h2")).to_contain_text("lab.vision.maximum")


def test_why_follows_the_job_in_two_tabs_at_once(lab, visit, waiting):
    pages = [visit(lab.link("ann", f"/jobs/{waiting.id}")) for _ in range(2)]
    for deed, blocker in (("Hold", "Held"), ("Release", "is at 4 GPUs of 4 GPUs")):
        pages[0].get_by_role("button", name=deed).click()
        for page in pages:
            expect(page.locator("#remedies li").first).to_contain_text(blocker)


def test_why_follows_the_expected_start_though_the_reason_stays(lab, visit):
    first = lab.submit("ann", "first", gpus=4, queue="lab.vision", time_limit_ms=3 * 3_600_000)
    page = visit(lab.link("ann", f"/jobs/{lab.submit('ann', 'second', gpus=4, queue='lab.vision').id}"))
    expect(page.locator("#remedies")).to_contain_text(re.compile("It starts in [23] h"))
    lab.head.treadle("change", first.id, "--time", "50m")
    expect(page.locator("#remedies")).to_contain_text(re.compile(r"It starts in [45]\d min"))


def test_a_question_waits_for_its_turn_and_through_an_outage(lab, visit, waiting):
    page = visit(lab.link("bob", "/jobs"))
    page.route("**/why", lambda route: route.fulfill(status=429, json={"error": "one at a time"}))
    page.goto(f"/jobs/{waiting.id}")
    expect(page.locator("#remedies")).to_contain_text("Waiting for a turn")
    page.route("**/why", lambda route: route.abort())
    expect(page.locator("#remedies")).to_contain_text("Waiting for the manager")
    page.unroute("**/why")
    expect(page.locator("#remedies")).to_contain_text("What blocks it")


def test_the_report_is_the_forms_and_can_be_sent_saved_and_run_again(lab, visit, waiting):
    page = visit(lab.link("boss", "/what-if"))
    compare(page, nodes="1")
    compare(page, '[queues.lab.vision]\nmaximum = "8 gpus"  # doubled', "1 x 64G, 8 cpus, 2 gpus")
    heading = "With queues.lab.vision.maximum=8 gpus and nodes=+1 x 64G, 8 cpus, 2 gpus"
    expect(page.locator(".conclusion h2")).to_have_text(heading)
    assert "--" not in page.locator(".report body").inner_text()

    program, *words = shlex.split(page.locator(".same-command code").inner_text())
    assert (program, *words[:3]) == ("treadle", "compare", "--history", "7d")
    assert lab.head.treadle(*words).stdout.startswith(heading)

    with page.expect_download() as download:
        page.get_by_role("link", name="Save the report").click()
    assert re.fullmatch(r"what-if-[\d-]{10}\.html", download.value.suggested_filename)
    saved = download.value.path().read_text()
    assert "<!doctype html>" in saved and heading in saved and "last 7 d, up to" in saved

    page.get_by_label("Add nodes").fill("3")
    expect(page.locator("#report")).to_have_class("outdated")
    page.reload()
    expect(page.locator(".conclusion h2")).to_have_text(heading)
    page.get_by_role("link", name="What if").click()  # the address no longer holds the form
    expect(page.locator("#report")).to_be_empty()


def test_mistakes_name_the_field(lab, visit, waiting):
    page = visit(lab.link("boss", "/what-if"))
    for settings, nodes, message in (
        ("# nothing", "", "Fill in “Change settings”, “Add nodes” or both"),
        ("queues.lab.wieght=2", "2", r"In “Change settings”: queues.lab.wieght: .*weight\?"),
        ("load=2", "nodes = -90", "In “Add nodes”: that leaves -87 nodes.*"),
        ("mode=yarn", "", "In “Change settings”, mode=yarn: mode=yarn needs Hadoop's configuration"),
    ):
        compare(page, settings, nodes)
        expect(page.locator("#report .failed")).to_have_text(re.compile(f"^{message}$"))


def test_the_report_takes_the_theme_fits_a_phone_and_prints_light(lab, visit, waiting):
    page = visit(lab.link("boss", "/what-if?changes=queues.lab.vision.maximum=8+gpus"), viewport=PHONE)
    report, text = page.locator(".report"), page.locator(".conclusion h2")
    assert brightness(text, "color") < 64 < brightness(report, "backgroundColor")
    page.get_by_role("button", name="Theme").click()
    assert brightness(text, "color") > 64 > brightness(report, "backgroundColor")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page.emulate_media(media="print")
    assert brightness(text, "color") < 64
    expect(page.get_by_role("button", name="Compare")).to_be_hidden()


def test_an_empty_period_is_blamed_on_its_field(machine, visit):
    with opened(machine, "web") as link:
        page = visit(link.replace("/#", "/what-if?nodes=2#"))
        expect(page.locator("#report .failed")).to_have_text("In “Replay the last”: no job ran or waited in that time")


@pytest.mark.parametrize(
    ("text", "on_the_page"),
    [
        (RUNNING_SETTINGS, "The settings are those that the manager ran when it gave this history."),
        (UNKNOWN_GROUPS, UNKNOWN_GROUPS.partition(";")[0]),
        (NO_SITE_LIMITS, NO_SITE_LIMITS.replace("--site-limits", "replay.site_limits=true")),
        ("recorded jobs keep their queues; add --remap", "recorded jobs keep their queues; add replay.remap=true"),
        ("it is too large; ask for less with --cpus", "it is too large; ask for less with --cpus"),  # a job's option
    ],
)
def test_advice_is_put_in_the_forms_terms_or_left_out(text, on_the_page):
    assert without_flags(text) == on_the_page
