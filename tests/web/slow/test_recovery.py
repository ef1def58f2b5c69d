"""Pages recover by themselves from a dead tunnel and a failover."""

import os
import re
import signal
import socket
from contextlib import closing, suppress
from threading import Thread
from urllib.parse import urlsplit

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


def test_pages_follow_a_failover_from_a_frozen_leader(needs, visit):
    needs(os.geteuid() == 0 and Postgres.PROGRAMS, "root and PostgreSQL")
    with Cluster("[manager]\nallow_root = true", postgres=True) as cluster:
        ticket, standby = cluster.start().ticket(), cluster.managers[1]
        with opened(cluster.machine("laptop"), "web", env={"TREADLE_MANAGER": ticket}) as link:
            relayed = visit(link.replace("/#", "/jobs#"))
            direct = visit(f"https://{cluster.head.listen}/jobs#token={ticket.partition('@')[0]}")
            for page in (relayed, direct):
                expect(page.get_by_text("No jobs yet")).to_be_visible()
            cluster.head.send("manager", signal.SIGSTOP)
            expect(relayed.locator("#outage")).to_contain_text(OLD)
            expect(relayed.locator("#outage")).to_be_hidden(timeout=120_000)
            standby.treadle("submit", "--hold", "--name=afterwards", "--", "true")
            direct.get_by_role("button", name=f"Go to {standby.listen}").click()
            for page in (relayed, direct):
                expect(page.locator("tbody")).to_contain_text("afterwards")
