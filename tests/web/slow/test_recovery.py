"""Pages recover by themselves from a dead tunnel and a failover."""

import os
import re
import signal
import socket
from contextlib import closing, suppress
from threading import Thread
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.live.rig import Cluster, Postgres
from tests.web.rig import opened

OLD = re.compile(r"This page is \d+ s old")


class Tunnel:
    """Forwards a port of its own to a link's, as `ssh -L` does. Connections that meet a cut stay silent for ever."""

    def __init__(self, link):
        self._target = urlsplit(link).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets, self._dead, self._is_cut = [self._listener], set(), False
        self.link = link.replace(f":{self._target}", f":{self._listener.getsockname()[1]}", 1)
        Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._is_cut = True

    def mend(self):
        self._dead.update(self._sockets)
        self._is_cut = False

    def close(self):
        for each in self._sockets:
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = [self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._target))]
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if not self._is_cut and source not in self._dead:
                    sink.sendall(data)


def test_a_page_and_its_output_recover_from_a_tunnel_that_lost_its_connections(machine, visit):
    with opened(machine, "web") as link, closing(Tunnel(link)) as tunnel:
        job = machine.client.submit("echo one; until test -e go; do sleep 0.1; done; echo two", chdir=machine.work)
        page = visit(tunnel.link.replace("/#", f"/jobs/{job.id}#"))
        expect(page.locator(".log")).to_have_text("one")
        tunnel.cut()
        (machine.work / "go").touch()
        expect(page.locator("#outage")).to_contain_text(OLD)
        tunnel.mend()
        expect(page.locator("h1 .state")).to_have_text("finished")
        expect(page.locator("#outage")).to_be_hidden()
        expect(page.locator(".log")).to_have_text("one two")


@pytest.fixture
def pair(needs):
    needs(os.geteuid() == 0 and Postgres.PROGRAMS, "root and PostgreSQL")
    with Cluster("[manager]\nallow_root = true", postgres=True) as cluster:
        cluster.start()
        yield cluster


def link_to(machine, ticket):
    return f"https://{machine.listen}/jobs?user=root#token={ticket.partition('@')[0]}"


def test_pages_follow_a_failover_from_a_frozen_leader(pair, visit):
    ticket, standby = pair.ticket(), pair.managers[1]
    with opened(pair.machine("laptop"), "web", env={"TREADLE_MANAGER": ticket}) as link:
        relayed, direct = visit(link.replace("/#", "/jobs#")), visit(link_to(pair.head, ticket))
        tab = direct.context.new_page()
        tab.goto("/jobs")
        for page in (relayed, direct, tab):
            expect(page.locator("h1")).to_have_text("Jobs")
        pair.head.send("manager", signal.SIGSTOP)
        expect(relayed.locator("#outage")).to_contain_text(OLD)
        expect(relayed.locator("#outage")).to_be_hidden(timeout=120_000)
        standby.treadle("submit", "--hold", "--name=afterwards", "--", "true")
        for page in (relayed, direct, tab):
            expect(page.locator("tbody")).to_contain_text("afterwards")
        assert direct.url == f"https://{standby.listen}/jobs?user=root"

        pair.head.send("manager", signal.SIGCONT)
        direct.get_by_role("button", name="Sign out").click()
        direct.goto("/jobs")  # at the first address, which must have kept no token
        direct.wait_for_url(f"https://{standby.listen}/jobs")
        expect(direct.get_by_label("Ticket")).to_be_visible()


def test_a_page_does_not_leave_for_a_standby_and_asks_it_nothing_else(pair, visit):
    page, standby = visit(link_to(pair.head, pair.ticket())), f"https://{pair.managers[1].listen}"
    expect(page.locator("h1")).to_have_text("Jobs")
    page.route(f"https://{pair.head.listen}/**", lambda route: route.abort())
    for _ in range(2):  # the second is asked only if the first did not send the page away
        with page.expect_response(f"{standby}/**") as answer:
            pass
        assert (answer.value.url, answer.value.status) == (f"{standby}/leader", 503)
        assert "authorization" not in answer.value.request.all_headers()
    expect(page.locator("#outage a")).to_have_count(0)
    page.unroute_all()
    expect(page.locator("#outage")).to_be_hidden()
    policy = page.reload().headers["content-security-policy"]
    assert policy.endswith(f"connect-src 'self' https://{pair.head.listen}/leader {standby}/leader")


def test_a_leader_that_the_browser_cannot_ask_gets_a_link_without_the_token(pair, visit):
    """A script sees the same failure for a certificate that the reader has yet to accept."""
    ticket, leader = pair.ticket(), f"https://{pair.head.listen}"
    page = visit(f"https://{pair.managers[1].listen}/static/icon.svg")
    page.route(f"{leader}/**", lambda route: route.abort())
    page.goto(link_to(pair.managers[1], ticket))
    expect(page.locator("#outage a")).to_have_attribute("href", leader)
    page.unroute_all()
    expect(page.locator("h1")).to_have_text("Jobs")
    assert page.url == f"{leader}/jobs?user=root"
