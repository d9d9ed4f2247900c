"""Slack's Web API and its Socket Mode, through Slack's own SDK."""

import logging
from collections.abc import Callable
from typing import Any

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError, SlackClientError
from slack_sdk.socket_mode import SocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.socket_mode.response import SocketModeResponse

Json = dict[str, Any]
TIMEOUT_SECONDS = 15
_ADVICE = {
    "not_in_channel": "Invite the app to the channel.",
    "channel_not_found": "Give the channel's id, and invite the app to it.",
    "missing_scope": "The bot token needs chat:write, and the app token connections:write.",
    "invalid_auth": "Check its tokens.",
    "not_allowed_token_type": "The bot token starts with xoxb-, and the app token with xapp-.",
}
# The SDK's own lines quote the socket's address, which is a credential.
_quiet = logging.getLogger(f"{__name__}.sdk")
_quiet.disabled = True


class SlackFailed(Exception):
    """`code` is Slack's name for the error, if Slack answered."""

    def __init__(self, why: str, code: str = "", retry_after: float = 0) -> None:
        super().__init__(why)
        self.code, self.retry_after = code, retry_after


def call(api_url: str, token: str, method: str, **arguments: Any) -> Json:
    """Call a method of the Web API once, and return its answer. Raises `SlackFailed`."""
    try:
        answer = _client(api_url, token).api_call(method, json=arguments).data
    except SlackApiError as error:
        raise _failure(error) from None
    except (SlackClientError, OSError, ValueError) as error:
        raise SlackFailed(f"Slack could not be reached: {type(error).__name__}.") from None
    assert isinstance(answer, dict)
    return answer


class Socket:
    """One connection on which clicks arrive. `handle` returns what to acknowledge one with."""

    def __init__(self, api_url: str, app_token: str, handle: Callable[[Json], Json | None]) -> None:
        self._api_url, self._app_token, self._handle = api_url, app_token, handle
        web = _client(api_url, None)
        self._client = SocketModeClient(app_token, _quiet, web, auto_reconnect_enabled=False)
        self._client.socket_mode_request_listeners.append(self._hear)

    def keep_open(self) -> None:
        """Connect, unless it is connected. Raises `SlackFailed`."""
        with self._client.connect_operation_lock:
            if not self._client.is_connected():
                opened = call(self._api_url, self._app_token, "apps.connections.open")
                self._client.wss_uri = opened["url"]
                self._client.connect()
            if not self._client.is_connected():
                raise SlackFailed("Slack's socket could not be opened.")

    def close(self) -> None:
        self._client.close()

    def _hear(self, client: Any, request: SocketModeRequest) -> None:
        # Acknowledged last, so that a click is never lost: if this process dies, Slack says so.
        answer = self._handle(request.payload) if request.type == "interactive" else None
        client.send_socket_mode_response(SocketModeResponse(request.envelope_id, answer))


def _client(api_url: str, token: str | None) -> WebClient:
    return WebClient(token, api_url, TIMEOUT_SECONDS, logger=_quiet, retry_handlers=[])


def _failure(error: SlackApiError) -> SlackFailed:
    answer = error.response
    data = getattr(answer, "data", None)
    code = str(data.get("error", ""))[:100] if isinstance(data, dict) else ""
    headers = {name.lower(): value for name, value in getattr(answer, "headers", {}).items()}
    wait = str(headers.get("retry-after", ""))
    why = f"Slack answered {code or 'with an error'}. {_ADVICE.get(code, '')}".strip()
    return SlackFailed(why, code, min(int(wait), 900) if wait.isdecimal() else 0)
