"""The options that any tool may have, whatever its kind."""

from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, model_validator

from runs.config.fields import (
    OUTAGE_SECONDS,
    STORED,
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
from runs.core.cel import expressions
from runs.core.conversation import attachments
from runs.core.format.entries import Effect
from runs.core.json_schema import schemas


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


class UndoConfig(Strict):
    tool: Text
    arguments: dict[str, Annotated[Text, cel("args", "result")]] = Field(default_factory=dict)


class RateLimit(Strict):
    calls: Annotated[Count, Field(ge=1, le=10_000)]
    seconds: Timeout


class ToolOptions(Strict):
    description: Text | None = None
    effect: Effect = "write"
    enabled: bool = True
    summary: Annotated[Text, template("args")] | None = None
    input_schema: ToolSchema | None = None
    files: tuple[Text, ...] = ()
    timeout_seconds: Timeout = Decimal(30)
    settle_seconds: Seconds = Decimal(5)
    key_ttl_seconds: Seconds = Decimal(23 * 3600)
    reconcile: ReconcileConfig | None = None
    preview: PreviewConfig | None = None
    undo: UndoConfig | None = None
    unique: Annotated[Text, cel("args", "input")] | None = None
    rate_limit: RateLimit | None = None
    outage_seconds: Seconds = OUTAGE_SECONDS
    trust_errors: bool = False
    empty_ok: bool = False
    output_schema: JsonSchema | None = None
    error_when: Annotated[Text, cel("args", "result", "status")] | None = None
    max_download_bytes: Annotated[Count, Field(ge=1, le=256 * 2**20)] = 16 * 2**20

    @model_validator(mode="after")
    def _fits_its_effect(self) -> Self:
        for key in ("reconcile", "unique", "preview", "undo"):
            if getattr(self, key) and self.effect == "read":
                raise ValueError(f"is a read, which is safe to repeat; remove `{key}`")
        return self

    @property
    def is_run_by_caller(self) -> bool:
        """Whether the program that asks for a call runs it too, so that no worker can."""
        return False

    def settled_at(self, deadline: int) -> int:
        """Return the time, in ms, after which an attempt with this deadline cannot act."""
        return deadline + int(self.settle_seconds * 1000)


class Tool(ToolOptions):
    """A tool of any kind, as the door knows it."""

    description: Text
    input_schema: ToolSchema = Field(default_factory=lambda: {"type": "object", "properties": {}})

    @model_validator(mode="after")
    def _uses_only_its_arguments(self, info: ValidationInfo) -> Self:
        if info.context is STORED:
            return self
        for name in self.files:
            schemas.check_declared(self.input_schema, name, f"has `{name}` in `files`")
        for source in self._expressions():
            for name in expressions.fields_of(source, "args"):
                schemas.check_declared(self.input_schema, name, f"uses `args.{name}`")
            samples = {"args": schemas.sample(self.input_schema), "idempotency_key": "key"}
            expressions.check_types(source, **samples)
        return self

    @property
    def service(self) -> str:
        """The key of the tool's breaker, which all tools of one service share."""
        raise NotImplementedError

    @property
    def address_secrets(self) -> list[str]:
        """The names of the secrets that say where a call goes. Changing one repoints the tool."""
        raise NotImplementedError

    @property
    def needs_a_sandbox(self) -> bool:
        """Whether only a worker that can confine a program may send its calls."""
        return False

    @property
    def only_waits(self) -> bool:
        """Whether a call sends nothing, and parks its run as `sleep` does."""
        return False

    @property
    def name_for_people(self) -> str | None:
        """The title that heads the tool's calls if it has no `summary`."""
        return self.input_schema.get("title")

    @property
    def reads_input(self) -> bool:
        """Whether the tool's request takes anything from the run's task."""
        raise NotImplementedError

    @cached_property
    def shown_schema(self) -> dict[str, Any]:
        """The schema that the model is shown and held to. In it, a file is given by its id."""
        return attachments.taking_ids(self.input_schema, self.files)

    def _expressions(self) -> list[str]:
        lookup = (
            [self.reconcile.expect, *self.reconcile.arguments.values()] if self.reconcile else []
        )
        lookup += self.preview.arguments.values() if self.preview else []
        lookup += self.undo.arguments.values() if self.undo else []
        summary = expressions.in_template(self.summary or "")
        return [source for source in (*summary, *lookup, self.unique, self.error_when) if source]


def object_of(required: dict[str, Any], optional: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return the schema of a tool that has these arguments."""
    return {"type": "object", "properties": required | (optional or {}), "required": [*required]}
