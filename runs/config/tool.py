"""One entry under `tools`."""

import re
from decimal import Decimal
from typing import Annotated, Self

from pydantic import Field, model_validator

from runs.config.fields import (
    Count,
    JsonSchema,
    Seconds,
    Strict,
    Text,
    Timeout,
    ToolSchema,
    cel,
    template,
)
from runs.config.http import HttpConfig
from runs.config.model import OUTAGE_SECONDS
from runs.core import expressions, schemas
from runs.core.entries import Effect
from runs.core.http_requests import ARGUMENT


class ReconcileConfig(Strict):
    tool: Text
    arguments: dict[str, Annotated[str, cel("args", "idempotency_key")]] = Field(
        default_factory=dict
    )
    expect: Annotated[str, cel("args", "idempotency_key", "result")]


class PreviewConfig(Strict):
    tool: Text
    arguments: dict[str, Annotated[Text, cel("args", "input")]] = Field(default_factory=dict)
    fields: tuple[Text, ...] = ()


class RateLimit(Strict):
    calls: Annotated[Count, Field(ge=1, le=10_000)]
    seconds: Timeout


class ToolConfig(Strict):
    not_built = ("sql",)

    description: Text
    effect: Effect = "write"
    enabled: bool = True
    summary: Annotated[Text, template("args")] | None = None
    input_schema: ToolSchema = Field(default_factory=lambda: {"type": "object", "properties": {}})
    http: HttpConfig
    timeout_seconds: Timeout = Decimal(30)
    settle_seconds: Seconds = Decimal(5)
    key_ttl_seconds: Seconds = Decimal(23 * 3600)
    reconcile: ReconcileConfig | None = None
    preview: PreviewConfig | None = None
    unique: Annotated[Text, cel("args", "input")] | None = None
    rate_limit: RateLimit | None = None
    outage_seconds: Seconds = OUTAGE_SECONDS
    empty_ok: bool = False
    output_schema: JsonSchema | None = None
    error_when: Annotated[Text, cel("args", "result", "status")] | None = None
    max_download_bytes: Annotated[Count, Field(ge=1, le=256 * 2**20)] = 16 * 2**20

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for name in ARGUMENT.findall(self.http.url):
            schemas.check_declared(self.input_schema, name, f"has `{{{name}}}` in its URL")
        for source in self._expressions():
            for name in expressions.fields_of(source, "args"):
                schemas.check_declared(self.input_schema, name, f"uses `args.{name}`")
            samples = {"args": schemas.sample(self.input_schema), "idempotency_key": "key"}
            expressions.check_types(source, **samples)
        if self.http.paginate and self.effect != "read":
            raise ValueError("has `paginate`, which sends many requests, so it must be a read")
        for key in ("reconcile", "unique", "preview"):
            if getattr(self, key) and self.effect == "read":
                raise ValueError(f"is a read, which is safe to repeat; remove `{key}`")
        return self

    @property
    def service(self) -> str:
        """Tools at one origin share a breaker."""
        origin = re.match(r"[^/]*//[^/?]*|[^/?]*", self.http.url)
        return f"tool {origin[0] if origin else ''}"

    def _expressions(self) -> list[str]:
        lookup = (
            [self.reconcile.expect, *self.reconcile.arguments.values()] if self.reconcile else []
        )
        lookup += self.preview.arguments.values() if self.preview else []
        summary = expressions.in_template(self.summary or "")
        return [
            source
            for source in (*summary, *lookup, self.http.body, self.unique, self.error_when)
            if source
        ]

    def settled_at(self, deadline: int) -> int:
        """When an attempt with this deadline can no longer take effect."""
        return deadline + int(self.settle_seconds * 1000)
