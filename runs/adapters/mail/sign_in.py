"""What the two protocols share: how to sign in, and how that fails."""

import ssl
from dataclasses import dataclass, field
from functools import cache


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


@cache
def tls() -> ssl.SSLContext:
    """Return the settings that check a server's certificate. Loading them takes a while."""
    return ssl.create_default_context()
