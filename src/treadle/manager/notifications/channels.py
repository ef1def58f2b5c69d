"""Hands one message to the site's mail server, or to a chat's webhook. What a user wrote stays text in both."""

import asyncio
import errno
import html
import os
import socket
import ssl
from http import HTTPStatus
from pathlib import Path

import aiohttp

from treadle.manager.records import Notification
from treadle.model.settings.notifications import MailSettings, NotificationSettings
from treadle.words.text import printable

TIMEOUT_S = 30  # for the whole of one delivery
_BAD_MESSAGE = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)


class Undelivered(Exception):
    """Users see the text, so it never has a webhook's URL."""


class MessageRejected(Undelivered):
    """This message will never be taken."""


class MessageDeferred(Undelivered):
    """This message may be taken later, and others now."""


class ServerFailed(Undelivered):
    """No message would be taken just now."""


async def send(message: Notification, settings: NotificationSettings, cluster: str) -> None:
    server = f"the chat {message.chat}" if message.chat else "the mail server"
    if not (message.chat in settings.chats if message.chat else settings.mail.server):
        raise MessageRejected(f"{server} is no longer set up")
    try:
        async with asyncio.timeout(TIMEOUT_S):
            if message.chat:
                await _post(message, settings.chats[message.chat])
            else:
                await _mail(message, settings.mail, cluster)
    except TimeoutError:
        raise ServerFailed(f"{server} did not answer within {TIMEOUT_S} s") from None


async def _mail(message: Notification, settings: MailSettings, cluster: str) -> None:
    import aiosmtplib

    host, port, security = settings.connection()
    sender = settings.sender or f"treadle@{settings.domain}"
    try:
        password = await asyncio.to_thread(Path(settings.password_file).read_bytes) if settings.user else None
    except OSError as error:
        raise ServerFailed(f"notifications.mail.password_file cannot be read: {error.strerror}") from None
    try:
        await aiosmtplib.send(
            as_mail(message, sender, cluster),
            sender=sender,
            recipients=[message.address],
            hostname=host,
            port=port,
            local_hostname=socket.gethostname(),
            use_tls=security == "tls",
            start_tls=security == "starttls",
            username=settings.user or None,
            password=password.rstrip(b"\r\n") if password is not None else None,
        )
    except (aiosmtplib.SMTPRecipientsRefused, aiosmtplib.SMTPDataError) as error:
        answer = error.recipients[0] if isinstance(error, aiosmtplib.SMTPRecipientsRefused) else error
        cause = f"the mail server refused mail for {message.address}: {answer.code} {printable(answer.message[:200])}"
        raise (MessageRejected if answer.code >= 500 else MessageDeferred)(cause) from None
    except (aiosmtplib.SMTPException, OSError) as error:
        raise ServerFailed(f"the mail server failed: {printable(str(error)[:200])}") from None


def as_mail(message: Notification, sender: str, cluster: str) -> bytes:
    """The same message always has the same id, so that mail programs drop one that a restart has sent twice."""
    from email.header import Header
    from email.mime.text import MIMEText
    from email.utils import formatdate

    mail, subject = MIMEText(message.body + "\n", "plain", "utf-8"), printable(message.subject)
    # A job's name could look like an encoded word, which a reader would decode. Encoded itself, it stays as it is.
    plain = subject.isascii() and "=?" not in subject
    mail["Subject"] = Header(subject, "us-ascii" if plain else "utf-8", header_name="Subject").encode()
    mail["From"], mail["To"] = f"Treadle <{sender}>", message.address
    mail["Date"] = formatdate(message.made_ms / 1000, localtime=True)
    mail["Message-ID"] = f"<{message.key}.{cluster}@{sender.rpartition('@')[2]}>"
    mail["Auto-Submitted"] = "auto-generated"
    return mail.as_bytes()


async def _post(message: Notification, url: str) -> None:
    try:
        async with (
            aiohttp.ClientSession() as session,
            session.post(url, json={"text": as_chat_text(message)}, allow_redirects=False) as response,
        ):
            status = response.status
    except aiohttp.ClientConnectorError as error:
        raise ServerFailed(f"the chat {message.chat} cannot be reached: {_cause(error.os_error)}") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise ServerFailed(f"the chat {message.chat} failed: {type(error).__name__}") from None
    if status >= HTTPStatus.MULTIPLE_CHOICES:
        raise (MessageRejected if status in _BAD_MESSAGE else ServerFailed)(
            f"the chat {message.chat} answered {status}"
        )


def _cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return "its certificate or TLS is not valid"
    return "no such host" if isinstance(error, socket.gaierror) else os.strerror(error.errno or errno.EHOSTUNREACH)


def as_chat_text(message: Notification) -> str:
    """A block of code, which no name can close. Slack reads <...> even there, and some services read @channel."""
    text = html.escape(f"{message.subject}\n{message.body}", quote=False)
    return "```\n" + text.replace("`", "'").replace("@", "@\N{ZERO WIDTH SPACE}") + "\n```"
