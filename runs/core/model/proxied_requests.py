"""An outside caller's request to the model: what can be priced, and how it is stored.

What differs by protocol is in `proxied_messages`, `proxied_chat` and `proxied_responses`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from runs.core.conversation.transcript import MARGIN_TOKENS
from runs.core.format import entries as e
from runs.core.format.budget import USEFUL_REPLY_TOKENS, Price
from runs.core.model import model_call
from runs.core.values import jsontext
from runs.core.values.sentences import shorten

# A call is not cut below this many tokens to leave room for others. It waits for them instead.
LEAST_SHARE_TOKENS = 8192
SHARES = 4
_TOKENS_OF_A_DEFINED_TOOL = 3000
_CONVERSATIONS = ("messages", "input")
_STORED_APART = ("system", "instructions", "tools", *_CONVERSATIONS)


class Unbounded(ValueError):
    """A request is malformed, or its cost cannot be bounded. The message is for the caller."""


@dataclass(frozen=True, slots=True)
class Abilities:
    """What a request must respect of the model that will answer it."""

    reply_tokens_key: str
    takes_effort: bool
    thinks_adaptively: bool


@dataclass(frozen=True)
class ProxiedRequest(ABC):
    """An outside caller's request, whose worst case can be priced. A subclass is one protocol."""

    # The `api` of the models that can answer it.
    api: ClassVar[str]
    # The fields that may have any value, and those that may have only some. Any other field may
    # change the price, or make the provider do work that no reservation covers.
    free_fields: ClassVar[tuple[str, ...]]
    free_values: ClassVar[Mapping[str, tuple[Any, ...]]]
    reply_tokens_keys: ClassVar[tuple[str, ...]]
    # The fields that the provider's route for counting tokens takes, if there is one.
    counted_fields: ClassVar[tuple[str, ...]] = ()

    body: dict[str, Any]
    size: int
    # Whether the prompt has something whose bytes say nothing about its tokens, such as an image.
    has_files: bool
    caches_for_an_hour: bool

    @classmethod
    def parse(cls, content: bytes, *, is_counting: bool = False) -> Self:
        """Read a request's body, or raise `Unbounded`. A token count needs no `max_tokens`."""
        try:
            body = jsontext.parse(content)
            size = jsontext.size(body)
            caches_for_an_hour = "1h" in [each.get("ttl") for each in objects_in(body)]
        except (ValueError, RecursionError):
            raise Unbounded("The body is not valid JSON, or holds what is not text.") from None
        given = body.items() if isinstance(body, dict) else ()
        body = {key: value for key, value in given if value is not None}
        if lacking := cls.lacking(body, is_counting=is_counting):
            raise Unbounded(f"{lacking} is required.")
        for key in cls.reply_tokens_keys:
            if not (type(most := body.get(key, 1)) is int and most > 0):
                raise Unbounded(f"{key}: a whole number above zero is required.")
        if not isinstance(body.get("stream", False), bool):
            raise Unbounded("stream: true or false is required.")
        if not isinstance(body.get("stream_options", {}), dict):
            raise Unbounded("stream_options: an object is required.")
        for unpriced in (*cls._unpriced_fields(body), *cls.unpriced_parts(body)):
            raise Unbounded(f"{shorten(unpriced, 100)}: Loopwarden cannot bound or price this.")
        return cls(body, size, cls.holds_files(body), caches_for_an_hour)

    @classmethod
    def _unpriced_fields(cls, body: dict[str, Any]) -> Iterator[str]:
        free = ("model", "stream", *cls.reply_tokens_keys, *cls.free_fields)
        for key, value in body.items():
            if key not in free and value not in cls.free_values.get(key, ()):
                yield f"{key}={jsontext.dumps(value)}" if key in cls.free_values else key

    @staticmethod
    @abstractmethod
    def lacking(body: dict[str, Any], *, is_counting: bool) -> str | None:
        """Name a field that is missing or of the wrong type, and say what it must be."""

    @staticmethod
    @abstractmethod
    def unpriced_parts(body: dict[str, Any]) -> Iterator[str]:
        """Yield the name of each tool, block or setting whose cost cannot be bounded."""

    @staticmethod
    @abstractmethod
    def holds_files(body: dict[str, Any]) -> bool:
        """Return the value of `has_files`."""

    @property
    def defined_tools(self) -> int:
        """How many of its tools the provider defines, and so adds to the prompt."""
        return 0

    @property
    def asked_tokens(self) -> int | None:
        """The caller's own limit on the reply, if it gave one."""
        return min((self.body[k] for k in self.reply_tokens_keys if k in self.body), default=None)

    def bound(self, window: int, counted: int | None) -> int:
        """Return an upper bound on the prompt's tokens.

        `counted` is the provider's estimate, which is used only for a request with files.
        """
        if self.has_files:
            return (
                counted + counted // 20 + MARGIN_TOKENS if counted else max(window, self.size // 4)
            )
        return self.size + MARGIN_TOKENS + self.defined_tools * _TOKENS_OF_A_DEFINED_TOOL

    def least_reply(self, wanted: int) -> int:
        """Return the smallest useful limit on the reply."""
        return min(wanted, USEFUL_REPLY_TOKENS)

    def worst_price(self, price: Price) -> Price:
        """Return the price to reserve at, which is dearer if the request caches for an hour."""
        return price.for_an_hour if self.caches_for_an_hour else price

    def to_send(self, max_tokens: int, model: Abilities) -> dict[str, Any]:
        """Return the body for the provider: streamed, and with this limit on the reply."""
        others = set(self.reply_tokens_keys) - {model.reply_tokens_key}
        body = {key: value for key, value in self.body.items() if key not in others}
        return body | {model.reply_tokens_key: max_tokens, "stream": True}

    def as_recorded(self, reply: model_call.Reply) -> model_call.Reply:
        """Return the reply with the blocks that the journal keeps of it."""
        return reply


