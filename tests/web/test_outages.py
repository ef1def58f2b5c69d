"""Pages while their manager is frozen, and while requests are slow."""

import re

from playwright.sync_api import expect


def test_a_frozen_manager_s_page_gives_its_age_and_a_failed_action_says_so(lab, visit):
    job = lab.submit("ann", "frozen", held=True)
    page = visit(lab.link("ann", f"/jobs/{job.id}"))
    expect(page.locator("h1 .state")).to_have_text("held")
    with lab.frozen():
        page.get_by_role("button", name="Release").click()
        expect(page.locator("#outage")).to_contain_text(re.compile(r"This page is \d+ s old"))
        expect(page.get_by_role("alert")).to_contain_text("“Release” failed: the manager does not answer")
        page.keyboard.press("Escape")
        expect(page.get_by_role("alert")).to_be_hidden()
        expect(page.locator("#outage")).to_be_visible()
        page.get_by_role("link", name="Queues").click()
    expect(page.locator("h1")).to_have_text("Queues")
    expect(page.locator("#outage")).to_be_hidden()


def test_signing_out_during_a_refresh_is_final_and_keeps_a_pasted_ticket(lab, visit):
    job = lab.submit("ann", "secret", held=True)
    page = visit(lab.link("ann", f"/jobs/{job.id}"))
    expect(page.locator("h1")).to_contain_text("secret")
    delayed = []
    page.route(re.compile(r"/pages/jobs/\d+\?|/v1/change"), lambda route: delayed.append(route))
    with page.expect_request(re.compile(r"/pages/jobs/\d+\?")):
        page.get_by_role("button", name="Release").click()
    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Ticket").fill("pasted")
    with page.expect_response("**/v1/change"):
        for route in delayed:
            route.continue_()
    page.wait_for_timeout(2500)  # longer than a refresh would take to come
    expect(page.get_by_label("Ticket")).to_have_value("pasted")
    assert "secret" not in page.content()


def test_signing_out_in_one_tab_clears_the_others(lab, visit):
    page = visit(lab.link("ann", "/usage"))
    expect(page.locator("h1")).to_contain_text("Usage")
    other = page.context.new_page()
    other.goto("/queues")
    other.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Ticket")).to_be_visible()
