"""The schema of a model's connection, prices and limits: one definition under `models`."""

import re
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from runs.config import list_prices
from runs.config.fields import (
    OUTAGE_SECONDS,
    STORED,
    Count,
    Money,
    Seconds,
    Strict,
    Text,
    Timeout,
    check_address,
)
from runs.config.http import Headers
from runs.config.known_models import CACHE_WRITE_FACTOR, KNOWN_MODELS, KnownModel
from runs.config.list_prices import ListPrice
from runs.core.format.budget import Price

# The values of `api`, each with its module in `runs.doors.model_protocols`.
PROTOCOLS = {
    "messages": "messages",
    "chat": "chat",
    "responses": "responses",
}
DEFAULT_WINDOW = 200_000
DEFAULT_REPLY_TOKENS = 16_000
# What `extra_body` may not set: what we send and read, and what would cost more than is reserved.
_RESERVED_FIELDS = (
    *("model", "messages", "input", "system", "instructions", "tools", "tool_choice", "functions"),
    *("stream", "stream_options", "store", "include", "cache_control", "background", "prompt"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict", "num_predict"),
    *("n", "n_cmpl", "best_of", "previous_response_id", "conversation", "context_management"),
    *("compaction", "truncation", "prediction", "audio", "modalities", "web_search_options"),
    *("plugins", "models", "mcp_servers", "container", "speed", "prompt_cache_options"),
    *("fallbacks", "thread", "resumption", "moderation"),
)
_USUAL_TIERS = ("auto", "default", "flex", "standard_only")
_ROUTES = {
    "messages": ("/v1", "/v1/messages"),
    "chat": ("/chat/completions", "/responses"),
    "responses": ("/chat/completions", "/responses"),
}
# OpenAI's own models refuse `max_tokens`. Several other servers ignore its newer name.
_OF_OPENAI = re.compile(r"(ft:)?(gpt-(?!oss)|chatgpt|o\d)")
_NEEDED_BY = {
    "bedrock": ("region",),
    "vertex": ("region", "project"),
    "foundry": ("base_url", "api_key"),
    "azure": ("base_url", "api_key"),
}
Region = Annotated[str, Field(pattern=r"^[a-z0-9-]{1,40}$")]


class PriceConfig(Strict):
    input: Money
    output: Money
    cache_read: Money | None = None
    cache_write: Money | None = None


class ModelConfig(Strict):
    id: Text
    label: Annotated[Text, Field(max_length=40)] | None = None
    api: str = "messages"
    provider: Literal["bedrock", "vertex", "foundry", "azure"] | None = None
    region: Region | None = None
    project: Text | None = None
    base_url: str | None = None
    api_key: Text | None = None
    headers: Headers = Field(default_factory=dict)
    # The headers that only look like credentials.
    plain: tuple[Text, ...] = ()
    context_window: Annotated[Count, Field(ge=1000)] | None = None
    max_output_tokens: Annotated[Count, Field(ge=1)] | None = None
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    extra_body: dict[str, Any] = Field(default_factory=dict)
    price: PriceConfig | None = None
    # Filled in when the model is saved. A `price` wins over its rates.
    list_price: ListPrice | None = None
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    prompt_cache: bool | None = None
    sees_files: bool = True
    timeout_seconds: Timeout = Decimal(600)
    outage_seconds: Seconds = OUTAGE_SECONDS

    @field_validator("api")
    @classmethod
    def _is_a_protocol(cls, api: str) -> str:
        if api not in PROTOCOLS:
            raise ValueError(f"must be {' or '.join(f'`{key}`' for key in PROTOCOLS)}")
        return api

    @model_validator(mode="before")
    @classmethod
    def _with_its_list_price(cls, data: Any, info: ValidationInfo) -> Any:
        """Pin today's list price and window."""
        if info.context is STORED or not isinstance(data, dict):
            return data
        data = dict(data)
        if data.get("provider") == "azure":
            data.setdefault("api", "chat")
        name, provider, url = (data.get(key) for key in ("id", "provider", "base_url"))
        data.pop("list_price", None)
        if not all(isinstance(each, str) for each in (name, provider or "", url or "")):
            return data
        is_needed = data.get("price") is None
        if name in KNOWN_MODELS and not provider:
            # At any address, Claude's own id costs what Anthropic asks.
            url = None
        elif provider or data.get("api", "messages") != "messages":
            # Even beside a price, since the published window bounds what a file can cost.
            is_needed = True
        listed = list_prices.look_up(str(name), provider, url) if is_needed else None
        return data | {"list_price": listed} if listed else data

    @field_validator("base_url")
    @classmethod
    def _is_an_address(cls, url: str | None, info: ValidationInfo) -> str | None:
        if url is not None:
            check_address(url)
            routes = (
                ()
                if info.data.get("provider") == "vertex"
                else _ROUTES.get(info.data.get("api", ""), ())
            )
            if route := next(filter(url.rstrip("/").endswith, routes), None):
                raise ValueError(
                    f"must end before `{route.removesuffix('/messages')}`, which is added to it"
                )
        return url

    @field_validator("extra_body")
    @classmethod
    def _leaves_the_reservation_alone(cls, fields: dict[str, Any]) -> dict[str, Any]:
        reasoning = fields.get("reasoning")
        refused = [name for name in fields if name in _RESERVED_FIELDS]
        refused += ["service_tier"] * (fields.get("service_tier", "auto") not in _USUAL_TIERS)
        refused += ["reasoning.mode"] * (isinstance(reasoning, dict) and "mode" in reasoning)
        if refused:
            raise ValueError(f"cannot set `{refused[0]}`, because the budget relies on it")
        if "${secret:" in str(fields):
            raise ValueError("cannot hold a secret, as requests are shown; use `headers`")
        return fields

    @model_validator(mode="after")
    def _suits_its_protocol_and_cloud(self) -> Self:
        if self.max_tokens_field and self.api != "chat":
            raise ValueError("has `max_tokens_field`, which goes only with `api: chat`")
        if self.api == "responses" and self.reply_tokens < 16:
            raise ValueError("has a `max_output_tokens` below 16, which Responses refuses")
        if self.effort in ("none", "minimal") and self.api == "messages":
            raise ValueError(f"has `effort: {self.effort}`, which the Messages API does not have")
        if self.provider and (self.provider == "azure") == (self.api == "messages"):
            apis = "`chat` or `responses`" if self.provider == "azure" else "`messages`"
            raise ValueError(f"is on {self.provider}, so its `api` must be {apis}")
        needed = _NEEDED_BY.get(self.provider or "", ())
        for key in ("base_url", "api_key", "region", "project"):
            if key in needed and not getattr(self, key):
                raise ValueError(f"is on {self.provider}, so it needs a `{key}`")
            if key in ("region", "project") and key not in needed and getattr(self, key):
                raise ValueError(f"has a `{key}`, which its `provider` does not take")
        return self

    @field_validator("context_window", "max_output_tokens", "effort")
    @classmethod
    def _suits_the_model(cls, value: int | str | None, info: ValidationInfo) -> int | str | None:
        """Refuse a setting that a known model does not have, or that is over its limit.

        A stored definition is not refused: its requests are fitted to the limits instead.
        """
        name = info.data.get("id", "")
        if value is None or info.context is STORED or not (limits := KNOWN_MODELS.get(name)):
            return value
        if info.field_name == "effort":
            if not limits.takes_effort:
                raise ValueError(f"is not a setting that {name} has; remove it")
        elif value > (most := getattr(limits, str(info.field_name))):
            raise ValueError(f"cannot be more than {most:,}, which is the limit of {name}")
        return value

    @model_validator(mode="after")
    def _has_one_authorization(self) -> Self:
        if self.api_key and "authorization" in map(str.lower, self.headers):
            raise ValueError("has `api_key`, which sets the Authorization header; remove one")
        return self

    @model_validator(mode="after")
    def _has_a_price(self) -> Self:
        if not (self.price or self.list_price or (self.id in KNOWN_MODELS and not self.provider)):
            raise ValueError(
                f"needs a `price`, because {self.id} is not one of the models whose list price is "
                "known. Check its id or, if it is free, write `price: {input: 0, output: 0}`"
            )
        return self

    @cached_property
    def prices(self) -> Price:
        """The configured price with its defaults filled in, or else the list price."""
        if (price := self.price) is None:
            return (self.list_price or KNOWN_MODELS[self.id]).price
        return Price(
            price.input,
            price.output,
            price.input if price.cache_read is None else price.cache_read,
            price.input * CACHE_WRITE_FACTOR if price.cache_write is None else price.cache_write,
        )

    def is_unchanged_by(self, saved: Self) -> bool:
        """Whether saving would only pin the prices that this version of format 1 already has."""
        is_unpinned = self.id in KNOWN_MODELS and not (self.list_price or self.provider)
        but_the_pin = {"list_price"}
        return (
            is_unpinned
            and self.prices == saved.prices
            and self.model_dump(exclude=but_the_pin) == saved.model_dump(exclude=but_the_pin)
        )

    @property
    def limits(self) -> KnownModel | None:
        """The published limits of this model, or None if it is not a known one."""
        # A cloud's id wraps the maker's, as in eu.anthropic.claude-haiku-4-5-20251001-v1:0.
        names = (name for name in KNOWN_MODELS if self.provider and name in self.id)
        return KNOWN_MODELS.get(next(names, self.id))

    @property
    def window(self) -> int:
        """The context window in tokens, which is never more than a known model's own."""
        if not self.limits:
            listed = self.list_price and self.list_price.context_window
            return self.context_window or listed or DEFAULT_WINDOW
        return min(filter(None, (self.context_window, self.limits.context_window)))

    @property
    def widest_window(self) -> int:
        """The most that the provider would read, since it knows nothing of a smaller `window`."""
        published = self.limits or self.list_price
        return max(self.window, (published and published.context_window) or 0)

    @property
    def most_reply_tokens(self) -> int:
        """The longest reply, in tokens, that a caller of the model proxy can have."""
        limit = self.limits.max_output_tokens if self.limits else None
        return min(filter(None, (self.max_output_tokens, limit)), default=10**6)

    @property
    def reply_tokens(self) -> int:
        """The longest reply, in tokens, that Loopwarden's own loop asks for."""
        usual = min(DEFAULT_REPLY_TOKENS, self.window // 8)
        return self.most_reply_tokens if self.max_output_tokens else usual

    @property
    def reply_tokens_key(self) -> str:
        """The name of the request's field that limits the reply."""
        if self.api != "chat":
            return "max_output_tokens" if self.api == "responses" else "max_tokens"
        # Without a `base_url`, OPENAI_BASE_URL may still name another maker's server.
        is_at_openai = self.provider or "api.openai.com" in (self.base_url or "")
        is_openais = is_at_openai or _OF_OPENAI.match(self.id)
        return self.max_tokens_field or ("max_completion_tokens" if is_openais else "max_tokens")

    @property
    def takes_effort(self) -> bool:
        return not self.limits or self.limits.takes_effort

    @property
    def caches_prompts(self) -> bool:
        """Whether to ask for prompt caching.

        By default only Claude is asked, because other servers may refuse the option.
        """
        is_claude = self.id.startswith("claude-") or bool(self.provider)
        return is_claude if self.prompt_cache is None else self.prompt_cache

    @property
    def thinks_adaptively(self) -> bool:
        return bool(self.limits and self.limits.thinks_adaptively)
