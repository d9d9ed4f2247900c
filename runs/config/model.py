"""One entry under `models`."""

from decimal import Decimal
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from runs.config.fields import (
    OUTAGE_SECONDS,
    Count,
    Money,
    Seconds,
    Strict,
    Text,
    Timeout,
    check_address,
)
from runs.config.known_models import CACHE_WRITE_FACTOR, KNOWN_MODELS
from runs.core.budget import Price

DEFAULT_WINDOW = 200_000
DEFAULT_REPLY_TOKENS = 16_000


class PriceConfig(Strict):
    input: Money
    output: Money
    cache_read: Money | None = None
    cache_write: Money | None = None


class ModelConfig(Strict):
    id: Text
    label: Annotated[Text, Field(max_length=40)] | None = None
    base_url: str | None = None
    api_key: Text | None = None
    context_window: Annotated[Count, Field(ge=1000)] | None = None
    max_output_tokens: Annotated[Count, Field(ge=1)] | None = None
    price: PriceConfig | None = None
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    prompt_cache: bool | None = None
    sees_files: bool = True
    timeout_seconds: Timeout = Decimal(600)
    outage_seconds: Seconds = OUTAGE_SECONDS

    @field_validator("base_url")
    @classmethod
    def _is_an_address(cls, url: str | None) -> str | None:
        if url is not None:
            check_address(url)
            if url.rstrip("/").endswith(("/v1", "/v1/messages")):
                raise ValueError("must end before `/v1`, which is added to it")
        return url

    @model_validator(mode="after")
    def _has_a_price(self) -> Self:
        if self.price is None and self.id not in KNOWN_MODELS:
            raise ValueError(
                f"needs a `price`, because {self.id} is not one of the models that are known "
                f"({', '.join(KNOWN_MODELS)}). If it is free, write "
                "`price: {input: 0, output: 0}`"
            )
        return self

    @cached_property
    def prices(self) -> Price:
        if (price := self.price) is None:
            return KNOWN_MODELS[self.id].price
        return Price(
            price.input,
            price.output,
            price.input if price.cache_read is None else price.cache_read,
            price.input * CACHE_WRITE_FACTOR if price.cache_write is None else price.cache_write,
        )

    @property
    def window(self) -> int:
        known = KNOWN_MODELS.get(self.id)
        return self.context_window or (known.context_window if known else DEFAULT_WINDOW)

    @property
    def reply_tokens(self) -> int:
        return self.max_output_tokens or min(DEFAULT_REPLY_TOKENS, self.window // 8)

    @property
    def caches_prompts(self) -> bool:
        """Other servers may refuse options that only Claude has."""
        return self.id.startswith("claude-") if self.prompt_cache is None else self.prompt_cache

    @property
    def thinks_adaptively(self) -> bool:
        return self.id in KNOWN_MODELS and KNOWN_MODELS[self.id].thinks_adaptively
