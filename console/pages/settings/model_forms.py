"""The form of a model, and the shorter one with which the guide makes the first."""

from dataclasses import dataclass, replace
from typing import Any

from approvals.errors import Invalid
from console.pages.settings import named_values
from console.pages.settings.forms import Form, Group
from console.pages.settings.inputs import (
    Choice,
    Code,
    Column,
    Credential,
    Input,
    Number,
    Tick,
    Typed,
)
from console.pages.settings.model_advice import in_the_forms_words
from console.pages.settings.model_servers import MODEL_SERVERS
from runs.config.catalog import Catalog
from runs.config.credentials import SHORTEST_SECRET
from runs.config.fields import OUTAGE_SECONDS
from runs.config.known_models import KNOWN_MODELS
from runs.core.values import jsontext


@dataclass(frozen=True)
class _ModelId(Input):
    """A model's id, with a button that asks the server for its own."""

    suggestions: tuple[str, ...] = ()
    widget = "model"


class _Key(Credential):
    def value(self, typed: Typed, before: Any) -> Any:
        # A shorter one cannot become a secret, and so would be shown.
        if (key := super().value(typed, before)) and len(key) < SHORTEST_SECRET:
            raise Invalid("invalid_secret", "Paste the whole key.")
        return key


class _JsonObject(Code):
    def value(self, typed: Typed, before: Any) -> Any:
        try:
            return jsontext.loads(text) if (text := "".join(typed[""])) else None
        except jsontext.UnusableJson as error:
            raise Invalid("invalid", f"{self.label} {error}.") from None


class _YesOrNo(Choice):
    def value(self, typed: Typed, before: Any) -> Any:
        return {"true": True, "false": False}.get("".join(typed[""]))


_APIS = [("chat", "Chat Completions"), ("responses", "Responses"), ("messages", "Messages")]
_CLOUDS = [
    ("bedrock", "Claude on Amazon Bedrock"),
    ("vertex", "Claude on Google Vertex AI"),
    ("foundry", "Claude on Microsoft Foundry"),
    ("azure", "OpenAI on Azure"),
]
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
_PRICES = {
    "input": "Input",
    "output": "Output",
    "cache_read": "Cache read",
    "cache_write": "Cache write",
}

_API = Choice("api", "Protocol", options=_APIS, default="messages")
_ADDRESS = Input(
    "base_url",
    "Address",
    "As OpenAI's SDK takes it, usually ending in /v1. For Messages, leave /v1 out.",
    "http://127.0.0.1:8080/v1",
)
_ID = _ModelId("id", "Model", "The server's name for it.", is_required=True)
_KEY = _Key("api_key", "API key", "It is stored encrypted, and not shown again.")
_WINDOW = Number("context_window", "Window, tokens")
_HEADERS = named_values.table(
    "headers",
    "Headers",
    "Sent with every request. A secret is not shown again.",
    "header",
    Column("name", "Name", "X-Team"),
    Column("value", "Value", "support", size="long"),
)
_WORKSPACE_HEADERS = named_values.table(
    "headers",
    "Headers",
    "A key that spans workspaces needs anthropic-workspace-id. A secret is not shown again.",
    "header",
    Column("name", "Name", "anthropic-workspace-id"),
    Column("value", "Value", "wrkspc_…", size="long"),
)
_LIMITS = [
    _WINDOW,
    Number("max_output_tokens", "Longest reply, tokens"),
    Number("timeout_seconds", "Timeout, seconds", placeholder="600"),
    Number("outage_seconds", "Longest outage, seconds", placeholder=str(OUTAGE_SECONDS)),
    Input("label", "Label", "Shown beside each of its runs."),
    Tick("sees_files", "It can see PDFs and images", default=True),
]
_REQUESTS = [
    Choice(
        "effort",
        "Effort",
        options=[("", "The provider's default"), *((name, name) for name in _EFFORTS)],
    ),
    _YesOrNo(
        "prompt_cache",
        "Ask for prompt caching",
        "Only for Messages. Other protocols cache by themselves.",
        options=[("", "If the model is Claude"), ("true", "Always"), ("false", "Never")],
    ),
    Choice(
        "max_tokens_field",
        "Field that limits a reply",
        "Only for Chat Completions. A server ignores or refuses the wrong one.",
        options=[("", "By the model's name"), *((name, name) for name in _LIMIT_FIELDS)],
    ),
    _JsonObject("extra_body", "Extra fields", "JSON, added to each request.", '{"temperature": 0}'),
]


def model(config: Catalog, kind: str) -> Form:
    """Return the whole form of a model on this kind of server."""
    first, server = _essentials(kind), MODEL_SERVERS[kind]
    connection: list[Input] = [_API, _ADDRESS, _KEY, _HEADERS]
    if kind == "claude":
        first.append(_WORKSPACE_HEADERS)
        connection[1] = Input("base_url", "Address", "Only for a proxy in front of Claude's API.")
    shown = {each.path for each in first}
    folded = {"Connection": connection, "Limits": _LIMITS, "Requests": _REQUESTS}
    rest = [
        Group(title, [each for each in inputs if each.path not in shown], True)
        for title, inputs in folded.items()
    ]
    return Form(
        [Group("", first, note=server.note), _prices(kind), *rest],
        start=server.start,
        reword=in_the_forms_words,
    )


def first_model(kind: str) -> Form:
    """Return the guide's form, which leaves out what `start` already settles for this server."""
    server = MODEL_SERVERS[kind]
    # The guide has a field of its own for the key, which hides what is typed.
    inputs = [each for each in _essentials(kind) if each is not _KEY]
    groups = [Group("", inputs, note=server.note), _prices(kind)]
    shown = {each.path.partition(".")[0] for group in groups for each in group.inputs}
    base = {key: value for key, value in server.start.items() if key not in shown}
    return Form(groups, base, server.start, in_the_forms_words)


def _essentials(kind: str) -> list[Input]:
    address = replace(_ADDRESS, is_required=True)
    if kind == "claude":
        return [_KEY, replace(_ID, hint="", suggestions=tuple(KNOWN_MODELS))]
    if kind == "ollama":
        return [replace(address, hint=""), _ID, _WINDOW]
    if kind == "other":
        return [_API, address, _KEY, _ID]
    if kind == "cloud":
        return [
            Choice("provider", "Cloud", options=_CLOUDS, is_required=True),
            Input("id", "Model", "The cloud's id for it, or your deployment's name.", "", True),
            Input("region", "Region", "For Bedrock and Vertex.", "eu-central-1"),
            Input("project", "Project", "For Vertex."),
            Input("base_url", "Address", "For Foundry and Azure: that of your resource."),
            replace(_KEY, hint="For Foundry and Azure. The others use the workers' credentials."),
        ]
    return [_KEY, _ID]


def _prices(kind: str) -> Group:
    prices: list[Input] = [Number(f"price.{key}", label) for key, label in _PRICES.items()]
    note = (
        "US dollars per million tokens. Zero is a price. Left empty, the model's list price is "
        "looked up when you save."
    )
    return Group("Prices", prices, kind != "other", note)
