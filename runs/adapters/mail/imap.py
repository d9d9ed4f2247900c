"""Reading a folder over IMAP, without changing it, and filing a sent mail."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import NamedTuple

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientError, LoginError

from runs.adapters.mail.sign_in import Credential, MailTrouble, in_words, tls
from runs.config.mailbox import MailServer

TIMEOUT_SECONDS = 30
_MARKS = "BODY.PEEK[HEADER.FIELDS (MESSAGE-ID DATE FROM SUBJECT)]"


class Listed(NamedTuple):
    uid: int
    received_at: datetime | None
    size: int
    # The headers that its fingerprint is made of.
    head: bytes


class Folder:
    def __init__(self, client: IMAPClient, name: str) -> None:
        self._client = client
        about = client.select_folder(name, readonly=True)
        self.validity: int = about[b"UIDVALIDITY"]

    def uids_after(self, uid: int) -> list[int]:
        # A range that ends in * always has the last message, even if its UID is lower.
        return sorted(each for each in self._client.search(["UID", f"{uid + 1}:*"]) if each > uid)

    def listed(self, uids: Sequence[int]) -> list[Listed]:
        """Return what is known of these messages without their bodies, if they still exist."""
        found = self._client.fetch(uids, ["INTERNALDATE", "RFC822.SIZE", _MARKS])
        return [
            Listed(uid, about.get(b"INTERNALDATE"), about.get(b"RFC822.SIZE", 0), _body(about))
            for uid, about in sorted(found.items())
        ]

    def content(self, uid: int, most_bytes: int) -> bytes | None:
        """Return the start of a message, or None if it has been deleted meanwhile."""
        about = self._client.fetch([uid], [f"BODY.PEEK[]<0.{most_bytes}>"]).get(uid)
        return _body(about) or None if about else None


@contextmanager
def opened(server: MailServer, credential: Credential) -> Iterator[Folder]:
    """Open a server's folder for reading. Raises `MailTrouble`."""
    with _signed_in(server, credential) as client:
        yield Folder(client, server.folder)


def file_away(server: MailServer, credential: Credential, folder: str, message: bytes) -> None:
    """Add a message to a folder, as read. Raises `MailTrouble`."""
    with _signed_in(server, credential) as client:
        client.append(folder, message, flags=[b"\\Seen"])


@contextmanager
def _signed_in(server: MailServer, credential: Credential) -> Iterator[IMAPClient]:
    client = None
    try:
        is_tls = server.security == "tls"
        client = IMAPClient(
            server.host, server.port, ssl=is_tls, ssl_context=tls(), timeout=TIMEOUT_SECONDS
        )
        client.normalise_times = False
        if server.security == "starttls":
            client.starttls(tls())
        if credential.token:
            client.oauth2_login(server.user, credential.token)
        elif f"{server.user}{credential.password}".isascii():
            client.login(server.user, credential.password)
        else:
            client.plain_login(server.user, credential.password)
        yield client
    except LoginError as error:
        why = f"{in_words(error, server, 'IMAP')} It refused the sign-in of {server.user}."
        raise MailTrouble(why, is_refusal=True) from None
    except (IMAPClientError, OSError) as error:
        raise MailTrouble(in_words(error, server, "IMAP")) from None
    finally:
        with suppress(IMAPClientError, OSError):
            if client:
                client.shutdown()


def _body(about: dict[bytes, object]) -> bytes:
    """Servers spell the name of what was asked for in their own ways."""
    bodies = (part for name, part in about.items() if name.startswith(b"BODY["))
    return next((part for part in bodies if isinstance(part, bytes)), b"")
