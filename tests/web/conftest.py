from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.live.rig import Private
from tests.web.rig import CHROMIUM, Lab, launch_browser

PATIENCE_MS = 30_000
collect_ignore = ["slow"]  # `make test-web` names that folder


@pytest.fixture(scope="module")  # no wider: while it lives, Playwright's event loop runs in this thread
def browser(needs):
    needs(CHROMIUM, "Chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, closing(launch_browser(playwright)) as chromium:
        yield chromium


@pytest.fixture
def visit(browser):
    """Opens a link in a fresh profile. A script's error, or anything that the page's policy blocks, fails the test."""
    faults = []
    with ExitStack() as stack:

        def open_page(link, **options):
            origin = "/".join(link.split("/")[:3])
            context = stack.enter_context(browser.new_context(base_url=origin, ignore_https_errors=True, **options))
            context.set_default_timeout(PATIENCE_MS)
            page = context.new_page()
            page.on("pageerror", faults.append)
            page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
            page.goto(link)
            return page

        yield open_page
    assert not faults


@pytest.fixture(scope="module")
def shared_lab():
    with Lab() as lab:
        yield lab
        assert not lab.faults_logged()


@pytest.fixture
def lab(shared_lab):
    """Idle, with its pretend nodes big1 and big2 of 8 GPUs, and small of 4, one failed and one used from outside."""
    yield shared_lab
    shared_lab.tidy()


@pytest.fixture
def machine(tmp_path):
    """A private manager's home, with a real agent."""
    with closing(Private(tmp_path / "home", tmp_path, '[node]\nresources = "4G, 4 cpus"\nisolation = "none"')) as made:
        yield made
