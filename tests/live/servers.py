"""A real mail server and a chat's webhook, on loopback."""

import json
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

from aiosmtpd.controller import Controller

from tests.live.rig import free_port, until


class MailServer:
    """It can be stopped, and started again on the same port. `answers` has its refusals, by address."""

    def __init__(self, **options):
        self.port, self.mails, self.answers = free_port(), [], {}
        self.settings = f'[notifications.mail]\nserver = "127.0.0.1:{self.port}"\ndomain = "lab.example"\n'
        self._options, self._controller = options, None
        self.start()

    def start(self):
        self._controller = Controller(self, "127.0.0.1", self.port, ready_timeout=60, **self._options)
        self._controller.start()

    def close(self):
        if self._controller:
            self._controller.stop()
        self._controller = None

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.answers:
            return self.answers[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        mail = message_from_bytes(envelope.content, policy=policy.default)
        mail.recipients = envelope.rcpt_tos
        self.mails.append(mail)
        return "250 OK"

    def subjects(self):
        return [mail["Subject"] for mail in self.mails]

    def await_mail(self, text):
        return until(lambda: [mail for mail in self.mails if text in mail["Subject"]], f"mail about {text}")[0]


class Webhook:
    """Answers with each of `statuses` in turn, and from then on takes what is posted."""

    def __init__(self):
        self.posts, self.paths, self.statuses = [], [], []
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = hook.statuses.pop(0) if hook.statuses else 200
                hook.paths.append(self.path)
                hook.posts += [body] * (status == 200)
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/hooks/SECRET"
        Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
