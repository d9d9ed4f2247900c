"""The schema of a definition under `mailboxes`."""

from decimal import Decimal
from typing import Annotated, Literal, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, ValidationInfo, field_validator, model_validator

from runs.config.fields import Count, Seconds, Strict, Text
from runs.config.http import OAuthConfig
from runs.core.mail import addresses
from runs.core.workspaces import hosts

_PORTS = {"imap": 143, "imaps": 993, "smtp": 587, "smtps": 465}


class MailServer(NamedTuple):
    """An IMAP or SMTP server, as its URL describes it."""

    host: str
    port: int
    security: Literal["tls", "starttls", "none"]
    user: str
    folder: str


class MailboxConfig(Strict):
    address: Text
    imap: Text | None = None
    smtp: Text | None = None
    password: Text | None = None
    oauth: OAuthConfig | None = None
    sent_folder: Text | None = None
    every_seconds: Annotated[Seconds, Field(ge=1, le=86_400)] = Decimal(15)
    # The kinds of mail from programs that count as if a person had written them.
    accept: tuple[Literal["list", "generated"], ...] = ()
    # Past this many mails to one address in a day, or in one thread, a person is always asked.
    max_unasked: Annotated[Count, Field(ge=1)] = 20

    @field_validator("address")
    @classmethod
    def _is_one_address(cls, text: str) -> str:
        addresses.parse(text)
        return text

    @field_validator("imap", "smtp")
    @classmethod
    def _is_a_server(cls, url: str | None, info: ValidationInfo) -> str | None:
        kind = info.field_name
        try:
            parts = urlsplit(url or f"{kind}://unused")
            is_usable = parts.scheme in (kind, f"{kind}s") and parts.hostname and parts.port != 0
        except ValueError:
            is_usable = False
        if not is_usable or not (url or "").isprintable() or " " in parts.netloc:
            raise ValueError(f"must be like {kind}s://user@mail.example, or {kind}:// for STARTTLS")
        if parts.password is not None or "${" in (url or ""):
            raise ValueError("cannot hold a password or a secret; put that in `password`")
        return url

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if not (self.imap or self.smtp):
            raise ValueError("needs `imap` to read mail, `smtp` to send it, or both")
        if self.password and self.oauth:
            raise ValueError("needs `password` or `oauth`, not both")
        if self.imap and not (self.password or self.oauth):
            raise ValueError("has `imap`, so it needs `password` or `oauth`")
        if self.sent_folder and not self.imap:
            raise ValueError("has a `sent_folder`, so it needs `imap`")
        return self

    @property
    def own_address(self) -> str:
        """The mailbox's address, without a name and in lower case."""
        return addresses.parse(self.address).addr_spec.lower()

    def server(self, kind: Literal["imap", "smtp"]) -> MailServer:
        parts = urlsplit(getattr(self, kind) or "")
        host, plain = parts.hostname or "", parts.scheme == kind
        return MailServer(
            host,
            parts.port or _PORTS[parts.scheme],
            "tls" if not plain else "none" if hosts.is_loopback(host) else "starttls",
            unquote(parts.username or "") or addresses.parse(self.address).addr_spec,
            unquote(parts.path.strip("/")) or "INBOX",
        )
