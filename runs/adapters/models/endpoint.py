"""A model server's address and credentials."""

import os
from dataclasses import dataclass, field

CLAUDE_URL = "https://api.anthropic.com"
OPENAI_URL = "https://api.openai.com/v1"


@dataclass(frozen=True)
class Endpoint:
    """A model server's address and credentials, with the secrets filled in."""

    base_url: str | None
    # Empty if the cloud's own SDK is to find the credentials.
    api_key: str = field(repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    api: str = "messages"
    provider: str | None = None
    region: str | None = None
    project: str | None = None
    # Set for a model that has a breaker apart from its server's.
    model: str = ""

    @property
    def url(self) -> str:
        """The server's address or, if a cloud's SDK chooses that, words that stand for it."""
        if self.base_url or self.provider:
            return self.base_url or f"{self.provider} in {self.region}"
        if self.api == "messages":
            return os.environ.get("ANTHROPIC_BASE_URL") or CLAUDE_URL
        return os.environ.get("OPENAI_BASE_URL") or OPENAI_URL

    def headers_with(self, callers: dict[str, str]) -> dict[str, str]:
        """Return a caller's headers merged with the model's, which win. Betas add up instead."""
        own = {name.lower(): value for name, value in self.headers.items()}
        betas = [each["anthropic-beta"] for each in (callers, own) if each.get("anthropic-beta")]
        return callers | own | ({"anthropic-beta": ",".join(betas)} if betas else {})
