"""Where the manager sends notifications. No user can have it connect anywhere else."""

import re
from typing import Literal

from msgspec import Struct, field

from treadle.model.errors import InputError
from treadle.model.notifications import HOST, NONE, is_address
from treadle.model.settings.scheduler import Positive

Security = Literal["starttls", "tls", "none"]
_SERVER = re.compile(rf"(?:({HOST})|\[([0-9a-fA-F:]+)\])(?::([0-9]{{1,5}}))?")
_LOOPBACK = re.compile(r"localhost|127(\.[0-9]+){3}|::1")


class MailSettings(Struct, frozen=True):
    server: str = ""  # host:port of the site's SMTP server; empty sends no mail
    domain: str = ""  # mail for the user ann goes to ann@DOMAIN, unless she gives an address
    sender: str = ""  # empty is treadle@DOMAIN
    security: Literal["auto", Security] = "auto"  # auto is tls on port 465, none on this machine, and else starttls
    user: str = ""  # with which to log in
    password_file: str = ""  # holds that user's password, and is read for each mail

    def __post_init__(self) -> None:
        if not self.server:
            return
        host, _, security = self.connection()
        if not re.fullmatch(HOST, self.domain):
            raise InputError("needs a domain, such as example.org, at which users get their mail")
        if self.sender and not (is_address(self.sender) and "@" in self.sender):
            raise InputError(f"has the sender {self.sender!r}; write it like cluster@example.org")
        if bool(self.user) != bool(self.password_file):
            raise InputError("needs both user and password_file, or neither")
        if self.user and security == "none" and not _LOOPBACK.fullmatch(host):
            raise InputError("would send the password unencrypted; set security to starttls or tls")

    def connection(self) -> tuple[str, int, Security]:
        match = _SERVER.fullmatch(self.server)
        if not match or not 0 < (port := int(match[3] or 25)) < 65536:
            raise InputError(f"has the server {self.server!r}; write it like smtp.example.org:587")
        host = match[1] or match[2]
        usual: Security = "tls" if port == 465 else "none" if _LOOPBACK.fullmatch(host) else "starttls"
        return host, port, usual if self.security == "auto" else self.security


class NotificationSettings(Struct, frozen=True):
    mail: MailSettings = field(default_factory=MailSettings)
    chats: dict[str, str] = {}  # the URL of each webhook, by the name with which users choose it
    default_chat: str = ""  # for users who have chosen none
    idle_after_ms: Positive = 3_600_000  # an owner is told of idle GPUs after this long, or at half the idle limit
    per_hour: Positive = 100  # the most notifications for one user, and as many again of idle GPUs

    def __post_init__(self) -> None:
        for name, url in self.chats.items():
            if name == NONE or not re.fullmatch(r"[\w-]{1,64}", name):
                raise InputError(f"has a chat called {name!r}; use letters, digits, _ and -, and not '{NONE}'")
            if not re.fullmatch(r"https?://[^\s/?#]+\S*", url):  # it is a secret, so it is not repeated
                raise InputError(f"has no URL for the chat {name}; write it like https://chat.example.org/hooks/KEY")
        if self.default_chat and self.default_chat not in self.chats:
            raise InputError(f"has the default_chat {self.default_chat!r}, which is not among its chats")

    def sends_any(self) -> bool:
        return bool(self.mail.server or self.chats)
