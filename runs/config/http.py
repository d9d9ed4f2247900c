"""Headers and OAuth, as tools, servers and models configure them."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from runs.config.fields import Strict, Text, check_address
from runs.core.tools.http_requests import SECRET

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
OUR_HEADERS = ("content-length", "host", "idempotency-key", "transfer-encoding")


def can_be_sent(headers: dict[str, str]) -> dict[str, str]:
    """Return the headers unchanged. Raises `ValueError` for a header that cannot be sent."""
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name) or not (value.isascii() and value.isprintable()):
            raise ValueError(f"has {name!r}, which must be one line of ASCII text")
        if name.lower() in OUR_HEADERS:
            raise ValueError(f"cannot set {name}, which is set for each call")
        if "${" in SECRET.sub("", value):
            raise ValueError(f"has {name}, where only `${{secret:name}}` can be filled in")
    return headers


Headers = Annotated[dict[str, str], AfterValidator(can_be_sent)]


class OAuthConfig(Strict):
    token_url: Text
    client_id: Text
    client_secret: Text | None = None
    private_key: Text | None = None
    key_id: Text | None = None
    certificate: Text | None = None
    algorithm: Literal["RS256", "PS256", "ES256", "EdDSA"] = "RS256"
    refresh_token: Text | None = None
    scope: Text | None = None
    audience: Text | None = None
    credentials_in: Literal["header", "body"] = "header"

    @model_validator(mode="after")
    def _can_prove_who_it_is(self) -> Self:
        check_address(self.token_url)
        if self.client_secret and self.private_key:
            raise ValueError("needs `client_secret` or `private_key`, not both")
        if self.certificate and not self.private_key:
            raise ValueError("has a `certificate`, so it needs that certificate's `private_key`")
        if not any(self.credentials.values()):
            raise ValueError("needs `client_secret`, `private_key` or `refresh_token`")
        return self

    @property
    def authority(self) -> str:
        """The client and token URL under which a call is sent. A person approves these too."""
        return f"{self.client_id} at {self.token_url}"

    @property
    def credentials(self) -> dict[str, str]:
        """The three secret fields by name, with "" for any that is not set."""
        names = ("client_secret", "private_key", "refresh_token")
        return {name: getattr(self, name) or "" for name in names}


def check_one_authorization(oauth: OAuthConfig | str | None, headers: dict[str, str]) -> None:
    """Raise `ValueError` if both `oauth` and a header would set Authorization."""
    if oauth and "authorization" in map(str.lower, headers):
        raise ValueError("has `oauth`, which sets the Authorization header; remove one of them")
