"""Drives Firefox by its own protocol, since Playwright can drive only a build of its own."""

import json
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress

from tests.live.rig import PATIENCE_S, free_port, until

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
ENTER = "\ue007"


class Firefox(ExitStack):
    """A headless browser with a fresh profile. It can resolve no name, and so reaches only loopback."""

    def start(self, profile):
        port = free_port()
        choices = {"marionette.port": port, "network.dns.disabled": True, "network.proxy.type": 0}
        (profile / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in choices.items()))
        command = [FIREFOX, "--headless", "--marionette", "--no-remote", "--profile", profile]
        process = self.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        self.callback(process.terminate)
        self._wire = self.enter_context(self.enter_context(until(lambda: _connect(port), "Firefox")).makefile("rwb"))
        self._receive()  # its greeting
        self._call("NewSession", acceptInsecureCerts=True, timeouts={"implicit": 1000 * PATIENCE_S // 2})
        return self

    def open(self, url):
        self._call("Navigate", url=url)

    def back(self):
        self._call("Back")

    def click(self, selector):
        self._call("ElementClick", id=self._find(selector))

    def type(self, selector, text):
        self._call("ElementSendKeys", id=self._find(selector), text=text)

    def accept(self):
        self._call("AcceptAlert")

    def evaluate(self, expression):
        return self._call("ExecuteScript", script=f"return {expression}", args=[])["value"]

    def await_text(self, selector, text):
        visible = f"[...document.querySelectorAll({json.dumps(selector)})].filter((each) => each.checkVisibility())"
        until(lambda: text in self.evaluate(f"{visible}.map((each) => each.textContent).join()"), f"{text!r}")

    def _find(self, selector):
        (element,) = self._call("FindElement", using="css selector", value=selector)["value"].values()
        return element

    def _call(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._wire.write(b"%d:%s" % (len(message), message))
        self._wire.flush()
        _, _, error, result = self._receive()
        assert not error, error
        return result

    def _receive(self):
        length = b""
        while (byte := self._wire.read(1)).isdigit():
            length += byte
        return json.loads(self._wire.read(int(length)))


def _connect(port):
    with suppress(ConnectionRefusedError):
        return socket.create_connection(("127.0.0.1", port), PATIENCE_S)
