"""A mailbox called `desk`, on a real Dovecot and a real SMTP server on loopback."""

import base64
import getpass
import grp
import imaplib
import os
import pwd
import shutil
import ssl
import subprocess
import tempfile
import uuid
from email import message_from_bytes, policy
from email.message import EmailMessage
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from runs.config.changes import secret_set
from runs.models import Run
from runs.triggers.mail import reader
from tests.support.certificates import self_signed
from tests.support.peers import DOVECOT
from tests.support.processes import free_port, is_listening
from tests.support.servers import Listening
from tests.support.waiting import until
from tests.support.world import ADMIN

ADDRESS, PASSWORD, ADA = "sales@shop.example", "mail-password-83c1d7", "ada@buyer.example"
_CONFIGURATION = """
base_dir = {home}/run
state_dir = {home}/state
log_path = {home}/log
protocols = imap
listen = 127.0.0.1
ssl_cert = <{home}/certificate.pem
ssl_key = <{home}/key.pem
auth_mechanisms = plain xoauth2
auth_failure_delay = 0
default_login_user = {user}
default_internal_user = {user}
default_internal_group = {group}
first_valid_uid = 1
mail_location = maildir:{home}/mail/%u
namespace inbox {{
  inbox = yes
  mailbox Sent {{
    auto = create
  }}
}}
passdb {{
  driver = static
  mechanisms = plain
  args = password={password} nodelay=y
}}
passdb {{
  driver = oauth2
  mechanisms = xoauth2
  args = {home}/oauth2.conf
}}
userdb {{
  driver = static
  args = uid={user} gid={group} allow_all_users=yes
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
"""


class Tokens(Listening):
    """An OAuth server that gives out tokens, and says whose one is."""

    def __init__(self):
        super().__init__()
        self.valid = {}

    def serve(self, handler):
        form = parse_qs(handler.read_body().decode())
        if handler.command == "POST":
            self.valid[token := uuid.uuid4().hex] = form["scope"][0]
            return handler.answer(200, {"access_token": token, "expires_in": 3600})
        user = self.valid.get(parse_qs(urlsplit(handler.path).query)["token"][0])
        return handler.answer(*(200, {"email": user}) if user else (401, {"error": "invalid"}))


class Dovecot:
    """Any user can sign in, and gets a mailbox of their own."""

    def __init__(self):
        self.home, self.tokens = Path(tempfile.mkdtemp(prefix="dovecot-")), Tokens()
        self.port, self.tls_port = free_port(), free_port()
        user = pwd.getpwnam("nobody" if os.getuid() == 0 else getpass.getuser())
        self.home.chmod(0o755)
        (self.home / "mail").mkdir()
        os.chown(self.home / "mail", user.pw_uid, user.pw_gid)
        for name, text in zip(("certificate", "key"), self_signed("127.0.0.1"), strict=True):
            (self.home / f"{name}.pem").write_text(text)
        (self.home / "oauth2.conf").write_text(f"tokeninfo_url = {self.tokens.url}/who?token=\n")
        names = {"user": user.pw_name, "group": grp.getgrgid(user.pw_gid).gr_name}
        text = _CONFIGURATION.format(**vars(self), **names, password=PASSWORD)
        (self.home / "dovecot.conf").write_text(text)
        self._process = subprocess.Popen([DOVECOT, "-F", "-c", self.home / "dovecot.conf"])
        until(lambda: is_listening(self.port))

    def close(self):
        self._process.terminate()
        self._process.wait()
        self.tokens.stop()
        shutil.rmtree(self.home, ignore_errors=True)


class Smtp:
    """aiosmtpd, which demands a sign-in. `before_its_answer` is called after the final dot."""

    def __init__(self, dovecot):
        self.port, self.taken, self.refusals = free_port(), [], {}
        self.before_its_answer = lambda server: None
        self._tokens = dovecot.tokens
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.tls.load_cert_chain(dovecot.home / "certificate.pem", dovecot.home / "key.pem")
        self.start()

    def start(self, **options):
        signs_in = {"authenticator": self._check, "auth_required": True, "auth_require_tls": False}
        self._controller = Controller(self, "127.0.0.1", self.port, **signs_in, **options)
        self._controller.start()

    def stop(self):
        self._controller.stop()

    @property
    def mails(self):
        return [message_from_bytes(each.content, policy=policy.default) for each in self.taken]

    def _check(self, server, session, envelope, mechanism, given):
        return AuthResult(success=given.password == PASSWORD.encode(), handled=False)

    async def auth_XOAUTH2(self, server, words):
        token = base64.b64decode(words[1]).decode().split("Bearer ")[1].strip("\x01")
        return AuthResult(success=token in self._tokens.valid, handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if refusals := self.refusals.get(address):
            return refusals.pop(0)
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.taken.append(envelope)
        self.before_its_answer(server)
        return "250 Queued"


def a_mail(text="I need 500 bolts.", sender=ADA, subject="Bolts", answers=None, **headers):
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = sender, ADDRESS, subject
    mail["Message-ID"] = f"<{uuid.uuid4().hex}@buyer.example>"
    if answers:
        mail["In-Reply-To"] = answers["Message-ID"]
        mail["References"] = f"{answers['References'] or ''} {answers['Message-ID']}"
    for name, value in headers.items():
        mail[name.replace("_", "-")] = value
    mail.set_content(text)
    return mail


class Desk:
    def __init__(self, world, dovecot):
        self.world, self.dovecot, self.smtp = world, dovecot, Smtp(dovecot)
        self.user = f"sales{uuid.uuid4().hex[:8]}"
        self.definition = {
            "address": f"Sales <{ADDRESS}>",
            "imap": f"imap://{self.user}@127.0.0.1:{dovecot.port}/INBOX",
            "smtp": f"smtp://{self.user}@127.0.0.1:{self.smtp.port}",
            "password": "${secret:mail}",
        }
        secret_set(ADMIN, "mail", PASSWORD)

    def connect(self, trigger=None, **changes):
        """With `trigger=False`, the mailbox has none."""
        triggers = {"mail": {"agent": "agent", "mailbox": "desk"} | (trigger or {})}
        self.world.configure(
            mailboxes={"desk": self.definition | changes},
            agents={"agent": {"tools": ["desk__*", "pay"]}},
            triggers={} if trigger is False else triggers,
        )
        self.read()
        return self

    def imap(self):
        client = imaplib.IMAP4("127.0.0.1", self.dovecot.port)
        client.login(self.user, PASSWORD)
        return client

    def put(self, mail, received=None, folder="INBOX"):
        with self.imap() as client:
            raw = mail if isinstance(mail, bytes) else mail.as_bytes()
            assert client.append(folder, None, received, raw)[0] == "OK"
        return mail

    def read(self):
        reader.read("desk")

    def gets(self, mail):
        """Delivers a mail, works until all rests, and returns the newest run."""
        self.put(mail)
        self.read()
        self.world.work_on_all()
        return self.runs[-1] if self.runs else None

    @property
    def runs(self):
        return list(Run.objects.filter(parent=None).order_by("created_at"))


def reply(text="500 bolts cost 90 EUR.", **more):
    return "desk__reply", {"text": text} | more


def send(to=ADA, subject="Bolts", text="Do you need bolts?", **more):
    return "desk__send", {"to": to, "subject": subject, "text": text} | more


WAIT = "desk__wait", {"seconds": 259_200}
