"""How the model proxy writes its events and errors in each protocol."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from runs.core.model.proxied_chat import ChatRequest
from runs.core.model.proxied_messages import MessagesRequest
from runs.core.model.proxied_requests import ProxiedRequest, field_of
from runs.core.model.proxied_responses import ResponsesRequest
from runs.core.model.replies import Reply, has_a_cut_off_call
from runs.core.values import jsontext
from runs.doors.model_proxy_routes import PATHS

_KINDS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    405: "invalid_request_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def anthropic_error(status: int, message: str) -> dict[str, Any]:
    """Return an error in the form of the Messages API."""
    return {"type": "error", "error": {"type": _KINDS.get(status, "api_error"), "message": message}}


class Wire(ABC):
    """The writer of one reply, in its caller's protocol."""

    request_type: ClassVar[type[ProxiedRequest]]
    # The caller's headers that are forwarded to the provider.
    passed_on: ClassVar[tuple[str, ...]] = ()
    outage_status: ClassVar[int] = 503
    error_event_name: ClassVar[str] = "error"
    # What ends a stream that went well. It is sent only once the call is settled, so that the
    # caller's next call finds the budget as it is.
    ending = ""

    @abstractmethod
    def relayed(self, request: ProxiedRequest, kind: str, data: str) -> str:
        """Return what to send now for one of the provider's events, which may be nothing."""

    def error_event(self, error: str) -> str:
        """Return the event that ends a stream with this JSON, or "" if that is no error here."""
        return _event(self.error_event_name, error) if is_an_error(error) else ""

    def error_body(self, status: int, code: str, message: str) -> dict[str, Any]:
        kind = _KINDS.get(status, "server_error")
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def can_carry(self, reply: Reply) -> bool:
        """Whether an unstreamed answer can say truly what the model wrote."""
        return True


class MessagesWire(Wire):
    request_type = MessagesRequest
    passed_on = ("anthropic-version", "anthropic-beta")
    outage_status = 529

    def relayed(self, request: ProxiedRequest, kind: str, data: str) -> str:
        if kind != "message_stop":
            return _event(kind, data)
        self.ending = _event(kind, data)
        return ""

    def error_body(self, status: int, code: str, message: str) -> dict[str, Any]:
        return anthropic_error(status, message)

    def can_carry(self, reply: Reply) -> bool:
        # Arguments are an object here, so half of them would reach the caller as `{}`.
        return not (reply.stop_reason in ("tool_use", "end_turn") and has_a_cut_off_call(reply))


class ChatWire(Wire):
    request_type = ChatRequest
    error_event_name = ""
    ending = "data: [DONE]\n\n"

    def relayed(self, request: ProxiedRequest, kind: str, data: str) -> str:
        if not field_of(request.body, "stream_options", "include_usage"):
            # Only Loopwarden asked for this chunk, and the caller's `choices[0]` would fail on it.
            chunk = jsontext.parse(data)
            if field_of(chunk, "usage") and not field_of(chunk, "choices"):
                return ""
        return _event("", data)


class ResponsesWire(Wire):
    request_type = ResponsesRequest
    _events = 0

    def relayed(self, request: ProxiedRequest, kind: str, data: str) -> str:
        self._events += 1
        if kind not in ("response.completed", "response.incomplete"):
            return _event(kind, data)
        self.ending = _event(kind, data)
        return ""

    def error_event(self, error: str) -> str:
        body = jsontext.value_of(error)
        if (kind := field_of(body, "type")) in ("error", "response.failed"):
            return _event(kind, error)
        if not is_an_error(error):
            return ""
        # The documented event has the error's fields at its top. The SDK raises only for `error`.
        fields = {key: body["error"].get(key) for key in ("code", "message", "param")}
        event = fields | {"sequence_number": self._events} | body | {"type": "error"}
        return _event("error", jsontext.dumps(event, ensure_ascii=True))


def is_an_error(text: str) -> bool:
    """Whether a text is JSON with an object under `error`, as an error is in every protocol."""
    return isinstance(field_of(jsontext.value_of(text), "error"), dict)


def at(target: str) -> Wire:
    """Return a writer for the protocol that a request's path names, or else for Messages."""
    path = target.partition("?")[0]
    fitting = (w for w in (ChatWire, ResponsesWire) if path.endswith(PATHS[w.request_type.api]))
    return next(fitting, MessagesWire)()


def _event(name: str, data: str) -> str:
    lines = [f"event: {name}"] * bool(name) + [f"data: {line}" for line in data.split("\n")]
    return "\n".join(lines) + "\n\n"
