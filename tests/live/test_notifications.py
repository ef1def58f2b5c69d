"""Mail and chat messages, from a real manager to a real mail server and a webhook."""

import asyncio
import os
import signal
import socket
import ssl
import subprocess
from contextlib import closing

import pytest
from aiosmtpd.smtp import AuthResult

from tests.live.rig import Private, until
from tests.live.servers import MailServer, Webhook
from treadle import InputError
from treadle.config.load import load_settings
from treadle.manager.notifications import channels
from treadle.manager.records import Notification
from treadle.protocol.client import Reload
from treadle.slurm.install import write_commands

NODE = '[scheduler]\ngrace = "1s"\n[node]\nresources = "8G, 8 cpus"\nisolation = "none"\n'


class Site(Private):
    def set_up(self, more=""):
        self.configure(f'{NODE}{self.mail.settings}[notifications]\nchats.lab = "{self.chat.url}"\n{more}')
        self.treadle("nodes")
        self.client.connection.call(Reload())

    def run(self, command="true", **options):
        return self.client.wait(self.client.submit(command, chdir=self.work, memory="100M", **options))

    def slurm(self, command, *words):
        done = subprocess.run(
            [self.work / command, *words], env=self.env, cwd=self.work, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    def subjects(self):
        """Once nothing waits to be delivered."""
        until(lambda: not self.client.notifications().waiting)
        return [subject.replace(f" of {self.user}", "") for subject in self.mail.subjects()]


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with closing(MailServer()) as mail, closing(Webhook()) as chat, closing(Site(folder / "home", folder)) as site:
        site.mail, site.chat = mail, chat
        site.set_up()
        site.user = site.client.notifications().user
        write_commands(folder)
        yield site
        assert "Traceback" not in (log := site.log("manager").read_text()) and "SECRET" not in log


@pytest.fixture
def site(shared_site):
    yield shared_site
    shared_site.client.notifications(on="idle", mail_to="", chat="")
    for received in (shared_site.mail.mails, shared_site.mail.answers, shared_site.chat.posts, shared_site.chat.paths):
        received.clear()


def test_a_user_is_told_only_of_what_they_or_the_job_chose(site):
    site.run("false", name="unasked")
    said = site.treadle("notifications", "--on", "failure, start").stdout
    assert said.startswith(f"Told of  start, failure\nSent to  {site.user}@lab.example\n")
    good, bad = site.run(name="good"), site.run("exit 3", name="bad")
    site.run("false", name="quiet", notify="none")
    own = site.run(name="own", notify=["end"], mail_to="ann@example.org, bob")
    assert site.subjects() == [
        f"Job {good.id} (good) has started",
        f"Job {bad.id} (bad) has started",
        f"Job {bad.id} (bad) has failed",
        *[f"Job {own.id} (own) has finished"] * 2,
    ]
    assert [mail.recipients for mail in site.mail.mails[2:]] == [
        [f"{site.user}@lab.example"],
        ["ann@example.org"],
        ["bob@lab.example"],
    ]
    assert site.mail.mails[2].get_content().startswith("It exited with code 3.")
    assert not site.chat.posts


def test_a_near_limit_a_retry_and_an_unmet_dependency_are_each_told_once(site):
    job = site.client.submit("sleep 60", name="slow", time="4s", tasks=2, notify="limit-50,timeout")
    site.run("false", name="again", retries=1, notify="requeue")
    site.run(name="next", after=job, notify="dependency")
    endings = sorted(subject.split(" ", 2)[2].partition(" in ")[0] for subject in site.subjects())
    assert endings == [
        "(again) is to run again",
        "(next) was killed",
        "(slow) has failed",
        "(slow) reaches its time limit",
    ]


def test_an_array_sends_one_summary_even_across_a_restart(site):
    (site.work / "array.sh").write_text(
        "#!/bin/sh\n#SBATCH --mail-type=begin\n#SBATCH --mail-type=END,FAIL\n#SBATCH --mail-user=ann@example.org\n"
        "#SBATCH -a 1-4 --mem 100M\n"
        "while [ $SLURM_ARRAY_TASK_ID = 4 -a ! -e go ]; do sleep 0.05; done; [ $SLURM_ARRAY_TASK_ID != 2 ]"
    )
    array = site.slurm("sbatch", "--parsable", "array.sh").stdout.strip()
    for index in (1, 2, 3):
        site.client.wait(f"{array}_{index}")
    assert site.subjects() == [f"Array {array} (array.sh) has started"]
    site.treadle("down")
    site.treadle("nodes")
    (site.work / "go").touch()
    site.client.wait(array)
    assert site.subjects()[1:] == [f"Array {array} (array.sh) has ended: 1 failed, 3 finished"]
    assert f"{array}_2: it exited with code 1" in site.mail.mails[1].get_content()
    assert site.mail.mails[1].recipients == ["ann@example.org"]


def test_scontrol_changes_the_mail_of_a_job_and_array_tasks_tells_of_each(site):
    words = ("--parsable", "--hold", "-a", "1-2", "--mem=100M", "--mail-type=ALL", "--mail-user=<you>", "--wrap=true")
    done = site.slurm("sbatch", *words)
    array = done.stdout.strip()
    assert "--mail-user: '<you>' is not a mail address" in done.stderr
    site.slurm("scontrol", "update", f"JobId={array}", "MailType=END,ARRAY_TASKS", "MailUser=cy")
    assert "MailUser=cy MailType=END,ARRAY_TASKS" in site.slurm("scontrol", "show", "job", f"{array}_1").stdout
    site.client.change(array, held=False)
    site.client.wait(array)
    assert sorted(site.subjects()) == [f"Job {array}_{index} (wrap) has finished" for index in (1, 2)]


def test_a_hung_mail_server_delays_nothing_and_its_mail_outlives_a_crash(site):
    site.mail.close()
    site.client.notifications(on="end", chat="lab")
    with socket.create_server(("127.0.0.1", site.mail.port)):  # it never says a word
        jobs = [site.run(name=name) for name in ("first", "second")]
        until(lambda: len(site.chat.posts) == 2 and site.client.notifications().waiting == 2)
        assert not site.client.notifications().problem  # the first attempt has yet to time out
        os.kill(site.pid(), signal.SIGKILL)
    until(lambda: "the mail server failed" in site.treadle("notifications").stderr)
    site.mail.start()
    assert site.subjects() == [f"Job {job.id} ({job.name}) has finished" for job in jobs]


def test_one_refused_address_holds_up_no_other(site):
    site.mail.answers |= {"gone@lab.example": "550 no such user", "later@lab.example": "450 try again"}
    site.run(notify="end", mail_to="later,gone,ann")
    assert site.mail.await_mail("has finished").recipients == ["ann@lab.example"]
    del site.mail.answers["later@lab.example"]
    assert len(site.subjects()) == 2
    said = site.treadle("notifications", "--mail-to", "gone", "--test", code=1).stderr
    assert "the mail server refused mail for gone@lab.example: 550 no such user" in said


@pytest.mark.parametrize(
    "name",
    ["x\r\nBcc: eve@example.org", "=?utf-8?q?a=0ABcc:_eve?=", "``` <!channel> @here & é"],
    ids=["a new line", "an encoded word", "markup"],
)
def test_a_name_stays_text(site, name):
    site.client.notifications(chat="lab")
    job = site.run(name=name, notify="end")
    assert site.subjects() == [f"Job {job.id} ({repr(name)[1:-1]}) has finished"]
    assert "Bcc" not in site.mail.mails[0]
    [post] = site.chat.posts
    inside = post["text"].removeprefix("```\n").removesuffix("\n```")
    assert list(post) == ["text"] and inside != post["text"]
    assert not [mark for mark in ("`", "<", "@here", "\nBcc") if mark in inside]


def test_only_the_admin_says_where_the_manager_connects(site):
    with pytest.raises(InputError, match=r"there is no chat .*; there are lab"):
        site.client.notifications(chat=site.chat.url)
    for address in ("ann@example.org\nBcc: eve", "ann%inner@example.org", "ann@example.org>"):
        with pytest.raises(InputError, match="is not a mail address"):
            site.run(mail_to=address)
    site.chat.statuses.append(307)
    assert "SECRET" not in str(site.client.notifications(mail_to="none", chat="lab", test=True))
    assert site.subjects() == []
    assert (site.chat.paths, len(site.chat.posts)) == (["/hooks/SECRET"] * 2, 1)


def test_past_the_hours_limit_the_last_message_says_so(site):
    site.set_up("per_hour = 2")
    site.treadle("down")
    site.treadle("nodes")
    for _ in range(3):
        site.run(notify="end")
    assert len(site.subjects()) == 2
    assert ["are dropped" in mail.get_content() for mail in site.mail.mails] == [False, True]
    site.set_up()


def test_mail_logs_in_over_starttls_and_only_to_a_server_that_it_trusts(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mail"
    request += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)

    def log_in(server, session, envelope, mechanism, given):
        return AuthResult(success=(given.login, given.password) == (b"cluster", b"open sesame"))

    (tmp_path / "password").write_text("open sesame\n")
    with closing(MailServer(tls_context=context, auth_required=True, authenticator=log_in)) as mail:
        more = f'security = "starttls"\nuser = "cluster"\npassword_file = "{tmp_path}/password"'
        (tmp_path / "treadle.toml").write_text(mail.settings + more)
        settings, message = (
            load_settings([tmp_path]).notifications,
            Notification("1", "ann", 0, "Hi", "", "a@b.example"),
        )
        with pytest.raises(channels.ServerFailed, match="certificate"):
            asyncio.run(channels.send(message, settings, "c"))
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        asyncio.run(channels.send(message, settings, "c"))
    assert mail.subjects() == ["Hi"]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("mail.server=smtp.example", "needs a domain"),
        ("mail.server=smtp://smtp.example mail.domain=a", "write it like smtp.example.org:587"),
        ("mail.server=smtp.example mail.domain=a mail.user=u", "needs both user and password_file"),
        ("mail.server=a mail.domain=a mail.user=u mail.password_file=p mail.security=none", "password unencrypted"),
        ("chats.lab=chat.example/SECRET", "has no URL for the chat lab"),
        ("default_chat=lab", "not among its chats"),
    ],
)
def test_settings_that_cannot_work_are_refused(given, said):
    with pytest.raises(InputError, match=said) as error:
        load_settings([], [f"notifications.{each}" for each in given.split()])
    assert "SECRET" not in str(error.value)
