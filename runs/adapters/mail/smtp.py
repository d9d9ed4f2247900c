"""Handing one mail to an SMTP server: for all of its recipients, or for none."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from aiosmtplib import (
    SMTP,
    SMTPAuthenticationError,
    SMTPException,
    SMTPRecipientRefused,
    SMTPResponseException,
)

from runs.adapters.mail.sign_in import Credential, MailTrouble, in_words, tls
from runs.config.mailbox import MailServer
from runs.core.tools import responses
from runs.core.tools.responses import Ending, Response
from runs.core.values.fast_replace import replace

_NOT_SENT = "It was sent to nobody."


async def send(
    server: MailServer,
    credential: Credential,
    envelope: tuple[str, Sequence[str]],
    message: bytes,
    seconds: float,
    may_send: Callable[[], bool],
) -> Response:
    """Send a message from the envelope's sender to its recipients, and say how that ended."""
    client, has_left = _client(server), False
    try:
        async with asyncio.timeout(seconds):
            await _sign_in(client, server, credential)
            size = [f"SIZE={len(message)}"] * client.supports_extension("size")
            await client.mail(envelope[0], options=size)
            for recipient in envelope[1]:
                await client.rcpt(recipient)
            if not may_send():
                return responses.not_sent(responses.TOO_LATE)
            has_left = True
            taken = await client.data(message)
        with suppress(SMTPException, OSError):
            await client.quit(timeout=1)
        return Response(Ending.OK, taken.message)
    except MailTrouble as error:
        refused = replace(responses.not_sent(str(error)), is_final=True)
        return replace(refused, status=401 if error.is_refusal else None)
    except SMTPResponseException as error:
        return _refusal(error, has_left=has_left)
    except (SMTPException, OSError) as error:
        return responses.unavailable(in_words(error, server, "SMTP"), may_have_acted=has_left)
    finally:
        client.close()


async def check(server: MailServer, credential: Credential) -> None:
    """Sign in, and send nothing. Raises `MailTrouble`."""
    client = _client(server)
    try:
        async with asyncio.timeout(15):
            await _sign_in(client, server, credential)
    except (SMTPException, OSError) as error:
        raise MailTrouble(in_words(error, server, "SMTP")) from None
    finally:
        client.close()


def _client(server: MailServer) -> SMTP:
    return SMTP(
        hostname=server.host,
        port=server.port,
        use_tls=server.security == "tls",
        start_tls=server.security == "starttls",
        tls_context=tls(),
        timeout=None,
    )


async def _sign_in(client: SMTP, server: MailServer, credential: Credential) -> None:
    await client.connect()
    if client.is_ehlo_or_helo_needed:
        await client.ehlo()
    try:
        # A relay that trusts this machine offers no AUTH, though the IMAP server needs a password.
        if credential.token and client.supports_extension("auth"):
            await client.auth_xoauth2(server.user, credential.token)
        elif credential.password and client.supports_extension("auth"):
            await client.login(server.user, credential.password)
    except SMTPAuthenticationError as error:
        if error.code < 500:
            raise
        why = f"The SMTP server {server.host} refused {server.user}: {error.message}"
        raise MailTrouble(why, is_refusal=True) from None


def _refusal(error: SMTPResponseException, *, has_left: bool) -> Response:
    whom = f" {error.recipient}" if isinstance(error, SMTPRecipientRefused) else " it"
    why = f"The SMTP server refused{whom}: {error.code} {error.message}"
    if 500 <= error.code < 600:
        return Response(Ending.ERROR, words=why, note=_NOT_SENT)
    if 400 <= error.code < 500:
        # One full mailbox must not open the breaker for all mail.
        return replace(responses.unavailable(why), is_services_fault=whom == " it")
    return responses.unavailable(
        f"The SMTP server's answer made no sense: {error}", may_have_acted=has_left
    )
