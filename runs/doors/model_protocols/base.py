"""What the model door needs of a protocol."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from runs.adapters.http_clients import SentOnce
from runs.adapters.models.messages_api import Endpoint, OnEvent, OnText
from runs.config.model import ModelConfig
from runs.core.conversation.transcript import Transcript
from runs.core.format.entries import ModelCalled, Reader
from runs.core.model.replies import NoReply, Reply


class ModelProtocol(Protocol):
    """One way of talking to a model's server. A module with these four functions is one.

    Journals hold content blocks and stop reasons as the Messages API has them, so any other
    protocol translates both ways. It must never retry: each try needs its own reservation.
    """

    def request_body(
        self, model: ModelConfig, transcript: Transcript, called: ModelCalled
    ) -> dict[str, Any]:
        """Return the request for this call. A replay calls this, to show what was sent."""

    def encoded(self, model: ModelConfig, transcript: Transcript, called: ModelCalled) -> SentOnce:
        """Return that same request as it is sent."""

    def call(
        self,
        endpoint: Endpoint,
        body: dict[str, Any] | SentOnce,
        *,
        seconds: float,
        on_text: OnText,
        redact: Callable[[str], str],
        on_event: OnEvent | None = None,
        headers: dict[str, str] | None = None,
    ) -> Awaitable[Reply | NoReply]:
        """Send the request once, and stream the reply's text to `on_text`.

        The model proxy also gives a caller's `headers`, and gets each event through `on_event`.
        """

    def count(
        self, endpoint: Endpoint, model: ModelConfig, transcript: Transcript, reader: Reader
    ) -> Awaitable[int | NoReply | None]:
        """Count the tokens of the next prompt. The result is None if the server cannot."""
