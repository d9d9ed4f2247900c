"""One entry under `tools`."""

import re
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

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
from runs.config.model import OUTAGE_SECONDS, check_address
from runs.core import expressions, schemas
from runs.core.entries import Effect
from runs.core.http_requests import ARGUMENT, SECRET

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_OUR_HEADERS = ("content-length", "host", "idempotency-key", "transfer-encoding")


class HttpConfig(Strict):
    not_built = ("oauth", "paginate")

    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
    url: Text
    headers: dict[str, str] = Field(default_factory=dict)
    encoding: Literal["json", "form"] = "json"
    body: Annotated[str, cel("args", "idempotency_key")] | None = None

    @field_validator("method", mode="before")
    @classmethod
    def _in_capitals(cls, method: object) -> object:
        return method.upper() if isinstance(method, str) else method

    @field_validator("url")
    @classmethod
    def _has_a_fixed_host(cls, url: str) -> str:
        # A secret may stand for the whole start of the address, as with a chat webhook.
        if found := SECRET.match(url):
            url = "https://secret" + url[found.end() :]
        plain = SECRET.sub("secret", url)
        if re.match(r"[^/]*(//[^/?#]*)?\{", plain) or "{" in plain.split("/")[0]:
            raise ValueError("can take arguments only in its path or query, never in its host")
        if re.search("[{}]", ARGUMENT.sub("", plain)):
            raise ValueError("has a brace that is neither `{argument}` nor `${secret:name}`")
        if "#" in plain:
            raise ValueError("cannot have a `#` part, which is never sent")
        check_address(plain)
        return found[0] + url.removeprefix("https://secret") if found else url

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not _HEADER_NAME.fullmatch(name) or not (value.isascii() and value.isprintable()):
                raise ValueError(f"has {name!r}, which must be one line of ASCII text")
            if name.lower() in _OUR_HEADERS:
                raise ValueError(f"cannot set {name}, which is set for each call")
            if "${" in SECRET.sub("", value):
                raise ValueError(f"has {name}, where only `${{secret:name}}` can be filled in")
        return headers

    @model_validator(mode="after")
    def _body_can_be_sent(self) -> Self:
        if self.body and self.method == "GET":
            raise ValueError("cannot have a `body` with GET")
        if self.body and "${secret:" in self.body:
            raise ValueError("cannot have a secret in `body`; put it in a header or the URL")
        return self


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
