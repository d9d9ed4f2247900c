"""What the two protocols share: how to sign in, and how that fails."""

import re
import ssl
from dataclasses import dataclass, field
from functools import cache

from runs.config.mailbox import MailServer


@dataclass(frozen=True)
class Credential:
    """A password or an OAuth access token. An SMTP relay may need neither."""

    password: str = field(default="", repr=False)
    token: str = field(default="", repr=False)


class MailTrouble(Exception):
    """A server could not be used. `is_refusal` says that it did not accept the credential."""

    def __init__(self, why: str, *, is_refusal: bool = False) -> None:
        super().__init__(why)
        self.is_refusal = is_refusal


def in_words(error: Exception, server: MailServer, protocol: str) -> str:
    """Return why a server could not be used, with the likely fix."""
    said = re.sub(r"^b(['\"])(.*)\1$|\[Errno \d+\] | \(_ssl\.c:\d+\)", r"\2", str(error))
    if "WRONG_VERSION_NUMBER" in said:
        said = f"it does not start with TLS there. Try {protocol.lower()}://, or another port"
    where = f"The {protocol} server {server.host}:{server.port}"
    return f"{where} could not be used: {said or 'it did not answer'}"


@cache
def tls() -> ssl.SSLContext:
    """Return the settings that check a server's certificate. Loading them takes a while."""
    return ssl.create_default_context()