def share_of(affordable: int, *, wanted: int, least: int, longest: int) -> int:
    """Return the limit on a call's reply, when the budget could cover `affordable` tokens.

    A caller that asks for the model's `longest` reply, or for more than is left, does so out of
    habit, and may make several calls at once. If the first took all, the others could only wait.
    """
    if wanted <= affordable and wanted < longest:
        return wanted
    return min(wanted, max(affordable // SHARES, LEAST_SHARE_TOKENS, least))


def split(body: dict[str, Any], keep: Callable[[str], str]) -> str:
    """Store a request in parts, and return the digest of the whole.

    Each message is stored once, however often it is sent.
    """

    def kept(key: str, value: Any) -> str | list[str]:
        if key in _CONVERSATIONS and isinstance(value, list):
            return [keep(jsontext.dumps(message)) for message in value]
        return keep(jsontext.dumps(value))

    parts = {key: kept(key, body[key]) for key in _STORED_APART if key in body}
    return keep(jsontext.dumps(body | parts))


def parts_of(stored: str) -> list[str]:
    """Return the digests of the parts of a request that `split` stored."""
    fields = jsontext.parse(stored)
    return [digest for key in _STORED_APART for digest in listed(fields.get(key))]


def joined(stored: str, load: Callable[[str], str]) -> dict[str, Any]:
    """Put a request that `split` stored together again."""

    def whole(part: str | list[str]) -> Any:
        return jsontext.parse(load(part)) if isinstance(part, str) else [*map(whole, part)]

    return {k: whole(v) if k in _STORED_APART else v for k, v in jsontext.parse(stored).items()}


def messages_in(body: dict[str, Any]) -> list[Any]:
    """Return the conversation of a request in any protocol. Its messages may have any shape."""
    said = body.get("messages", body.get("input"))
    return [{"role": "user", "content": said}] if isinstance(said, str) else listed(said)


def last_words(body: dict[str, Any]) -> str:
    """Return the text of the latest user message that has any."""
    for message in reversed(messages_in(body)):
        if field_of(message, "role") == "user":
            content = message.get("content")
            blocks = content if isinstance(content, list) else [{"text": content}]
            if texts := [text for block in blocks if (text := field_of(block, "text"))]:
                return jsontext.clean_text("\n".join(map(str, texts)))
    return ""


def report(
    called: e.ModelCalled, price: Price, answer: model_call.Reply | model_call.NoReply
) -> e.Entry:
    """Return the entry that records how a relayed model call ended.

    Whatever the reply says, and however it ends, is the caller's to judge.
    """
    charged, estimated = model_call.charge(called, price, answer)
    if isinstance(answer, model_call.NoReply):
        return e.ModelFailed(
            attempt=called.attempt,
            cause=answer.cause,
            detail=answer.detail,
            charged=charged,
            estimated=estimated,
        )
    return e.ModelReplied(
        attempt=called.attempt,
        content=answer.content,
        stop_reason=answer.stop_reason or "",
        charged=charged,
        usage=answer.usage,
    )


def field_of(value: Any, *path: str) -> Any:
    """Return what is at a path in a caller's JSON, or None if that has another shape."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def listed(value: Any) -> list[Any]:
    """Return a list as it is, nothing for None, and anything else as a list of one."""
    return value if isinstance(value, list) else [] if value is None else [value]


def objects_in(value: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    """Yield every object in a JSON value. Raises `RecursionError` if it is nested too deeply."""
    if depth > 2 * jsontext.MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        yield value
    for item in (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    ):
        if isinstance(item, dict | list):
            yield from objects_in(item, depth + 1)
