"""Signing in to a mailbox's servers, with its password or its OAuth token."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection

from runs.adapters.mail import imap, smtp
from runs.adapters.mail.imap import Folder, Listed
from runs.adapters.mail.sign_in import Credential, MailTrouble
from runs.config.catalog import Catalog
from runs.config.mailbox import MailboxConfig
from runs.core.tools.http_requests import fill_secrets
from runs.doors import oauth_tokens
from runs.system import clock, event_loop

__all__ = ["Folder", "Listed", "MailTrouble", "credential_of", "opened", "problem_of"]


def credential_of(
    config: Catalog, mailbox: MailboxConfig, token: oauth_tokens.Token | None
) -> Credential:
    password = fill_secrets(mailbox.password or "", config.secret).strip("\r\n")
    return Credential(password, token.value if token else "")


@contextmanager
def opened(config: Catalog, mailbox: MailboxConfig) -> Iterator[Folder]:
    """Open a mailbox's folder for reading. Raises `MailTrouble`."""
    with (
        _signing_in(config, mailbox) as credential,
        imap.opened(mailbox.server("imap"), credential) as folder,
    ):
        yield folder


def problem_of(config: Catalog, mailbox: MailboxConfig) -> str:
    """Sign in to each of a mailbox's servers, and return what went wrong, or ""."""
    try:
        with _signing_in(config, mailbox) as credential:
            if mailbox.imap:
                with imap.opened(mailbox.server("imap"), credential):
                    pass
            if mailbox.smtp:
                event_loop.run([smtp.check(mailbox.server("smtp"), credential)])
    except MailTrouble as error:
        return str(error)
    return ""


@contextmanager
def _signing_in(config: Catalog, mailbox: MailboxConfig) -> Iterator[Credential]:
    """Yield the credential. A token that is then refused is renewed for the next time."""
    client, deadline = mailbox.oauth, clock.now() + 30_000
    try:
        token = oauth_tokens.current(config, client, deadline) if client else None
    except oauth_tokens.NoToken as error:
        raise MailTrouble(str(error), is_refusal=error.is_final) from None
    connection.close()
    try:
        yield credential_of(config, mailbox, token)
    except MailTrouble as error:
        is_stale = bool(token and error.is_refusal and not token.is_new)
        if token and is_stale:
            oauth_tokens.discard(token)
        why = config.redact(str(error).replace(token.value, "[redacted]") if token else str(error))
        raise MailTrouble(why, is_refusal=error.is_refusal and not is_stale) from None
